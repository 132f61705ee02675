//! What each model call and each step cost, and the models that are resting.

use std::collections::HashMap;
use std::time::Duration;

use jiff::Timestamp;
use prentice_core::model::Usage;
use prentice_core::text::money;
use rusqlite::params;
use serde::Serialize;

use crate::{Conversation, Store, StoreError};

/// One model call.
pub struct Spend<'a> {
    pub conversation: Option<&'a Conversation>,
    pub role: &'a str,
    pub model: &'a str,
    /// The tool that gave most of what the call read anew.
    pub tool: Option<&'a str>,
    pub usage: Usage,
    pub is_priced: bool,
    pub time: Duration,
}

#[derive(Clone, Copy)]
pub enum By {
    /// In the local time zone.
    Day,
    Conversation,
    Model,
    Role,
    Tool,
}

/// A sum over model calls.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Total {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub name: String,
    /// A conversation's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub title: Option<String>,
    pub calls: u64,
    pub input: u64,
    pub cached: u64,
    pub output: u64,
    pub cost: f64,
    /// The calls that `cost` leaves out, since their price is not known.
    pub unpriced: u64,
    pub seconds: f64,
}

/// A sum over one tool's steps.
#[derive(Debug, Serialize)]
pub struct ToolTotal {
    pub name: String,
    pub steps: u64,
    pub failed: u64,
    pub seconds: f64,
    /// Of its outputs, as the model was shown them.
    pub tokens: u64,
    /// The model calls that read those outputs first.
    pub reading: Total,
}

impl Total {
    /// With a `+` if it leaves out calls whose price is not known.
    pub fn price(&self) -> String {
        match self.unpriced {
            0 => money(self.cost),
            _ if self.cost == 0.0 => "?".into(),
            _ => format!("{}+", money(self.cost)),
        }
    }

    pub fn tokens(&self) -> u64 {
        self.input.saturating_add(self.output)
    }
}

impl<'a> std::iter::Sum<&'a Total> for Total {
    fn sum<I: Iterator<Item = &'a Total>>(totals: I) -> Self {
        totals.fold(Self::default(), |sum, one| Self {
            calls: sum.calls + one.calls,
            input: sum.input.saturating_add(one.input),
            cached: sum.cached.saturating_add(one.cached),
            output: sum.output.saturating_add(one.output),
            cost: sum.cost + one.cost,
            unpriced: sum.unpriced + one.unpriced,
            seconds: sum.seconds + one.seconds,
            ..sum
        })
    }
}

impl Conversation {
    /// Of all its roles.
    pub fn usage(&self) -> Result<Usage, StoreError> {
        let select =
            "SELECT total(input), total(cached), total(output), total(cost) FROM ledger WHERE conversation = ?";
        let (input, cached, output, cost): (f64, f64, f64, f64) =
            self.store.with(|db| db.prepare_cached(select)?.query_one([self.key], |row| row.try_into()))?;
        Ok(Usage { input: input as u64, cached: cached as u64, output: output as u64, written: 0, cost })
    }
}

impl Store {
    pub fn spend(
        &self,
        Spend { conversation, role, model, tool, usage, is_priced, time }: Spend<'_>,
    ) -> Result<(), StoreError> {
        let [input, cached, output] =
            [usage.input, usage.cached, usage.output].map(|tokens| tokens.min(1 << 40) as i64);
        // The conversation may have been deleted meanwhile.
        let insert = "INSERT INTO ledger (conversation, role, model, tool, input, cached, output, cost, seconds) \
                      VALUES ((SELECT key FROM conversations WHERE key = ?), ?, ?, ?, ?, ?, ?, ?, ?)";
        let (key, cost) = (conversation.map(|found| found.key), is_priced.then_some(usage.cost));
        let values = params![key, role, model, tool, input, cached, output, cost, time.as_secs_f64()];
        self.with(|db| db.prepare_cached(insert)?.execute(values).map(drop))
    }

    pub(crate) fn book(&self, tool: &str, time: Duration, tokens: usize, failed: bool) -> Result<(), StoreError> {
        let insert = "INSERT INTO steps (tool, seconds, tokens, failed) VALUES (?, ?, ?, ?)";
        self.with(|db| {
            db.prepare_cached(insert)?.execute(params![tool, time.as_secs_f64(), tokens as i64, failed]).map(drop)
        })
    }

    /// The tokens that `roles` have used in the last 24 hours.
    pub fn spent_today(&self, roles: [&str; 2]) -> Result<u64, StoreError> {
        let select = "SELECT total(input + output) FROM ledger WHERE time > unixepoch() - 86400 AND role IN (?, ?)";
        self.with(|db| db.query_one(select, roles, |row| row.get::<_, f64>(0))).map(|sum| sum as u64)
    }

    /// The dearest first. Calls that belong to no conversation or tool have the empty name.
    pub fn totals(&self, by: By, since: Timestamp) -> Result<Vec<Total>, StoreError> {
        let (group, name, title) = match by {
            By::Day => ("date(time, 'unixepoch', 'localtime')", "part", "NULL"),
            By::Conversation => ("conversation", "id", "title"),
            By::Model => ("model", "part", "NULL"),
            By::Role => ("role", "part", "NULL"),
            By::Tool => ("tool", "part", "NULL"),
        };
        let select = &format!(
            "SELECT coalesce({name}, ''), {title}, calls, input, cached, output, cost, unpriced, seconds FROM (
                SELECT {group} AS part, count(*) AS calls, sum(input) AS input, sum(cached) AS cached, sum(output) AS output,
                       total(cost) AS cost, sum(cost IS NULL) AS unpriced, total(seconds) AS seconds
                FROM ledger INDEXED BY ledger_by_time WHERE time >= ? GROUP BY part
             ) LEFT JOIN conversations ON key = part ORDER BY cost DESC, input + output DESC"
        );
        let total = |row: &rusqlite::Row<'_>| {
            let count = |at: usize| row.get::<_, i64>(at).map(|count| count as u64);
            let (name, title, cost, seconds) = (row.get(0)?, row.get(1)?, row.get(6)?, row.get(8)?);
            let (calls, input, cached, output, unpriced) = (count(2)?, count(3)?, count(4)?, count(5)?, count(7)?);
            Ok(Total { name, title, calls, input, cached, output, cost, unpriced, seconds })
        };
        self.with(|db| db.prepare_cached(select)?.query_map([since.as_second()], total)?.collect())
    }

    /// Those with the most output first.
    pub fn tool_totals(&self, since: Timestamp) -> Result<Vec<ToolTotal>, StoreError> {
        let mut reading = HashMap::<_, _>::from_iter(
            self.totals(By::Tool, since)?.into_iter().map(|total| (total.name.clone(), total)),
        );
        let select = "SELECT tool, count(*), sum(failed), total(seconds), sum(tokens) FROM steps WHERE time >= ? \
                      GROUP BY tool ORDER BY 5 DESC";
        let total = |row: &rusqlite::Row<'_>| {
            let (name, count) = (row.get::<_, String>(0)?, |at: usize| row.get::<_, i64>(at).map(|count| count as u64));
            let reading = Total { name: String::new(), ..reading.remove(&name).unwrap_or_default() };
            Ok(ToolTotal {
                name,
                steps: count(1)?,
                failed: count(2)?,
                seconds: row.get(3)?,
                tokens: count(4)?,
                reading,
            })
        };
        self.with(|db| db.prepare(select)?.query_map([since.as_second()], total)?.collect())
    }

    /// Leaves a model alone for this long, in every process.
    pub fn rest(&self, model: &str, time: Duration) -> Result<(), StoreError> {
        let insert = "INSERT OR REPLACE INTO rests VALUES (?, unixepoch('subsec') + ?)";
        self.with(|db| db.execute(insert, params![model, time.as_secs_f64()]).map(drop))
    }

    /// Each model that is resting, with the time that is left.
    pub fn rests(&self) -> Result<HashMap<String, Duration>, StoreError> {
        let select = "SELECT model, until - unixepoch('subsec') AS rest FROM rests WHERE rest > 0";
        let rest =
            |row: &rusqlite::Row<'_>| Ok((row.get(0)?, Duration::try_from_secs_f64(row.get(1)?).unwrap_or_default()));
        self.with(|db| db.prepare_cached(select)?.query_map([], rest)?.collect())
    }
}
