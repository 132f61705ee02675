//! What a query asks for.

use jiff::civil::Date;

use super::dates::Days;
use super::words::{Weight, terms};
use crate::StoreError;

/// Of a longer query, the start counts.
const MOST_TOKENS: usize = 1000;
const MOST_TERMS: usize = 64;

pub struct Query {
    /// Without its limits of time.
    pub text: String,
    pub(super) terms: Vec<(String, f32)>,
    /// Only these days.
    pub(super) within: Days,
    /// These days above others.
    pub(super) about: Vec<Days>,
    pub(super) scopes: Vec<String>,
    pub(super) meaning: Option<super::meaning::Meaning>,
}

impl Query {
    /// Any text is a query: no word or mark in it is an operator.
    pub fn plain(text: &str) -> Self {
        let text = prentice_core::text::head(text, MOST_TOKENS);
        let mut all = terms(text);
        all.sort_by_key(|(_, weight)| std::cmp::Reverse(*weight));
        let has_more = all.first().is_some_and(|(_, weight)| *weight > Weight::Common);
        let mut terms: Vec<(String, f32)> = Vec::new();
        for (term, weight) in all.into_iter().filter(|(_, weight)| *weight > Weight::Common || !has_more) {
            if terms.len() < MOST_TERMS && terms.iter().all(|(other, _)| *other != term) {
                terms.push((term, if weight == Weight::Key { 1.0 } else { 0.3 }));
            }
        }
        let about = Days::named_in(text, today());
        Self { text: text.into(), terms, within: Days::ALL, about, scopes: Vec::new(), meaning: None }
    }

    /// The same, but `since:DATE` and `until:DATE` limit the days.
    pub fn parse(text: &str) -> Result<Self, StoreError> {
        let (limits, words): (Vec<_>, Vec<_>) = text
            .split_whitespace()
            .partition(|word| ["since:", "until:"].iter().any(|key| word.len() > key.len() && word.starts_with(key)));
        Self::plain(&words.join(" ")).limited(limits.iter().filter_map(|limit| limit.split_once(':')))
    }

    /// Each limit is `since` or `until`, with a date.
    pub fn limited<'a>(mut self, limits: impl Iterator<Item = (&'a str, &'a str)>) -> Result<Self, StoreError> {
        for (key, when) in limits {
            let unknown =
                || StoreError(format!("`{when}` is no date. Write it like 2026-05-08, 2026-05, 2026 or yesterday."));
            let days = Days::named_in(when, today()).into_iter().next().ok_or_else(unknown)?;
            self.within = if key == "since" {
                Days { first: days.first, ..self.within }
            } else {
                Days { last: days.last, ..self.within }
            };
        }
        Ok(self)
    }

    /// Only records that hold everywhere or in one of these workspaces. With none, all records.
    pub fn among(self, workspaces: &[String]) -> Self {
        Self { scopes: workspaces.into(), ..self }
    }

    /// The weight of all its terms.
    pub fn size(&self) -> f32 {
        self.terms.iter().map(|(_, weight)| weight).sum()
    }
}

fn today() -> Date {
    jiff::ZonedDateTime::now().date()
}
