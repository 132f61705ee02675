//! Reading a source of skills: a folder, an archive, a git repository or a hub.

use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, Stdio};

use prentice_learn::skills::bundle::{MANIFEST, is_noise};

use super::archive::Haul;
use super::hub;
use crate::{Agent, Error, Result};

const FORGES: [&str; 4] = ["github.com", "gitlab.com", "codeberg.org", "bitbucket.org"];

/// Only what is in a skill's folder, and nothing through a link, which could lead to any file of this machine.
fn walk(root: &Path, folder: &Path, is_in_skill: bool, haul: &mut Haul) -> io::Result<()> {
    let entries = root.join(folder).read_dir()?.collect::<io::Result<Vec<_>>>()?;
    let is_in_skill = is_in_skill || entries.iter().any(|entry| entry.file_name().eq_ignore_ascii_case(MANIFEST));
    for entry in entries.into_iter().filter(|entry| !is_noise(&entry.file_name().to_string_lossy())) {
        let (path, found) = (folder.join(entry.file_name()), entry.metadata()?);
        if found.is_dir() {
            walk(root, &path, is_in_skill, haul)?;
        } else if found.is_file() && is_in_skill {
            haul.add(&path.to_string_lossy(), found.permissions().mode(), std::fs::File::open(entry.path())?)?;
        }
    }
    Ok(())
}

/// The repository, and the branch and folder of an address such as `…/tree/main/skills/pdf`.
fn repository(source: &str) -> Option<(&str, Option<(&str, &str)>)> {
    let (repository, place) = source.split_once("/tree/").map_or((source, None), |(repository, rest)| {
        (repository.trim_end_matches("/-"), Some(rest.split_once('/').unwrap_or((rest, ""))))
    });
    let is_on_forge = FORGES.iter().any(|forge| {
        repository
            .strip_prefix(&format!("https://{forge}/"))
            .is_some_and(|path| path.trim_end_matches('/').matches('/').count() == 1)
    });
    let is_git = ["git@", "git://", "ssh://", "file://"].iter().any(|start| source.starts_with(start))
        || repository.trim_end_matches('/').ends_with(".git");
    (is_git || is_on_forge).then_some((repository, place))
}

fn clone(repository: &str, place: Option<(&str, &str)>, haul: &mut Haul) -> io::Result<()> {
    let folder = tempfile::tempdir()?;
    let mut git = Command::new("git");
    git.args(["clone", "--quiet", "--depth=1", "--config=core.symlinks=false"])
        .args(place.map(|(branch, _)| format!("--branch={branch}")));
    let cloned = git
        .arg("--")
        .arg(repository)
        .arg(folder.path())
        .stdin(Stdio::null())
        .output()
        .map_err(|error| io::Error::other(format!("git cannot be run: {error}")))?;
    if !cloned.status.success() {
        return Err(io::Error::other(prentice_core::text::one_line(&String::from_utf8_lossy(&cloned.stderr), 80)));
    }
    let inner = place.and_then(|(_, path)| prentice_learn::skills::bundle::inside(path)).unwrap_or_default();
    walk(folder.path(), inner.as_ref(), false, haul)
}

impl Agent {
    /// All of its files. A hub is asked for `only` these skills, if any are named.
    pub(super) async fn fetch(&self, source: &str, only: &[String]) -> Result<Haul> {
        let (mut haul, path) = (Haul::default(), Path::new(source));
        self.events.progress(&format!("Reading {source}"), 0, 0);
        let read = match repository(source) {
            _ if path.is_dir() && !path.join("HEAD").is_file() => walk(path, "".as_ref(), false, &mut haul),
            _ if path.file_name().is_some_and(|name| name.eq_ignore_ascii_case(MANIFEST)) && path.is_file() => {
                walk(&path.with_file_name(""), "".as_ref(), false, &mut haul)
            }
            _ if path.is_file() => std::fs::read(path).and_then(|bytes| haul.unpack("", &bytes)),
            Some((repository, place)) => clone(repository, place, &mut haul),
            None if source.starts_with("http://") || source.starts_with("https://") => {
                hub::fetch(source, only, &mut haul).await
            }
            None => Err(io::Error::other("there is no such folder or file, and it is no git or web address")),
        };
        read.map(|()| haul).map_err(|error| {
            Error::Failed(format!("Cannot read {source}: {}.", error.to_string().trim_end_matches('.')))
        })
    }
}
