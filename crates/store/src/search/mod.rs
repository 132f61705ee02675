//! One search over messages, records and skills, by words and by meaning.
//!
//! The index is a file of its own that holds nothing original. It catches up with the store when it is
//! asked something, so writing a message never waits for it, and damage to it costs only a rebuild.

mod dates;
mod indexing;
mod meaning;
mod postings;
mod query;
mod rank;
pub mod words;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use prentice_core::embedder::Embedder;
use prentice_core::lock;
use prentice_core::protocol::Events;
pub use query::Query;
pub use rank::Found;
use rusqlite::config::DbConfig;
use rusqlite::types::{ToSql, ToSqlOutput};
use rusqlite::{Connection, ErrorCode};

use crate::{Store, StoreError, sqlite};

const CACHE_KB: i32 = 16_000;
const SCHEMA: &[&str] = &[include_str!("index.sql")];

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Kind {
    Messages,
    Records,
    Skills,
}

impl Kind {
    pub const ALL: [Self; 3] = [Self::Records, Self::Skills, Self::Messages];
}

impl ToSql for Kind {
    fn to_sql(&self) -> rusqlite::Result<ToSqlOutput<'_>> {
        Ok((*self as i64).into())
    }
}

/// What an index knows of a document besides its words. Each is kept as a term that no text can have.
mod facet {
    /// The first message of a stretch of one conversation on one day.
    pub const START: &str = "\u{1}^";
    pub const DAY: &str = "\u{1}d";
    pub const SPEAKER: &str = "\u{1}n";
    pub const SCOPE: &str = "\u{1}w";
}

#[derive(Debug, thiserror::Error)]
enum Trouble {
    #[error(transparent)]
    Index(#[from] sqlite::OpenError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("it was made from another state of the store")]
    Astray,
}

impl From<rusqlite::Error> for Trouble {
    fn from(error: rusqlite::Error) -> Self {
        Self::Index(error.into())
    }
}

impl Trouble {
    /// A busy or full disk is no reason to start again; all else that is wrong with the index is.
    fn needs_rebuild(&self) -> bool {
        use ErrorCode::{CannotOpen, DatabaseBusy, DiskFull, OutOfMemory, ReadOnly, SystemIoFailure};
        match self {
            Self::Store(_) => false,
            Self::Index(sqlite::OpenError::Sqlite(error)) => !matches!(
                error.sqlite_error_code(),
                Some(CannotOpen | DatabaseBusy | DiskFull | OutOfMemory | ReadOnly | SystemIoFailure)
            ),
            _ => true,
        }
    }
}

pub struct Search {
    store: Store,
    path: PathBuf,
    /// Opened when first needed.
    db: Mutex<Option<Connection>>,
    embedder: Option<Arc<dyn Embedder>>,
    events: Events,
}

impl Search {
    pub fn new(store: &Store, path: &Path, embedder: Option<Arc<dyn Embedder>>, events: &Events) -> Self {
        Self { store: store.clone(), path: path.into(), db: Mutex::default(), embedder, events: events.clone() }
    }

    /// If the index turns out to be unusable, empties it and runs `work` once more.
    fn with<T>(&self, mut work: impl FnMut(&Connection) -> Result<T, Trouble>) -> Result<T, StoreError> {
        let mut slot = lock(&self.db);
        let mut attempt = |slot: &mut Option<Connection>| {
            let open =
                || sqlite::open(&self.path, SCHEMA).inspect(|db| drop(db.pragma_update(None, "cache_size", -CACHE_KB)));
            let db = slot.take().map_or_else(open, Ok)?;
            work(slot.insert(db))
        };
        let result = attempt(&mut slot).or_else(|trouble| {
            if !trouble.needs_rebuild() {
                return Err(trouble);
            }
            self.events.notice(format!("Rebuilding the search index ({trouble}). Nothing is lost."));
            *slot = None;
            self.empty()?;
            attempt(&mut slot)
        });
        result.map_err(|trouble| self.explain(trouble))
    }

    /// Unlike deleting the file, this is safe while other processes have it open.
    fn empty(&self) -> rusqlite::Result<()> {
        let db = Connection::open(&self.path)?;
        // Reading the schema first keeps a sound file in WAL mode.
        let _ = db.prepare("SELECT 1 FROM sqlite_schema");
        db.set_db_config(DbConfig::SQLITE_DBCONFIG_RESET_DATABASE, true)?;
        db.execute_batch("VACUUM")
    }

    /// Reads every page, and empties the index if one is damaged or `anew` asks for it.
    pub fn inspect(&self, anew: bool) -> Result<(), StoreError> {
        if anew {
            *lock(&self.db) = None;
            self.empty().map_err(|error| self.explain(error.into()))?;
        }
        self.with(|db| Ok(sqlite::check(db)?))
    }

    fn explain(&self, trouble: Trouble) -> StoreError {
        match trouble {
            Trouble::Store(error) => error,
            other => StoreError(format!("Cannot use the search index {}: {other}.", self.path.display())),
        }
    }
}
