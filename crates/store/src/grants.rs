//! Grants that outlast a task.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use prentice_core::environment::Access;
use rusqlite::params;

use crate::{Conversation, Store, StoreError};

impl Store {
    /// Those of the whole workspace, with those of one conversation in it.
    pub fn grants(&self, workspace: &Path, conversation: Option<&Conversation>) -> Result<Vec<Access>, StoreError> {
        let select =
            "SELECT DISTINCT access FROM grants WHERE workspace = ? AND (conversation IS NULL OR conversation = ?)";
        let values = params![workspace.as_os_str().as_bytes(), conversation.map(|found| found.key)];
        let texts: Vec<String> = self.with(|db| db.prepare(select)?.query_map(values, |row| row.get(0))?.collect())?;
        Ok(texts.iter().filter_map(|text| text.parse().ok()).collect())
    }

    pub fn grant(
        &self,
        workspace: &Path,
        conversation: Option<&Conversation>,
        access: &Access,
    ) -> Result<(), StoreError> {
        let values = params![workspace.as_os_str().as_bytes(), conversation.map(|found| found.key), access.to_string()];
        self.with(|db| db.execute("INSERT INTO grants (workspace, conversation, access) VALUES (?, ?, ?)", values))
            .map(drop)
    }

    /// Takes it from the workspace and from every conversation in it. Says if any had it.
    pub fn revoke(&self, workspace: &Path, access: &Access) -> Result<bool, StoreError> {
        let values = params![workspace.as_os_str().as_bytes(), access.to_string()];
        Ok(self.with(|db| db.execute("DELETE FROM grants WHERE workspace = ? AND access = ?", values))? > 0)
    }
}
