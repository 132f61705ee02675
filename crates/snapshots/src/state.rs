//! What is known of one path.

use std::path::PathBuf;

use rusqlite::types::{FromSql, FromSqlError, FromSqlResult, ToSql, ToSqlOutput, ValueRef};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    File,
    /// Its content is its target.
    Link,
    Folder,
    /// A folder that can be rebuilt, and is not looked into.
    Cache,
    Unreadable,
    /// A folder that cannot be listed.
    Sealed,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct State {
    pub hash: [u8; 32],
    pub kind: Kind,
    pub mode: u32,
    pub owner: (u32, u32),
}

impl State {
    pub fn is_folder(&self) -> bool {
        matches!(self.kind, Kind::Folder | Kind::Cache | Kind::Sealed)
    }

    /// No copy of it is kept, so it is never deleted. Its hash is its identity, by which a move is known.
    pub fn is_opaque(&self) -> bool {
        matches!(self.kind, Kind::Cache | Kind::Unreadable | Kind::Sealed)
    }

    pub fn has_content(&self) -> bool {
        matches!(self.kind, Kind::File | Kind::Link)
    }

    pub fn to_bytes(self) -> Vec<u8> {
        let numbers = [self.kind as u32, self.mode, self.owner.0, self.owner.1];
        self.hash.into_iter().chain(numbers.into_iter().flat_map(u32::to_le_bytes)).collect()
    }

    fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (hash, rest) = bytes.split_first_chunk()?;
        let [kind, mode, user, group] = <[[u8; 4]; 4]>::try_from(rest.as_chunks().0).ok()?.map(u32::from_le_bytes);
        let kind =
            *[Kind::File, Kind::Link, Kind::Folder, Kind::Cache, Kind::Unreadable, Kind::Sealed].get(kind as usize)?;
        Some(Self { hash: *hash, kind, mode, owner: (user, group) })
    }
}

impl ToSql for State {
    fn to_sql(&self) -> rusqlite::Result<ToSqlOutput<'_>> {
        Ok(self.to_bytes().into())
    }
}

impl FromSql for State {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        Self::from_bytes(value.as_blob()?).ok_or(FromSqlError::InvalidType)
    }
}

#[derive(Debug, Clone)]
pub struct Change {
    /// Relative to the workspace.
    pub path: PathBuf,
    pub(crate) before: Option<State>,
    pub(crate) after: Option<State>,
    /// The path's change time in nanoseconds, when it was just seen.
    pub(crate) time: i64,
}

impl Change {
    pub(crate) fn reversed(&self) -> Self {
        Self { before: self.after, after: self.before, ..self.clone() }
    }

    pub fn verb(&self) -> &'static str {
        match (self.before, self.after) {
            _ if crate::undo::repository(&self.path).is_some_and(|git| git != self.path) => "changed",
            (None, _) => "created",
            (_, None) => "deleted",
            _ => "changed",
        }
    }

    /// The path for people. A folder's ends in `/`, and all inside a `.git` count as that folder.
    pub fn name(&self) -> String {
        match crate::undo::repository(&self.path).filter(|git| *git != self.path) {
            Some(git) => format!("{}/", git.display()),
            None => format!(
                "{}{}",
                self.path.display(),
                if self.after.or(self.before).is_some_and(|state| state.is_folder()) { "/" } else { "" }
            ),
        }
    }
}
