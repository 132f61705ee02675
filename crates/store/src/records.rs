//! The versions of records and skills, and how their uses went. What one says is not this crate's concern.

use jiff::Timestamp;
use rusqlite::{OptionalExtension, Row, params};

use crate::search::Kind;
use crate::{Conversation, Store, StoreError, instant};

const COLUMNS: &str = "key, change, time, actor, action, id, record";

#[derive(Debug, Clone)]
pub struct Version {
    pub key: i64,
    pub change: i64,
    pub time: Timestamp,
    pub actor: String,
    pub action: String,
    pub id: String,
    /// JSON. `None` marks a removal.
    pub record: Option<String>,
}

/// A new version.
pub struct Write {
    pub kind: Kind,
    pub id: String,
    /// The key of the version that it was made from. If that is no longer the newest, nothing is written.
    pub base: Option<i64>,
    pub action: &'static str,
    pub record: Option<String>,
    /// `None` is everywhere.
    pub workspace: Option<String>,
    /// The group that it is listed with. Without one, it is only history, and is not found.
    pub shelf: Option<&'static str>,
    pub words: String,
}

/// How a task went that was given a record.
#[derive(serde::Serialize)]
pub struct Use {
    pub is_good: bool,
    pub time: Timestamp,
    pub conversation: Option<String>,
    pub tokens: i64,
}

fn version(row: &Row<'_>) -> rusqlite::Result<Version> {
    let (key, change, time, actor, action, id, record) = row.try_into()?;
    Ok(Version { key, change, time: instant(time), actor, action, id, record })
}

impl Store {
    fn versions(&self, filter: &str, values: impl rusqlite::Params) -> Result<Vec<Version>, StoreError> {
        let select = format!("SELECT {COLUMNS} FROM memory WHERE {filter}");
        self.with(|db| db.prepare_cached(&select)?.query_map(values, version)?.collect())
    }

    /// Writes all as one change, or none if one of them is out of date. Gives the first's key; the others follow it.
    pub fn write_records(&self, actor: &str, writes: &[Write]) -> Result<Option<i64>, StoreError> {
        self.with(|db| {
            let turn = db.unchecked_transaction()?;
            let change: i64 = db.query_one("SELECT coalesce(max(key), 0) + 1 FROM memory", [], |row| row.get(0))?;
            for write in writes {
                let retire = "UPDATE memory INDEXED BY memory_by_id SET is_newest = 0 WHERE id = ? AND is_newest RETURNING key";
                if db.prepare_cached(retire)?.query_one([&write.id], |row| row.get(0)).optional()? != write.base {
                    return Ok(None);
                }
                let insert = "INSERT INTO memory (change, actor, action, id, workspace, shelf, record, words, kind) \
                              SELECT ?1, ?2, ?3, ?4, ?5, ?6, ?7, iif(?6 IS NULL OR (?8, ?5) IS (SELECT words, workspace \
                              FROM memory WHERE id = ?4 AND words NOT NULL ORDER BY key DESC LIMIT 1), NULL, ?8), ?9";
                let Write { id, action, record, workspace, shelf, words, .. } = write;
                db.prepare_cached(insert)?.execute(params![change, actor, action, id, workspace, shelf, record, words, write.kind])?;
            }
            turn.commit().map(|()| Some(change))
        })
    }

    /// Oldest first.
    pub fn record_history(&self, id: &str) -> Result<Vec<Version>, StoreError> {
        self.versions("id = ? ORDER BY key", [id])
    }

    /// The newest version of the record that a search found, if it still has those words and is in use.
    pub fn found_record(&self, source: i64) -> Result<Option<Version>, StoreError> {
        let filter = "key = (SELECT max(key) FROM memory AS later WHERE id = (SELECT id FROM memory WHERE key = ?1) \
                      HAVING max(iif(words NOT NULL, key, 0)) = ?1) AND shelf NOT NULL";
        Ok(self.versions(filter, [source])?.pop())
    }

    /// The newest version of each record, in the order in which they last changed.
    pub fn records(&self) -> Result<Vec<Version>, StoreError> {
        self.versions("kind = ? AND is_newest AND record NOT NULL ORDER BY key", [Kind::Records])
    }

    /// The `limit` last changed.
    pub fn shelved(&self, shelf: &str, workspace: Option<&str>, limit: u32) -> Result<Vec<Version>, StoreError> {
        self.versions(
            "is_newest AND shelf = ? AND workspace IS ? ORDER BY key DESC LIMIT ?",
            params![shelf, workspace, limit],
        )
    }

    pub fn has_any(&self, kind: Kind) -> Result<bool, StoreError> {
        self.with(|db| db.query_one("SELECT EXISTS (SELECT 1 FROM memory WHERE kind = ?)", [kind], |row| row.get(0)))
    }

    /// Newest first.
    pub fn record_log(&self, kind: Kind, limit: u32) -> Result<Vec<Version>, StoreError> {
        self.versions("kind = ? ORDER BY key DESC LIMIT ?", params![kind, limit])
    }

    pub fn record_change(&self, change: i64) -> Result<Vec<Version>, StoreError> {
        self.versions("key >= ?1 AND change = ?1 AND kind = ?2", params![change, Kind::Records])
    }

    /// Newest first.
    pub fn uses(&self, id: &str) -> Result<Vec<Use>, StoreError> {
        let select = "SELECT is_good, time, (SELECT id FROM conversations WHERE key = conversation), tokens FROM uses WHERE id = ? ORDER BY rowid DESC";
        let read = |row: &Row<'_>| {
            Ok(Use { is_good: row.get(0)?, time: instant(row.get(1)?), conversation: row.get(2)?, tokens: row.get(3)? })
        };
        self.with(|db| db.prepare_cached(select)?.query_map([id], read)?.collect())
    }
}

impl Conversation {
    pub fn add_use(&self, id: &str, task: u32, is_good: bool, tokens: u64) -> Result<(), StoreError> {
        let insert = "INSERT INTO uses (id, conversation, task, is_good, tokens) VALUES (?, ?, ?, ?, ?)";
        self.store.with(|db| {
            db.prepare_cached(insert)?.execute(params![id, self.key, task, is_good, tokens as i64]).map(drop)
        })
    }

    /// Changes how one task's uses went, and gives the records that it used.
    pub fn regrade_uses(&self, task: u32, is_good: bool) -> Result<Vec<String>, StoreError> {
        let update = "UPDATE uses SET is_good = ? WHERE conversation = ? AND task = ? RETURNING id";
        self.store
            .with(|db| db.prepare(update)?.query_map(params![is_good, self.key, task], |row| row.get(0))?.collect())
    }
}
