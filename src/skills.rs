//! `prentice skills`, apart from `run`, which is a task.

use std::io::IsTerminal;
use std::process::ExitCode;

use anyhow::Result;
use console::style;
use indicatif::HumanCount;
use prentice_agent::Agent;
use prentice_agent::learn::skills::history::Change;
use prentice_agent::learn::skills::install::{Action, Plan};
use prentice_agent::learn::skills::{Skills, Standing};
use prentice_agent::learn::{Memory, day};
use prentice_core::text::{command_line, count, one_line, shell_quote, some_of};

use crate::arguments::{Consent, SkillAction};
use crate::print::{coloured_diff, complain, faint, hang, inert, notice, print, print_json, tell};
use crate::reports::{confirm, list};
use crate::watcher::Watcher;

pub async fn skills(agent: &Agent, action: Option<SkillAction>, watcher: Watcher, json: bool) -> Result<ExitCode> {
    let memory = &agent.with_skills()?;
    watcher.catch_up();
    let skills = memory.skills();
    let done = |verb: &str, name: &str| {
        list(&[name], json, "", |name| format!("{verb} {}. `prentice skills revert {0}` takes that back.", inert(name)))
    };
    let (plans, failures, consent) = match action.unwrap_or(SkillAction::List { all: false }) {
        SkillAction::Run(_) => unreachable!("a task draws its own events"),
        SkillAction::List { all } => return tree(skills, all, json),
        SkillAction::Show { name } => return show(skills, &name, json),
        SkillAction::Log { name, limit } => return log(&skills.log(name.as_deref(), limit)?, json),
        SkillAction::Remove { name } => return skills.remove(&name).map(|()| done("Removed", &name))?,
        SkillAction::Revert { name, version } => {
            return skills
                .revert(&name, version)
                .map(|now| done(if now.is_some() { "Reverted" } else { "Removed" }, &name))?;
        }
        SkillAction::Accept { name } => return skills.settle(&name, true).map(|_| done("Changed", &name))?,
        SkillAction::Decline { name } => {
            return skills.settle(&name, false).map(|_| list(&[name], json, "", |_| "Declined.".into()))?;
        }
        SkillAction::Search { query, hub } => {
            return list(
                &agent.search_hubs(&query.join(" "), hub).await?,
                json,
                "The hub has no such skill.",
                |found| {
                    let install = format!(
                        "prentice skills install {} --only {}",
                        shell_quote(&found.hub),
                        shell_quote(&found.name)
                    );
                    format!(
                        "{}\n{}\n  {}",
                        style(inert(&found.name)).bold(),
                        hang("  ", &one_line(&found.description, 80)),
                        faint(&install)
                    )
                },
            );
        }
        SkillAction::Install { source, only, consent } => {
            (agent.plan_install(memory, &source, &only).await?, Vec::new(), consent)
        }
        SkillAction::Update { names, consent } => {
            agent.plan_update(memory, &names, false).await.map(|(plans, failures)| (plans, failures, consent))?
        }
        SkillAction::Sync { consent } => {
            agent.plan_update(memory, &[], true).await.map(|(plans, failures)| (plans, failures, consent))?
        }
    };
    drop(watcher);
    failures.iter().for_each(|why| complain(why));
    let is_whole = install(memory, plans, consent, json)? && failures.is_empty();
    agent.embed_later()?;
    Ok(ExitCode::from(u8::from(!is_whole)))
}

/// Shows the scan, asks if it has warnings and somebody is there, and says whether nothing was refused.
fn install(memory: &Memory, mut plans: Vec<Plan>, Consent { dry_run, yes }: Consent, json: bool) -> Result<bool> {
    for plan in plans.iter().filter(|plan| !json && matches!(plan.action, Action::Install | Action::Update)) {
        let runs = if plan.runs.is_empty() {
            "has no script or shell block".into()
        } else {
            format!("runs {}", some_of(&plan.runs, 8))
        };
        print(&format!("{}  {}", style(inert(&plan.name)).bold(), faint(&runs)));
    }
    for plan in &plans {
        plan.warnings.iter().for_each(|warning| tell(&notice(&format!("{}: {warning}", plan.name))));
        plan.conflicts.iter().for_each(|path| {
            tell(&notice(&format!("{}: you and its source both changed {path}, so yours stays; to have theirs, remove it and install it again", plan.name)))
        });
    }
    let asks = !yes && !json && std::io::stdin().is_terminal() && plans.iter().any(|plan| !plan.warnings.is_empty());
    let goes_ahead = !dry_run && (!asks || confirm("Install despite the warnings?")?);
    if goes_ahead {
        memory.skills().carry_out(&mut plans)?;
    }
    plans
        .iter()
        .filter_map(|plan| plan.why.as_ref().map(|why| format!("{} was left out: {why}", plan.name)))
        .for_each(|why| complain(&why));
    let of = |action| plans.iter().filter(|plan| plan.action == action).count();
    match (json, goes_ahead) {
        (true, _) => print_json(&plans),
        (false, true) => print(&format!(
            "Installed {}, updated {}; {} unchanged.",
            count(of(Action::Install), "skill"),
            of(Action::Update),
            of(Action::Unchanged)
        )),
        (false, false) => print("Nothing was changed."),
    }
    Ok(of(Action::Refuse) == 0 && (goes_ahead || dry_run))
}

fn record(standing: &Standing) -> String {
    let used = (standing.uses > 0)
        .then(|| format!("{}, {}% good", count(standing.uses, "use"), standing.successes * 100 / standing.uses));
    let saved = (standing.tokens_saved != 0).then(|| {
        format!(
            "{} tokens {}",
            HumanCount(standing.tokens_saved.unsigned_abs()),
            if standing.tokens_saved > 0 { "saved" } else { "lost" }
        )
    });
    let marks = [
        (standing.has_script, "script"),
        (standing.is_archived, "archived"),
        (standing.has_proposal, "a change is proposed"),
    ];
    Vec::from_iter(
        marks.iter().filter(|(holds, _)| *holds).map(|(_, mark)| (*mark).to_owned()).chain(used).chain(saved),
    )
    .join(" · ")
}

fn tree(skills: Skills<'_>, all: bool, json: bool) -> Result<ExitCode> {
    let mut standings = skills.all()?.iter().map(|skill| skills.standing(skill)).collect::<Result<Vec<_>, _>>()?;
    if json {
        return list(&standings, true, "", |_| String::new());
    }
    let archived = standings.extract_if(.., |standing| standing.is_archived && !all).count();
    standings.sort_by(|a, b| a.category.cmp(&b.category));
    let width = standings.iter().map(|standing| console::measure_text_width(&standing.name)).max().unwrap_or(0).min(36);
    for group in standings.chunk_by(|a, b| a.category == b.category) {
        print(&style(inert(&group[0].category)).bold().to_string());
        for (at, standing) in group.iter().enumerate() {
            let status = style(format!("{:<11}", standing.status));
            let status = match standing.status {
                "verified" => status.green(),
                "demoted" => status.yellow(),
                _ => status.dim(),
            };
            let name = console::pad_str(&standing.name, width, console::Alignment::Left, None);
            let lead = format!("{} {name}  {status}  ", faint(if at + 1 == group.len() { "└─" } else { "├─" }));
            print(hang(&lead, &record(standing)).trim_end());
        }
    }
    if archived > 0 {
        tell(&format!("{archived} more are archived; --all shows them."));
    }
    Ok(ExitCode::SUCCESS)
}

fn show(skills: Skills<'_>, name: &str, json: bool) -> Result<ExitCode> {
    let (skill, bundle) = skills.get(name)?;
    let proposed = skill.proposal.as_ref().map(|new| skills.diff(&skill.files, &new.files)).transpose()?;
    let (standing, text) =
        (skills.standing(&skill)?, bundle.manifest().map(|(_, file)| file.text()).unwrap_or_default());
    let script = skill.script.as_ref().map(|path| bundle.0[path].text());
    if json {
        let mut shown = serde_json::to_value(&standing)?;
        let more = serde_json::json!({ "folder": skill.folder, "text": text, "script": script, "example": skill.example, "provenance": skill.provenance, "proposal": proposed });
        more.as_object().into_iter().flatten().for_each(|(key, value)| shown[key] = value.clone());
        print_json(&shown);
        return Ok(ExitCode::SUCCESS);
    }
    let run = command_line(format!("prentice skills run {}", skill.name), &skill.example.args);
    for (label, text) in [
        ("Skill", Some(format!("{}, {}", skill.name, standing.status))),
        ("Record", Some(record(&standing))),
        ("Folder", Some(skill.folder.display().to_string())),
        ("From", skill.upstream.as_ref().map(|upstream| upstream.source.clone())),
        ("Run", script.as_ref().map(|_| run)),
    ] {
        text.iter().filter(|text| !text.is_empty()).for_each(|text| print(&hang(&faint(&format!("{label:<8}")), text)));
    }
    print(&format!("\n{}", inert(text.trim_end())));
    skill
        .script
        .iter()
        .zip(&script)
        .for_each(|(path, text)| print(&format!("\n{}\n{}", style(inert(path)).bold(), inert(text.trim_end()))));
    crate::memory::evidence(&skill.provenance);
    proposed.iter().for_each(|diff| print(&format!("\n{}\n{}", style("Proposed").bold(), coloured_diff(diff))));
    Ok(ExitCode::SUCCESS)
}

fn log(changes: &[Change], json: bool) -> Result<ExitCode> {
    list(changes, json, "No skill has changed yet.", |Change { name, version, time, actor, action, diff }| {
        let line = format!(
            "{}  {}  {action}",
            style(format!("{} v{version}", inert(name))).bold(),
            faint(&format!("{}  {actor}", day(*time)))
        );
        if diff.is_empty() { line } else { format!("{line}\n{}", coloured_diff(diff)) }
    })
}
