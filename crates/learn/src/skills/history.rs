//! A skill's versions: showing them, going back to one, and the user's answer to a proposal.

use jiff::Timestamp;
use prentice_store::Version;
use prentice_store::search::Kind;
use serde::Serialize;

use super::bundle::Bundle;
use super::catalog::parse;
use super::{Files, Skill, Skills};
use crate::{Result, refuse};

#[derive(Serialize)]
pub struct Change {
    pub name: String,
    /// Counted from 1 for each skill.
    pub version: usize,
    pub time: Timestamp,
    pub actor: String,
    pub action: String,
    /// From the version before. Only the log of one skill has it.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub diff: String,
}

fn files(version: Option<&Version>) -> Files {
    version.and_then(parse).map(|skill| skill.files).unwrap_or_default()
}

impl Skills<'_> {
    pub fn diff(&self, old: &Files, new: &Files) -> Result<String> {
        let differing = |of: &Files, other: &Files| {
            self.stored(&of.clone().into_iter().filter(|(path, file)| other.get(path) != Some(file)).collect())
        };
        let (old, new) = (differing(old, new)?, differing(new, old)?);
        let text = |bundle: &Bundle, path| {
            bundle
                .0
                .get(path)
                .map(|file| if file.is_text() { file.text() } else { format!("({} bytes)\n", file.bytes.len()) })
                .unwrap_or_default()
        };
        let paths: std::collections::BTreeSet<_> = old.0.keys().chain(new.0.keys()).collect();
        Ok(paths
            .into_iter()
            .map(|path| prentice_core::text::diff([path, path], &text(&old, path), &text(&new, path)))
            .collect())
    }

    /// Of one skill or of all, newest first.
    pub fn log(&self, name: Option<&str>, limit: u32) -> Result<Vec<Change>> {
        let shown = match name {
            Some(name) => self.history(name)?.into_iter().rev().take(limit as usize).collect(),
            None => self.0.store.record_log(Kind::Skills, limit)?,
        };
        let describe = |version: Version| {
            let mut earlier = self.0.store.record_history(&version.id)?;
            earlier.retain(|other| other.key < version.key);
            let diff =
                if name.is_some() { self.diff(&files(earlier.last()), &files(Some(&version)))? } else { String::new() };
            let Version { id, time, actor, action, .. } = version;
            Ok(Change {
                name: id.trim_start_matches("skill:").into(),
                version: earlier.len() + 1,
                time,
                actor,
                action,
                diff,
            })
        };
        shown.into_iter().map(describe).collect()
    }

    fn history(&self, name: &str) -> Result<Vec<Version>> {
        Some(self.versions(name)?)
            .filter(|versions| !versions.is_empty())
            .map_or_else(|| refuse(format!("no stored skill is or was called `{name}`")), Ok)
    }

    /// Goes back to a version, or else to the last one whose files differ. Before the first, there was no skill.
    pub fn revert(&self, name: &str, number: Option<usize>) -> Result<Option<Skill>> {
        let versions = self.history(name)?;
        let now = files(versions.last());
        let wanted = match number {
            Some(number) if !(1..=versions.len()).contains(&number) => {
                return refuse(format!("{name} has the versions 1 to {}", versions.len()));
            }
            Some(number) => versions.get(number - 1),
            None => versions.iter().rfind(|version| files(Some(version)) != now),
        };
        let skill = match wanted.and_then(parse) {
            None if wanted.is_none() && versions[0].actor == "user" => {
                return refuse(format!("{name} has no earlier version"));
            }
            None => return self.remove(name).map(|()| None),
            Some(skill) => Skill {
                proposal: None,
                folder: versions.iter().rev().find_map(parse).unwrap_or_default().folder,
                ..skill
            },
        };
        // A broken edit is in no version yet.
        let broken = self.on_disk(&skill.folder).unwrap_or_default();
        if broken.files() != now {
            self.commit("user", "broken", Skill { files: broken.files(), ..skill.clone() }, Some(&broken))?;
        }
        self.save("user", "reverted", &broken.files(), skill.clone(), Some(&self.stored(&skill.files)?)).map(Some)
    }

    /// Its versions stay, so that this too can be reverted.
    pub fn remove(&self, name: &str) -> Result<()> {
        let skill = self.stored_skill(name)?;
        self.save("user", "removed", &skill.files.clone(), skill, None).map(drop)
    }

    pub fn settle(&self, name: &str, is_accepted: bool) -> Result<Skill> {
        let mut skill = self.stored_skill(name)?;
        let Some(proposal) = skill.proposal.take() else { return refuse(format!("nothing is proposed for {name}")) };
        let (old, (action, skill)) =
            (skill.files.clone(), if is_accepted { ("accepted", *proposal) } else { ("declined", skill) });
        self.save("user", action, &old, skill.clone(), Some(&self.stored(&skill.files)?))
    }

    fn stored_skill(&self, name: &str) -> Result<Skill> {
        Some(self.get(name)?.0)
            .filter(|skill| skill.version.is_some())
            .map_or_else(|| refuse(format!("{name} is built in; a skill of yours with that name would hide it")), Ok)
    }
}
