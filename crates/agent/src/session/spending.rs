//! `/usage` and `/insights`, as Markdown that any front end can show.

use prentice_core::text::{bar, escaped, money, percent, short};
use prentice_store::Total;

use super::Session;
use crate::{Error, Result, Which};

const BAR: usize = 12;

/// Each row has a name, the length of its bar, and its other cells.
fn table(headings: &str, rows: Vec<(String, f64, String)>) -> String {
    let most = rows.iter().map(|row| row.1).fold(0.0, f64::max);
    let rows = String::from_iter(rows.iter().map(|(name, size, cells)| {
        format!("| {} | `{}` | {cells} |\n", escaped(name), bar(*size, most, BAR)).replace("``", "")
    }));
    format!("| {headings} |\n| - | - |{}\n{rows}", " -: |".repeat(headings.matches('|').count() - 1))
}

impl Session {
    pub(super) fn usage(&self) -> Result<()> {
        let conversation = self.conversation();
        let usage = conversation.as_ref().map(|found| found.usage()).transpose()?.unwrap_or_default();
        let prompt = self.agent.prompt(conversation.map_or(Which::New, |found| Which::Id(found.id)))?;
        let parts = prompt.parts.iter().map(|part| (part.name.into(), part.tokens as f64, short(part.tokens as u64)));
        self.page(format!(
            "This conversation has cost **{}**: {} tokens in, {} of them cached, and {} out.\n\n{}",
            money(usage.cost),
            short(usage.input),
            percent(usage.cached, usage.input),
            short(usage.output),
            table("The next request | | tokens", parts.collect())
        ));
        Ok(())
    }

    pub(super) fn insights(&self, days: &str) -> Result<()> {
        let days = if days.is_empty() { Some(30) } else { days.parse().ok().filter(|days| (1..=3660).contains(days)) };
        let days = days.ok_or_else(|| Error::Usage("Write /insights with a number of days.".into()))?;
        let insights = self.agent.insights(days)?;
        let rows = |title: &str, totals: &[Total]| {
            let row = |total: &Total| {
                let cells =
                    format!("{} | {} | {}", total.price(), short(total.tokens()), percent(total.cached, total.input));
                (total.name.clone(), insights.size(total), cells)
            };
            table(
                &format!("{title} | | cost | tokens | cached"),
                totals.iter().filter(|total| total.calls > 0).take(7).map(row).collect(),
            )
        };
        let (total, learning, week) =
            (&insights.total, &insights.learning, &insights.days[insights.days.len().saturating_sub(7)..]);
        self.page(format!(
            "In {}: **{}** and {} tokens. Learning took {} tokens, and saved {}{}.\n\n{}\n{}\n{}",
            prentice_core::text::count(days as usize, "day"),
            total.price(),
            short(total.tokens()),
            short(learning.spent.tokens()),
            if learning.tokens_saved < 0 { "-" } else { "" },
            short(learning.tokens_saved.unsigned_abs()),
            rows("Day", week),
            rows("Model", &insights.models),
            rows("Role", &insights.roles)
        ));
        Ok(())
    }
}
