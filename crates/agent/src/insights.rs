//! What was spent and on what, from the ledger.

use prentice_learn::lesson::ROLES;
use prentice_store::{By, ToolTotal, Total};
use serde::Serialize;

use crate::models::midnight;
use crate::{Agent, Result};

#[derive(Serialize)]
pub struct Insights {
    pub total: Total,
    /// Every day of the period, the oldest first.
    pub days: Vec<Total>,
    pub models: Vec<Total>,
    pub roles: Vec<Total>,
    pub tools: Vec<ToolTotal>,
    pub conversations: Vec<Total>,
    pub learning: Learning,
    pub daily_cost: Option<f64>,
    pub daily_tokens: Option<u64>,
}

#[derive(Serialize)]
pub struct Learning {
    pub spent: Total,
    /// The uses of learned skills.
    pub uses: usize,
    /// Over those uses: the tokens of the task that the skill was learned from, less those of the task that used it.
    pub tokens_saved: i64,
    /// At what a token of the solver cost on average.
    pub cost_saved: f64,
}

impl Insights {
    /// Where money says little, charts go by tokens.
    pub fn is_by_money(&self) -> bool {
        self.total.cost > 0.0 && self.total.unpriced * 2 < self.total.calls
    }

    pub fn size(&self, total: &Total) -> f64 {
        if self.is_by_money() { total.cost } else { total.tokens() as f64 }
    }
}

impl Agent {
    /// For today and the days before it, `days` in all.
    pub fn insights(&self, days: u32) -> Result<Insights> {
        let (memory, limits, since) = (self.with_skills()?, self.settings()?.limits, midnight(days.saturating_sub(1)));
        let totals = |by| memory.store.totals(by, since);
        let (roles, used) = (totals(By::Role)?, totals(By::Day)?);
        let day = |back| {
            let name = jiff::tz::TimeZone::system().to_datetime(midnight(back)).date().to_string();
            used.iter().find(|day| day.name == name).cloned().unwrap_or(Total { name, ..Total::default() })
        };
        let of = |names: &[&str]| roles.iter().filter(|role| names.contains(&&*role.name)).sum::<Total>();
        let ((uses, tokens_saved), solver) = (memory.skills().savings(since)?, of(&["solver", "quick"]));
        let cost_saved = tokens_saved as f64 * solver.cost / solver.tokens().max(1) as f64;
        Ok(Insights {
            total: roles.iter().sum(),
            days: (0..days).rev().map(day).collect(),
            models: totals(By::Model)?,
            tools: memory.store.tool_totals(since)?,
            conversations: totals(By::Conversation)?,
            learning: Learning { spent: of(&ROLES), uses, tokens_saved, cost_saved },
            roles,
            daily_cost: limits.daily_cost,
            daily_tokens: limits.daily_tokens,
        })
    }
}
