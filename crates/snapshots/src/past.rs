//! A throwaway copy of the workspace as it was before a task.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use crate::state::{Kind, State};
use crate::{Error, Result, Snapshots, at, contents};

impl Snapshots {
    /// Fills `into` with the workspace as it was before the first of `tasks`, or as last seen if there are none. A cache
    /// is a link to the real one. Gives each path that the tasks changed, with its content's hash if they left a file there.
    pub fn rebuild(&self, tasks: &[i64], into: &Path) -> Result<BTreeMap<PathBuf, Option<[u8; 32]>>> {
        let _one_view = rusqlite::Transaction::new_unchecked(&self.db, rusqlite::TransactionBehavior::Deferred)?;
        let first = tasks.iter().copied().min().unwrap_or(i64::MAX);
        if !tasks.is_empty() && !self.db.prepare("SELECT 1 FROM tasks WHERE key = ?")?.exists([first])? {
            return Err(Error::Gone);
        } else if self.folder.join(crate::NARROW).exists() {
            return Err(Error::TooLarge);
        }
        let now = self.select_changes("SELECT path, state, NULL FROM files", [])?;
        let since =
            self.select_changes("SELECT path, before, after FROM changes WHERE task >= ? ORDER BY task DESC", [first])?;
        let states: BTreeMap<_, _> = now.into_iter().chain(since).map(|change| (change.path, change.before)).collect();
        for (path, state) in states.iter().filter_map(|(path, state)| Some((path, (*state)?))) {
            // What the user put in a folder after a task had made it has no place yet.
            let is_placed = |folder: &Path| {
                folder.as_os_str().is_empty()
                    || states.get(folder).copied().flatten().is_some_and(|state| state.kind == Kind::Folder)
            };
            if path.ancestors().skip(1).all(is_placed) {
                self.copy_out(path, state, &into.join(path))?;
            }
        }
        let changes = tasks.iter().map(|task| self.changes(*task)).collect::<Result<Vec<_>>>()?;
        let is_file = |state: &Option<State>| state.is_some_and(|state| state.kind == Kind::File);
        let files = changes.into_iter().flatten().filter(|change| is_file(&change.before) || is_file(&change.after));
        Ok(files
            .map(|change| (change.path, change.after.filter(|_| is_file(&change.after)).map(|state| state.hash)))
            .collect())
    }

    /// If it is small enough to have been kept as a row.
    pub fn content(&self, hash: &[u8; 32]) -> Result<Option<Vec<u8>>> {
        contents::small(&self.db, hash)
    }

    /// A file's text before and after a change, if both are small and are text.
    pub fn texts(&self, change: &crate::Change) -> Option<[String; 2]> {
        let text = |state: Option<State>| match state {
            None => Some(String::new()),
            Some(State { kind: Kind::File, hash, .. }) => {
                String::from_utf8(self.content(&hash).ok()??).ok().filter(|text| !text.contains('\0'))
            }
            Some(_) => None,
        };
        Some([text(change.before)?, text(change.after)?])
    }

    fn copy_out(&self, path: &Path, state: State, copy: &Path) -> Result<()> {
        let real = self.tree.root.join(path);
        match (state.kind, self.content(&state.hash)?) {
            (Kind::Folder, _) => fs::create_dir_all(copy),
            (Kind::Cache, _) => symlink(real, copy),
            (Kind::Link, target) => symlink(OsStr::from_bytes(&target.unwrap_or_default()), copy),
            (Kind::File, small) => {
                // A large file that a task wrote is stored only once the next task begins.
                let large = Some(contents::object(&self.folder, &state.hash))
                    .filter(|stored| stored.exists())
                    .unwrap_or(real.clone());
                let written = small.map_or_else(
                    || reflink_copy::reflink_or_copy(large, copy).map(drop),
                    |bytes| fs::write(copy, bytes),
                );
                // A snapshot has no times, so the file's present one is the best guess.
                let _ = real.metadata().and_then(|found| fs::File::open(copy)?.set_modified(found.modified()?));
                written.and_then(|()| fs::set_permissions(copy, PermissionsExt::from_mode(state.mode & 0o777)))
            }
            (Kind::Unreadable | Kind::Sealed, _) => Ok(()),
        }
        .map_err(at(copy))
    }
}
