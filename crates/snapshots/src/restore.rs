//! Putting paths into a recorded state.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, lchown, symlink};
use std::path::Path;

use crate::state::{Change, Kind, State};
use crate::{Error, Result, Snapshots, at, contents};

impl Snapshots {
    /// Takes each path from its `before` to its `after`, and gives the reason for each that it could not.
    pub(crate) fn apply(&self, changes: &[Change]) -> Vec<(Change, Error)> {
        let mut changes = changes.to_vec();
        self.move_opaque(&mut changes);
        changes.sort_by(|a, b| a.path.cmp(&b.path));
        let mut failed = std::collections::BTreeMap::new();
        let mut attempt = |change: &Change, work: &dyn Fn(&Path) -> Result<()>| {
            if let Err(error) = self.in_writable_parent(&change.path, work) {
                failed.entry(change.path.clone()).or_insert((change.clone(), error));
            }
        };
        // Files and links replace each other in one rename; a folder must make way first.
        let is_in_the_way = |change: &&Change| {
            change.before.is_some_and(|before| change.after.is_none_or(|after| after.is_folder() != before.is_folder()))
        };
        for change in changes.iter().rev().filter(is_in_the_way) {
            attempt(change, &|path| remove(path, change.before.map(|state| state.kind)).map_err(at(path)));
        }
        for (change, state) in changes.iter().filter_map(|change| Some((change, change.after?))) {
            attempt(change, &|path| self.make(path, state));
        }
        // A folder's own mode comes last, since it may forbid writing.
        for (change, state) in
            changes.iter().rev().filter_map(|change| Some((change, change.after.filter(State::is_folder)?)))
        {
            attempt(change, &|path| {
                if path.is_symlink() { Ok(()) } else { set_attributes(path, state).map_err(at(path)) }
            });
        }
        failed.into_values().collect()
    }

    /// What has no copy can still be moved back. Takes the pairs that it has moved out of `changes`.
    fn move_opaque(&self, changes: &mut Vec<Change>) {
        let only =
            |state: Option<State>, other: Option<State>| state.filter(|state| state.is_opaque() && other.is_none());
        let sources: Vec<_> = changes
            .iter()
            .filter_map(|change| Some((only(change.before, change.after)?, change.path.clone())))
            .collect();
        for (state, source) in sources {
            let Some(target) = changes
                .iter()
                .find(|change| only(change.after, change.before) == Some(state))
                .map(|change| change.path.clone())
            else {
                continue;
            };
            if self
                .in_writable_parent(&target, &|path| fs::rename(self.tree.root.join(&source), path).map_err(at(path)))
                .is_ok()
            {
                changes.retain(|change| change.path != source && change.path != target);
            }
        }
    }

    fn in_writable_parent(&self, relative: &Path, work: &dyn Fn(&Path) -> Result<()>) -> Result<()> {
        let (path, parent) = (self.tree.root.join(relative), relative.parent().unwrap_or(relative));
        let existing = parent.ancestors().find(|folder| self.tree.root.join(folder).symlink_metadata().is_ok());
        if !existing.is_some_and(|folder| self.tree.is_real_folder(folder)) {
            return Err(at(&path)(std::io::Error::other("a link now stands in its path")));
        }
        let parent = self.tree.root.join(parent);
        let mode =
            fs::create_dir_all(&parent).and_then(|()| parent.metadata()).map_err(at(&parent))?.permissions().mode();
        let opened =
            mode & 0o300 != 0o300 && fs::set_permissions(&parent, PermissionsExt::from_mode(mode | 0o700)).is_ok();
        let result = work(&path);
        if opened {
            fs::set_permissions(&parent, PermissionsExt::from_mode(mode)).map_err(at(&parent))?;
        }
        result
    }

    fn make(&self, path: &Path, state: State) -> Result<()> {
        let draft = match state.kind {
            Kind::Folder | Kind::Cache | Kind::Sealed if path.symlink_metadata().is_ok_and(|found| found.is_dir()) => {
                return set_attributes(path, State { mode: state.mode | 0o700, ..state }).map_err(at(path));
            }
            Kind::Folder => return fs::create_dir(path).map_err(at(path)),
            Kind::Cache => {
                Err(at(path)(std::io::Error::other("it was a cache, of which there is no copy; rebuild it")))
            }
            Kind::Unreadable | Kind::Sealed => Err(at(path)(std::io::Error::other("it could not be read beforehand"))),
            Kind::File => contents::draft(&self.db, &self.folder, &state.hash, path),
            Kind::Link => {
                let target = contents::small(&self.db, &state.hash)?.unwrap_or_default();
                contents::beside(path, |draft| symlink(OsStr::from_bytes(&target), draft)).map_err(at(path))
            }
        }?;
        set_attributes(&draft, state).and_then(|()| Ok(draft.persist(path)?)).map_err(at(path))
    }
}

fn remove(path: &Path, kind: Option<Kind>) -> std::io::Result<()> {
    match kind {
        Some(Kind::Folder) if path.read_dir()?.next().is_some() => {
            Err(std::io::Error::other("it has other things in it now"))
        }
        Some(Kind::Folder) => fs::remove_dir(path),
        Some(Kind::Cache | Kind::Sealed | Kind::Unreadable) => {
            Err(std::io::Error::other("no copy of it is kept, so delete it by hand if unwanted"))
        }
        _ => fs::remove_file(path),
    }
}

fn set_attributes(path: &Path, state: State) -> std::io::Result<()> {
    // Only root can give a file away; for others it stays theirs.
    let _ = lchown(path, Some(state.owner.0), Some(state.owner.1));
    if state.kind == Kind::Link { Ok(()) } else { fs::set_permissions(path, PermissionsExt::from_mode(state.mode)) }
}
