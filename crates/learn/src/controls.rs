//! Whether a check tests anything: it must fail in an empty folder, on the same files emptied, and on them with other content.

use std::collections::VecDeque;
use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Component, Path, PathBuf};

use crate::Memory;
use crate::check::{AT_LEISURE, Verdict};

const MOST_ENTRIES: usize = 200_000;
/// What each file holds in each control, if there are files, and where that is in words.
pub(crate) const CONTROLS: [(Option<&str>, &str); 3] = [
    (None, "in an empty folder"),
    (Some(""), "on the same files emptied"),
    (Some("?\n"), "on the same files with other content"),
];

impl Memory {
    /// Why a check that passes in `workspace` proves nothing, if so.
    pub(crate) async fn weakness(&self, workspace: &Path, check: &str) -> Option<String> {
        self.run_controls(workspace, check)
            .await
            .unwrap_or_else(|error| Some(format!("its controls could not be set up: {error}")))
    }

    async fn run_controls(&self, workspace: &Path, check: &str) -> io::Result<Option<String>> {
        let scratch = self.prober.scratch()?;
        // Nothing but the files may differ, so the control takes the workspace's name, and its place in the check.
        let control = scratch.path().join(workspace.file_name().unwrap_or("root".as_ref()));
        let moved = check.replace(&*workspace.to_string_lossy(), &control.to_string_lossy());
        fs::create_dir(&control)?;
        for (content, place) in CONTROLS {
            content.map(|content| hollow_copy(workspace, &control, check, content)).transpose()?;
            match self.judge(&control, &moved, AT_LEISURE).await {
                Verdict::Fails(_) => {}
                Verdict::Holds => {
                    return Ok(Some(format!("its check also passes {place}, so it does not test what the files say")));
                }
                Verdict::Unconfirmed(why) => return Ok(Some(format!("its check could not be tried {place} ({why})"))),
            }
        }
        Ok(None)
    }
}

/// Every name, each file with `content`. Caches are entered only if the check mentions them.
pub(crate) fn hollow_copy(from: &Path, to: &Path, check: &str, content: &str) -> io::Result<()> {
    let (mut folders, mut count) = (VecDeque::from([PathBuf::new()]), 0);
    while let Some(folder) = folders.pop_front() {
        for entry in fs::read_dir(from.join(&folder)).into_iter().flatten().flatten() {
            let (path, name) = (folder.join(entry.file_name()), entry.file_name().to_string_lossy().into_owned());
            let (kind, copy) = (entry.file_type()?, to.join(&path));
            count += 1;
            if count > MOST_ENTRIES {
                return Err(io::Error::other(format!("the workspace has over {MOST_ENTRIES} files")));
            }
            if entry.path().is_dir() {
                fs::create_dir_all(&copy)?;
                let is_cache =
                    ["node_modules", ".venv"].contains(&&*name) || entry.path().join("CACHEDIR.TAG").exists();
                let is_looping =
                    || path.components().filter(|part| *part == Component::Normal(name.as_ref())).count() > 1;
                let is_entered = if kind.is_symlink() {
                    check.contains(&name) && !is_looping()
                } else {
                    !is_cache || check.contains(&name)
                };
                // The control may itself be inside the workspace.
                if is_entered && !to.starts_with(entry.path()) {
                    folders.push_back(path);
                }
            } else if kind.is_symlink() {
                let hollow = copy.with_added_extension("target");
                fs::write(&hollow, content)?;
                let _ = std::os::unix::fs::symlink(hollow, copy);
            } else {
                let mode = entry.metadata()?.permissions().mode() | 0o600;
                fs::File::options()
                    .write(true)
                    .create(true)
                    .truncate(true)
                    .mode(mode)
                    .open(copy)?
                    .write_all(content.as_bytes())?;
            }
        }
    }
    Ok(())
}
