//! `prentice insights` and `prentice prompt`.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use console::style;
use prentice_agent::insights::{Insights, Learning};
use prentice_agent::{Agent, Total, Which};
use prentice_core::text::{count, money, percent, short, span};

use crate::chart::{self, Row};
use crate::print::{faint, hang, inert, print, print_json, tell};

fn time(seconds: f64) -> String {
    span(Duration::try_from_secs_f64(seconds).unwrap_or_default())
}

fn heading(lead: &str, total: &Total) {
    let (tokens, cached, calls) =
        (short(total.tokens()), percent(total.cached, total.input), count(total.calls as usize, "call"));
    let facts = format!("{} · {tokens} tokens · {cached} cached · {calls} · {}", total.price(), time(total.seconds));
    print(&hang(&style(format!("{lead:<14}")).bold().to_string(), &facts));
}

/// Each table has at most `limit` rows, and one for the rest.
pub fn insights(agent: &Agent, days: u32, limit: usize, json: bool) -> Result<ExitCode> {
    let insights = agent.insights(days)?;
    let Insights { total, models, roles, tools, conversations, .. } = &insights;
    let period = if days == 1 { "Today".into() } else { format!("Last {days} days") };
    if json || (total.calls == 0 && tools.is_empty()) {
        if json {
            print_json(&insights)
        } else {
            tell(&format!("{period}: no model was asked."))
        }
        return Ok(ExitCode::SUCCESS);
    }
    let (by_money, size) = (insights.is_by_money(), |total: &Total| insights.size(total));
    heading(&period, total);
    let today = insights.days.last().cloned().unwrap_or_default();
    (days > 1).then(|| heading("Today", &today));
    let caps = [
        insights.daily_cost.map(|cap| format!("{} of {}", money(today.cost), money(cap))),
        insights.daily_tokens.map(|cap| format!("{} of {} tokens", short(today.tokens()), short(cap))),
    ];
    caps.into_iter().flatten().for_each(|cap| print(&format!("{}{cap}", style(format!("{:<14}", "Daily cap")).bold())));
    if days > 1 {
        let values = Vec::from_iter(insights.days.iter().map(|day| (&*day.name, size(day))));
        chart::columns(if by_money { "Cost" } else { "Tokens" }, &values, |most| {
            if by_money { money(most) } else { short(most as u64) }
        });
    }
    for (title, totals) in [("By model", models), ("By role", roles), ("By conversation", conversations)] {
        let (shown, rest) = totals.split_at(limit.min(totals.len()));
        let rest = (!rest.is_empty()).then(|| Total { name: format!("{} more", rest.len()), ..rest.iter().sum() });
        let row = |total: &Total| Row {
            name: match (&*total.name, &total.title) {
                ("", _) => "none, or deleted".into(),
                (name, title) => format!("{name} {}", title.as_deref().unwrap_or_default()),
            },
            size: size(total),
            cells: vec![
                total.price(),
                short(total.tokens()),
                percent(total.cached, total.input),
                short(total.calls),
                time(total.seconds),
            ],
        };
        chart::table(
            title,
            &["cost", "tokens", "cached", "calls", "time"],
            &Vec::from_iter(shown.iter().map(row).chain(rest.iter().map(|rest| Row { size: 0.0, ..row(rest) }))),
        );
    }
    let rows = Vec::from_iter(tools.iter().take(limit).map(|tool| Row {
        name: tool.name.clone(),
        size: tool.tokens as f64,
        cells: vec![
            tool.reading.price(),
            short(tool.tokens),
            short(tool.failed),
            short(tool.steps),
            time(tool.seconds),
        ],
    }));
    (!rows.is_empty()).then(|| chart::table("By tool", &["cost", "output", "failed", "steps", "time"], &rows));
    learning(&insights.learning);
    if total.unpriced > 0 {
        let unpriced = Vec::from_iter(models.iter().filter(|model| model.unpriced > 0).map(|model| &*model.name));
        print(&format!(
            "\n{}",
            faint(&hang(
                "",
                &format!("No price is known for {}. Set one under [models] in config.toml.", unpriced.join(", "))
            ))
        ));
    }
    Ok(ExitCode::SUCCESS)
}

fn learning(Learning { spent, uses, tokens_saved, cost_saved }: &Learning) {
    let saved = format!("{}{}", if *tokens_saved < 0 { "-" } else { "" }, short(tokens_saved.unsigned_abs()));
    let rows = [
        Row {
            name: format!("spent in {}", count(spent.calls as usize, "call")),
            size: spent.tokens() as f64,
            cells: vec![spent.price(), short(spent.tokens())],
        },
        Row {
            name: format!("saved by {}", count(*uses, "skill use")),
            size: *tokens_saved as f64,
            cells: vec![money(*cost_saved), saved],
        },
    ];
    chart::table(
        "Learning",
        &["cost", "tokens", "", "", ""],
        &rows.map(|row| Row { cells: [row.cells, vec![String::new(); 3]].concat(), ..row }),
    );
}

pub fn prompt(agent: &Agent, which: Which, is_full: bool, json: bool) -> Result<ExitCode> {
    let prompt = agent.prompt(which)?;
    if json {
        print_json(&prompt);
        return Ok(ExitCode::SUCCESS);
    }
    for part in prompt.parts.iter().filter(|_| is_full) {
        print(&format!("{}\n{}\n", style(format!("── {} ──", part.name)).bold(), inert(&part.texts.join("\n"))));
    }
    let subject = prompt
        .conversation
        .as_ref()
        .map_or("A new conversation starts".into(), |id| format!("Conversation {id} goes on"));
    print(&hang(
        "",
        &format!(
            "{subject} with about {} tokens. Requests are kept under {}.",
            short(prompt.tokens as u64),
            short(prompt.budget as u64)
        ),
    ));
    if let Some(last) = prompt.last {
        print(&hang(
            "",
            &format!(
                "Its last request had {}, and {} of them were cached.",
                short(last.input),
                percent(last.cached, last.input)
            ),
        ));
    }
    let rows = Vec::from_iter(prompt.parts.iter().map(|part| Row {
        name: part.name.into(),
        size: part.tokens as f64,
        cells: vec![
            short(part.tokens as u64),
            percent(part.tokens as u64, prompt.tokens as u64),
            if part.is_fixed { "yes" } else { "" }.into(),
        ],
    }));
    chart::table("Part", &["tokens", "share", "fixed"], &rows);
    Ok(ExitCode::SUCCESS)
}
