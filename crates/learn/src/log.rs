//! The history of memory: listing changes, taking one back, and erasing.

use std::collections::HashSet;

use jiff::Timestamp;
use prentice_core::cues::sentences;
use prentice_store::Version;
use serde::Serialize;

use crate::evidence::substance;
use crate::memory::{Edit, parse};
use crate::record::{Proposal, Record};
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
            None => self.store.record_log(limit)?,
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
            if let Some(newer) =
                parse(newest).and_then(|record| record.superseded_by).filter(|_| newest.key != version.key)
            {
                return refuse(format!("{} has since been superseded; revert {newer} first", version.id));
            }
            edits.extend(match before {
                Some(record) => Some(Edit::put("reverted", Record { version: Some(newest.key), ..record })),
                None => parse(newest).map(|record| Edit::remove("reverted", record)),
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
        let (mut texts, mut next, all) = (Vec::new(), 0, self.records()?);
        while let Some(id) = ids.get(next).cloned() {
            for record in self.history(&id)?.iter().filter_map(parse) {
                texts.extend(self.retellings(&record)?);
                let said = record
                    .provenance
                    .into_iter()
                    .filter(|source| source.kind() == "user" && source.conversation.is_some());
                texts.extend(said.map(|source| source.text).chain([record.lemma]));
                texts.extend(record.proposal.and_then(|proposal| match proposal {
                    Proposal::Replace(new) => Some(new.lemma),
                    Proposal::Delete => None,
                }));
            }
            let older =
                all.iter().filter(|record| record.superseded_by.as_ref() == Some(&id) && !ids.contains(&record.id));
            ids.extend(Vec::from_iter(older.map(|record| record.id.clone())));
            next += 1;
        }
        if texts.is_empty() {
            return refuse("that is forgotten already");
        }
        self.search.forget_records(&ids, &texts)?;
        Ok(ids)
    }

    /// The sentences that say the same in other words, in the conversations that taught it or were given it.
    fn retellings(&self, record: &Record) -> Result<Vec<String>> {
        let (claim, mut found) = (substance(&record.lemma), Vec::new());
        let given = self.store.uses(&record.id)?.into_iter().filter_map(|one| one.conversation);
        let conversations: HashSet<_> =
            record.provenance.iter().filter_map(|source| source.conversation.clone()).chain(given).collect();
        let retells = |sentence: &&str| substance(sentence).intersection(&claim).count() * 4 >= claim.len().max(2) * 3;
        for conversation in conversations {
            for message in self.store.messages(&conversation)?.iter().filter(|message| message.role != "tool") {
                found.extend(sentences(&message.text).filter(retells).map(Into::into));
            }
        }
        Ok(found)
    }
}
