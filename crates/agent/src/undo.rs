//! What the user does to a workspace after a task: undo it, or accept what was held back.

use prentice_core::journal::{Entry, Journal};
use prentice_core::text::some_of;
use prentice_snapshots::Snapshots;
use serde::Serialize;

use crate::workspace::{diff, names, open_snapshots};
use crate::{Agent, Result};

pub(crate) const UNDID: &str = "The user undid";

#[derive(Serialize)]
pub struct Undone {
    pub task: String,
    pub restored: Vec<String>,
    pub removed: Vec<String>,
    pub kept: Vec<Kept>,
}

#[derive(Serialize, PartialEq)]
pub struct Kept {
    pub path: String,
    pub why: String,
}

#[derive(Serialize)]
pub struct Held {
    pub path: String,
    pub diff: String,
}

impl Agent {
    pub(crate) fn snapshots(&self) -> Result<Snapshots> {
        let (snapshots, held) = open_snapshots(&self.places)?;
        if !held.is_empty() {
            let paths: Vec<_> = held.iter().map(|proposal| proposal.change.path.display().to_string()).collect();
            self.events.notice(format!(
                "A task that was killed had changed {}. That is held back; see `prentice accept`.",
                some_of(&paths, 8)
            ));
        }
        Ok(snapshots)
    }

    /// Undoes the newest task that changed files, or with `redo` reverses the newest undo.
    pub fn undo(&self, redo: bool) -> Result<Option<Undone>> {
        let Some(undone) = self.snapshots()?.undo(redo)? else { return Ok(None) };
        let mut kept: Vec<_> = undone.kept.into_iter().map(|(change, why)| Kept { path: change.name(), why }).collect();
        kept.dedup();
        let (removed, restored): (Vec<_>, Vec<_>) = undone.done.iter().partition(|change| change.verb() == "deleted");
        let (removed, mut restored) = (names(removed), names(restored));
        restored.retain(|name| !removed.contains(name));
        // The conversation would otherwise go on as if the changes were still there.
        if let Some(conversation) = self.store()?.find(&undone.conversation)? {
            let text = format!(
                "{} the file changes of the task “{}”.",
                if redo { "The user put back" } else { UNDID },
                undone.title
            );
            conversation.append(&Entry::Guidance { text })?;
        }
        Ok(Some(Undone { task: undone.title, restored, removed, kept }))
    }

    /// The changes to standing orders that wait for the user.
    pub fn held(&self) -> Result<Vec<Held>> {
        Ok(self
            .snapshots()?
            .held()?
            .iter()
            .map(|proposal| Held { path: proposal.change.path.display().to_string(), diff: diff(proposal) })
            .collect())
    }

    /// Applies or drops those of `shown` that are still exactly as they were shown.
    pub fn settle(&self, shown: &[Held], accepted: bool) -> Result<()> {
        let mut snapshots = self.snapshots()?;
        let same =
            snapshots.held()?.into_iter().filter(|proposal| shown.iter().any(|held| held.diff == diff(proposal)));
        Ok(snapshots.settle(&same.map(|proposal| proposal.change).collect::<Vec<_>>(), accepted)?)
    }
}
