//! Conversations and their journals.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use prentice_core::history::History;
use prentice_core::journal::{Entry, Journal, JournalError};
use prentice_core::model::Usage;
use rusqlite::{OptionalExtension, params};
use serde::Serialize;

use crate::{Store, StoreError};

#[derive(Clone)]
pub struct Conversation {
    pub id: String,
    pub(crate) key: i64,
    pub(crate) store: Store,
}

#[derive(Debug, Serialize)]
pub struct Summary {
    pub id: String,
    /// RFC 3339.
    pub used: String,
    pub title: String,
}

impl Store {
    pub fn start(&self, workspace: &Path, title: &str) -> Result<Conversation, StoreError> {
        let id = format!("{:012x}", fastrand::u64(..1 << 48));
        let insert = "INSERT INTO conversations (id, workspace, title) VALUES (?, ?, ?)";
        let key = self.with(|db| db.prepare(insert)?.insert(params![id, workspace.as_os_str().as_bytes(), title]))?;
        Ok(Conversation { id, key, store: self.clone() })
    }

    pub fn find(&self, id: &str) -> Result<Option<Conversation>, StoreError> {
        let select = "SELECT key FROM conversations WHERE id = ?";
        let key = self.with(|db| db.query_one(select, [id], |row| row.get(0)).optional())?;
        Ok(key.map(|key| Conversation { id: id.into(), key, store: self.clone() }))
    }

    /// Takes up a conversation, which from now on is the newest of `workspace`.
    pub fn resume(&self, id: &str, workspace: &Path) -> Result<Option<Conversation>, StoreError> {
        let update = "UPDATE conversations SET used = unixepoch('subsec'), workspace = ? WHERE id = ?";
        self.with(|db| db.execute(update, params![workspace.as_os_str().as_bytes(), id]))?;
        self.find(id)
    }

    /// Adds a model call to the ledger.
    pub fn spend(
        &self,
        conversation: Option<&Conversation>,
        role: &str,
        model: &str,
        usage: Usage,
    ) -> Result<(), StoreError> {
        let [input, cached, output] = [usage.input, usage.cached, usage.output].map(|tokens| tokens as i64);
        let insert = "INSERT INTO ledger (conversation, role, model, input, cached, output) VALUES (?, ?, ?, ?, ?, ?)";
        self.with(|db| {
            db.prepare_cached(insert)?.execute(params![
                conversation.map(|found| found.key),
                role,
                model,
                input,
                cached,
                output
            ])
        })
        .map(drop)
    }

    /// Newest first.
    pub fn conversations(&self, workspace: &Path, limit: u32) -> Result<Vec<Summary>, StoreError> {
        let select = "SELECT id, strftime('%FT%TZ', used, 'unixepoch'), title FROM conversations \
                      WHERE workspace = ? ORDER BY used DESC, key DESC LIMIT ?";
        self.with(|db| {
            let summary =
                |row: &rusqlite::Row<'_>| Ok(Summary { id: row.get(0)?, used: row.get(1)?, title: row.get(2)? });
            db.prepare(select)?.query_map(params![workspace.as_os_str().as_bytes(), limit], summary)?.collect()
        })
    }
}

impl Conversation {
    /// The history, and how many entries could not be read and were left out of it.
    pub fn load(&self) -> Result<(History, usize), StoreError> {
        self.store.with(|db| {
            let mut select = db.prepare("SELECT entry FROM journal WHERE conversation = ? ORDER BY key")?;
            let parse = |row: &rusqlite::Row<'_>| Ok(serde_json::from_slice::<Entry>(row.get_ref(0)?.as_bytes()?).ok());
            let entries = select.query_map([self.key], parse)?.collect::<Result<Vec<_>, _>>()?;
            let unreadable = entries.iter().filter(|entry| entry.is_none()).count();
            Ok((entries.into_iter().flatten().collect(), unreadable))
        })
    }
}

impl From<StoreError> for JournalError {
    fn from(error: StoreError) -> Self {
        Self(error.0)
    }
}

impl Journal for Conversation {
    fn append(&self, entry: &Entry) -> Result<(), JournalError> {
        let json = serde_json::to_string(entry).map_err(|error| JournalError(error.to_string()))?;
        self.store.with(|db| {
            db.prepare_cached("INSERT INTO journal (conversation, entry) VALUES (?, ?)")?
                .execute(params![self.key, json])
        })?;
        Ok(())
    }

    fn spend(&self, role: &str, model: &str, usage: Usage) -> Result<(), JournalError> {
        Ok(self.store.spend(Some(self), role, model, usage)?)
    }
}
