//! Taking a task's changes back, and putting them in again.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::path::Path;

use rusqlite::{OptionalExtension, params};

use crate::state::Change;
use crate::{Error, Result, Snapshots, bytes};

#[derive(Debug)]
pub struct Undone {
    pub title: String,
    pub conversation: String,
    /// What was done to the workspace.
    pub done: Vec<Change>,
    /// What was left as it is, and why.
    pub kept: Kept,
}

pub type Kept = Vec<(Change, String)>;

/// The `.git` folder that `path` is, or is in.
pub fn repository(path: &Path) -> Option<&Path> {
    path.ancestors().filter(|folder| folder.ends_with(".git")).last()
}

impl Snapshots {
    /// Undoes the newest task that changed something, or with `redo` reverses the newest undo.
    pub fn undo(&mut self, redo: bool) -> Result<Option<Undone>> {
        self.alone(|this| {
            let next = "SELECT key, title, conversation FROM tasks WHERE (undone > 0) = ? AND key IN (SELECT task FROM changes WHERE before IS NOT after)
                        ORDER BY undone DESC, key DESC LIMIT 1";
            let Some((task, title, conversation)) = this.db.query_one(next, [redo], |row| Ok((row.get(0)?, row.get(1)?, row.get(2)?))).optional()? else {
                return Ok(None);
            };
            // What is about to be replaced is stored first, so that this too can be reversed.
            this.load()?;
            let transaction = this.db.unchecked_transaction()?;
            this.tree.refresh(&this.db, &this.folder, &[], true)?;
            let (mut done, mut kept) = this.plan(task, redo)?;
            transaction.commit()?;
            let mut lacks_room = None;
            for (change, error) in this.apply(&done) {
                match error {
                    Error::File { source, .. } if ![ErrorKind::StorageFull, ErrorKind::QuotaExceeded].contains(&source.kind()) => kept.push((change, source.to_string())),
                    other => lacks_room = Some(other),
                }
            }
            let left: BTreeSet<_> = kept.iter().map(|(change, _)| &change.path).collect();
done.retain(|change| !left.contains(&change.path));
            let transaction = this.db.unchecked_transaction()?;
            this.tree.refresh(&this.db, &this.folder, &[], true)?;
            this.note_repositories(task, &done)?;
            if let Some(error) = lacks_room {
                // The task stays the one to undo, so that another try goes on with it.
                return transaction.commit().map_err(Into::into).and(Err(error));
            }
            this.db.execute("UPDATE tasks SET undone = iif(?, 0, 1 + (SELECT max(undone) FROM tasks)) WHERE key = ?", params![redo, task])?;
            transaction.commit()?;
            Ok(Some(Undone { title, conversation, done, kept }))
        })
    }

    fn plan(&self, task: i64, redo: bool) -> Result<(Vec<Change>, Kept)> {
        let changes: Vec<_> =
            self.changes(task)?.into_iter().map(|change| if redo { change } else { change.reversed() }).collect();
        // Half an undo could delete objects that a later commit needs, so a repository goes back whole or not at all.
        let mut untouched = BTreeSet::new();
        for git in repositories(&changes) {
            let same = "SELECT 1 FROM repositories WHERE task = ? AND path = ? AND digest = ?";
            untouched
                .extend(self.db.prepare(same)?.exists(params![task, bytes(git), self.digest(git)])?.then_some(git));
        }
        let (mut planned, mut kept) = (Vec::new(), Vec::new());
        for change in &changes {
            let now = self.tree.current(&self.db, &self.folder, &change.path)?;
            let is_as_left = match repository(&change.path) {
                Some(git) => untouched.contains(git),
                None => {
                    now == change.before
                        || now.zip(change.before).is_some_and(|(now, left)| now.is_folder() && left.is_folder())
                }
            };
            match (now == change.after, is_as_left) {
                (true, _) => {}
                (false, true) => planned.push(Change { before: now, ..change.clone() }),
                (false, false) => kept.push((change.clone(), "it has changed since".into())),
            }
        }
        Ok((planned, kept))
    }

    pub(crate) fn note_repositories(&self, task: i64, changes: &[Change]) -> Result<()> {
        for git in repositories(changes) {
            self.db.execute(
                "INSERT INTO repositories VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET digest = excluded.digest WHERE digest != x''",
                params![task, bytes(git), self.digest(git)],
            )?;
        }
        Ok(())
    }

    /// Marks for good the task's repositories in which the user has made `changes` of their own.
    pub(crate) fn disown_repositories(&self, task: i64, changes: &[Change]) -> Result<()> {
        for git in repositories(changes.iter().filter(|change| !change.path.ends_with("index"))) {
            self.db.execute(
                "UPDATE repositories SET digest = x'' WHERE task = ? AND path = ?",
                params![task, bytes(git)],
            )?;
        }
        Ok(())
    }

    /// Leaves out the index, which even `git status` rewrites.
    fn digest(&self, git: &Path) -> [u8; 32] {
        let mut hasher = blake3::Hasher::new();
        for (path, state) in self.tree.inside(git).filter(|(path, _)| !path.ends_with("index")) {
            hasher.update(bytes(path)).update(&state.to_bytes());
        }
        hasher.update(&self.tree.state(git).map(|state| state.to_bytes()).unwrap_or_default()).finalize().into()
    }
}

fn repositories<'a>(changes: impl IntoIterator<Item = &'a Change>) -> BTreeSet<&'a Path> {
    changes.into_iter().filter_map(|change| repository(&change.path)).collect()
}
