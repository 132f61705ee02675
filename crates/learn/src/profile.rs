//! The few lines of memory that every conversation starts with: the user's orders, and a pointer to the rest.

use std::collections::BTreeSet;

use prentice_core::text::{paragraphs, tokens};
use prentice_store::search::words::keywords;

use crate::memory::{PREFERENCES, RECALLED, RULES, parse};
use crate::record::Record;
use crate::{Memory, Result};

/// With two headings and the blank line between them, 30 lines.
const MOST_ORDERS: u32 = 26;
const MOST_TOKENS: usize = 800;
const MOST_TOPICS: usize = 20;

impl Memory {
    /// The newest first.
    fn shelf(&self, shelf: &str, limit: u32) -> Result<Vec<Record>> {
        let mut versions = Vec::new();
        for scope in self.places() {
            versions.extend(self.store.shelved(shelf, scope, limit)?);
        }
        versions.sort_by_key(|version| -version.key);
        Ok(versions.iter().filter_map(parse).take(limit as usize).collect())
    }

    /// Orders that do not fit are recalled like any record. `can_recall` says that the model has that tool.
    pub fn profile(&self, can_recall: bool) -> Result<String> {
        let (mut lines, mut room) = (Vec::new(), MOST_TOKENS);
        for record in self
            .shelf(RULES, MOST_ORDERS)?
            .into_iter()
            .chain(self.shelf(PREFERENCES, MOST_ORDERS)?)
            .take(MOST_ORDERS as usize)
        {
            let when =
                if record.applies_to.is_empty() { String::new() } else { format!(" (for: {})", record.applies_to) };
            let line = format!("- {}: {}{when}", record.id, record.lemma);
            if let Some(left) = room.checked_sub(tokens(&line)) {
                room = left;
                lines.push(line);
            }
        }
        let heading = "The user's rules and preferences. Of two that disagree, the first holds:";
        let orders = if lines.is_empty() { String::new() } else { format!("{heading}\n{}", lines.join("\n")) };
        let recalled = if can_recall { self.shelf(RECALLED, MOST_TOPICS as u32)? } else { Vec::new() };
        // One word of each, in alphabetical order, can spell no order and hold no fact.
        let topics: BTreeSet<_> = recalled.iter().filter_map(|record| topic(&record.applies_to)).collect();
        let pointer = match Vec::from_iter(topics).join(", ") {
            _ if recalled.is_empty() => String::new(),
            topics if topics.is_empty() => "You have a memory of earlier work, which recall searches.".into(),
            topics => format!("You have a memory of earlier work, which recall searches. It mentions: {topics}."),
        };
        Ok(paragraphs([orders.as_str(), &pointer]))
    }
}

/// In English, the last noun of a phrase is mostly its subject.
fn topic(applies_to: &str) -> Option<String> {
    let is_plain =
        |word: &&str| word.chars().all(|c| c.is_alphabetic() && !c.is_uppercase()) && word.chars().count() <= 14;
    applies_to.rsplit([' ', ',', '.']).filter(is_plain).find(|word| !keywords(word).is_empty()).map(Into::into)
}
