//! Reading records, and writing those that the gate has let through.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use prentice_store::search::{Found, Kind, Query, Search};
use prentice_store::{Store, Version, Write};

use crate::check::Prober;
use crate::record::{Category, Record, Status};
use crate::{Result, refuse};
use prentice_core::secrets::Secrets;

/// The shelves of the records that ride in every conversation, and that of all else in use.
pub(crate) const RULES: &str = "rules";
pub(crate) const PREFERENCES: &str = "preferences";
pub(crate) const RECALLED: &str = "recalled";

/// Memory as it is seen from one workspace.
pub struct Memory {
    pub store: Store,
    pub search: Search,
    pub(crate) prober: Arc<dyn Prober>,
    pub secrets: Secrets,
    pub(crate) workspace: PathBuf,
    pub(crate) skills_folder: PathBuf,
    /// The workspace, and the folders above it as far as its repository's root.
    pub scopes: Vec<String>,
}

/// What is done to a record, in a word for the log.
pub(crate) struct Edit {
    pub action: &'static str,
    pub record: Record,
    pub removes: bool,
}

impl Edit {
    pub fn put(action: &'static str, record: Record) -> Self {
        Self { action, record, removes: false }
    }

    pub fn remove(action: &'static str, record: Record) -> Self {
        Self { action, record, removes: true }
    }
}

pub(crate) fn parse(version: &Version) -> Option<Record> {
    let record = serde_json::from_str(version.record.as_ref()?).ok()?;
    Some(Record { version: Some(version.key), ..record })
}

impl Memory {
    /// `folders` are the workspace and those above it whose records hold in it too.
    pub fn new(
        store: Store,
        search: Search,
        prober: Arc<dyn Prober>,
        secrets: Secrets,
        skills_folder: PathBuf,
        folders: &[&Path],
    ) -> Self {
        let scopes = folders.iter().map(|folder| folder.display().to_string()).collect();
        Self {
            store,
            search,
            prober,
            secrets,
            skills_folder,
            workspace: folders.first().map(Into::into).unwrap_or_default(),
            scopes,
        }
    }

    pub fn holds_here(&self, record: &Record) -> bool {
        record.everywhere || self.scopes.contains(&record.workspace)
    }

    /// Of every workspace, oldest first.
    pub fn records(&self) -> Result<Vec<Record>> {
        let mut records: Vec<_> = self.store.records()?.iter().filter_map(parse).collect();
        records.sort_by_key(|record| record.created);
        Ok(records)
    }

    pub(crate) fn lookup(&self, id: &str) -> Result<Option<Record>> {
        Ok(self.store.record_history(&id.trim().to_lowercase())?.last().and_then(parse))
    }

    pub fn get(&self, id: &str) -> Result<Record> {
        self.lookup(id)?.map_or_else(|| refuse(format!("no record has the id `{id}`")), Ok)
    }

    /// The best of the records in use, if `keep` likes them.
    pub fn find(
        &self,
        query: &Query,
        limit: usize,
        mut keep: impl FnMut(&Record, Found) -> bool,
    ) -> Result<Vec<(Record, Found)>> {
        self.best(Kind::Records, query, limit, |version, found| parse(version).filter(|record| keep(record, found)))
    }

    /// The best records or skills in use, of those that `take` makes something of.
    pub(crate) fn best<T>(
        &self,
        kind: Kind,
        query: &Query,
        limit: usize,
        mut take: impl FnMut(&Version, Found) -> Option<T>,
    ) -> Result<Vec<(T, Found)>> {
        if limit == 0 || !self.store.has_any(kind)? {
            return Ok(Vec::new());
        }
        Ok(self.search.find(kind, query, limit, |found| {
            Ok(self.store.found_record(found.source)?.and_then(|version| Some((take(&version, found)?, found))))
        })?)
    }

    /// The scopes, nearest first, and then everywhere. So a workspace's skill hides the home's of the same name.
    pub(crate) fn places(&self) -> impl Iterator<Item = Option<&str>> {
        self.scopes.iter().map(|scope| Some(scope.as_str())).chain([None])
    }

    /// A query for the records that hold here.
    pub fn query(&self, text: &str) -> Query {
        Query::plain(text).among(&self.scopes)
    }

    /// Writes the edits as one change, and gives the records as they now are.
    pub(crate) fn commit(&self, actor: &str, edits: Vec<Edit>) -> Result<Vec<Record>> {
        let (mut records, mut writes) = (Vec::new(), Vec::new());
        for Edit { action, mut record, removes } in edits {
            record.confidence = record.weigh();
            let shelf = match (record.category, &record.check) {
                (Category::Rule, None) => RULES,
                (Category::Preference, None) => PREFERENCES,
                _ => RECALLED,
            };
            let is_in_use = !removes && record.status != Status::Superseded;
            writes.push(Write {
                kind: Kind::Records,
                id: record.id.clone(),
                base: record.version,
                action,
                record: serde_json::to_string(&record).ok().filter(|_| !removes),
                workspace: record.scope().map(Into::into),
                shelf: is_in_use.then_some(shelf),
                words: record.words(),
            });
            records.push(record);
        }
        match self.store.write_records(actor, &writes)? {
            Some(first) => Ok(records
                .into_iter()
                .zip(first..)
                .map(|(record, key)| Record { version: Some(key), ..record })
                .collect()),
            None => refuse("the record was changed meanwhile; look at it again"),
        }
    }
}
