//! The history of memory: listing changes, taking one back, and erasing.

use std::collections::HashSet;

use jiff::Timestamp;
use prentice_core::cues::sentences;
use prentice_store::search::Kind;
use prentice_store::{Erasure, Version};
use serde::Serialize;

use crate::gate::Revision;
use crate::memory::{Edit, parse};
use crate::owner::substance;
use crate::record::{Origin, Record, Source};
use crate::{Memory, Result, refuse};

#[derive(Serialize)]
pub struct Change {
    /// What `revert` takes. Records that changed together share it.
    pub change: i64,
    pub time: Timestamp,
    pub actor: String,
    pub action: String,
    pub id: String,
    /// Empty once it is forgotten.
    pub lemma: String,
}

impl Memory {
    /// Of one record or of all, newest first.
    pub fn log(&self, id: Option<&str>, limit: u32) -> Result<Vec<Change>> {
        let versions = match id {
            Some(id) => self.history(id)?.into_iter().rev().take(limit as usize).collect(),
            None => self.store.record_log(Kind::Records, limit)?,
        };
        let describe = |version: Version| {
            let record = parse(&version).map_or_else(|| self.before(&version), |record| Ok(Some(record)))?;
            let Version { change, time, actor, action, id, .. } = version;
            Ok(Change { change, time, actor, action, id, lemma: record.map(|record| record.lemma).unwrap_or_default() })
        };
        versions.into_iter().map(describe).collect()
    }

    fn history(&self, id: &str) -> Result<Vec<Version>> {
        match self.store.record_history(&id.trim().to_lowercase())? {
            none if none.is_empty() => refuse(format!("no record has the id `{id}`")),
            versions => Ok(versions),
        }
    }

    fn before(&self, version: &Version) -> Result<Option<Record>> {
        Ok(self.history(&version.id)?.iter().rfind(|other| other.key < version.key).and_then(parse))
    }

    /// Puts the records of a change back as they were before it. `which` is its number, or the id of the record
    /// whose last change is meant. That is a change too, so it can be reverted in turn.
    pub fn revert(&self, which: &str) -> Result<Vec<Change>> {
        let change = match which.trim_start_matches('#').parse() {
            Ok(change) => change,
            Err(_) => self.history(which)?.last().map_or(0, |version| version.change),
        };
        let mut edits = Vec::new();
        for version in self.store.record_change(change)? {
            let history = self.history(&version.id)?;
            if version.action == "forgot" {
                return refuse(format!("{} was forgotten, and nothing is left to bring back", version.id));
            }
            let (newest, before) = (history.last().unwrap_or(&version), self.before(&version)?);
            // A change of status or more evidence is nothing to lose.
            let said = |version| parse(version).map(|record| (Revision::default().of(&record), record.superseded_by));
            if said(newest) != said(&version) {
                return refuse(format!("{} has changed since; revert change {} first", version.id, newest.change));
            }
            edits.extend(match before {
                Some(record) => Some(Edit::put("restored", Record { version: Some(newest.key), ..record })),
                None => parse(newest).map(|record| Edit::remove("taken back", record)),
            });
        }
        match edits.len() {
            0 => refuse(format!("there is no change {change} to revert")),
            count => self.commit("user", edits).and_then(|_| self.log(None, count as u32)),
        }
    }

    /// Erases records with all their versions and the records that they superseded, and blanks their words in
    /// every conversation. Gives the ids.
    pub fn forget(&self, named: &[String]) -> Result<Vec<String>> {
        let mut ids = named.iter().map(|id| Ok(self.history(id)?.remove(0).id)).collect::<Result<Vec<_>>>()?;
        let (mut erasure, mut next, all) = (Erasure::default(), 0, self.records()?);
        while let Some(id) = ids.get(next).cloned() {
            for record in self.history(&id)?.iter().filter_map(parse) {
                self.add_retellings(&record, &mut erasure)?;
                erasure.everywhere.push(record.lemma);
            }
            let older =
                all.iter().filter(|record| record.superseded_by.as_ref() == Some(&id) && !ids.contains(&record.id));
            ids.extend(Vec::from_iter(older.map(|record| record.id.clone())));
            next += 1;
        }
        if erasure.everywhere.is_empty() {
            return refuse("that is forgotten already");
        }
        self.search.forget_records(&ids, erasure)?;
        Ok(ids)
    }

    /// In the conversations that taught it or were given it: the sentences that say the same, and its names and figures.
    fn add_retellings(&self, record: &Record, erasure: &mut Erasure) -> Result<()> {
        let claim = substance(&record.lemma);
        let given = self.store.uses(&record.id)?.into_iter().filter_map(|one| one.conversation);
        let retells = |sentence: &&str| substance(sentence).intersection(&claim).count() * 4 >= claim.len().max(2) * 3;
        for conversation in record
            .provenance
            .iter()
            .filter_map(|source| source.conversation.clone())
            .chain(given)
            .collect::<HashSet<_>>()
        {
            for message in self.store.messages(&conversation)?.iter().filter(|message| message.role != "tool") {
                erasure.nearby.extend(sentences(&message.text).filter(retells).map(Into::into));
            }
            erasure.conversations.push(conversation);
        }
        let is_source = |source: &&Source| source.kind() == "user" && record.origin != Origin::Observed;
        erasure.nearby.extend(record.provenance.iter().filter(is_source).map(|source| source.text.clone()));
        let words = record.lemma.split(' ').skip(1).map(|word| word.trim_matches(|c: char| !c.is_alphanumeric()));
        erasure.nearby.extend(
            words
                .filter(|word| word.len() > 2 && word.contains(|c: char| c.is_uppercase() || c.is_ascii_digit()))
                .map(Into::into),
        );
        Ok(())
    }
}
