//! Skills: Agent Skills folders, with what is known of each.
//!
//! The folder is the truth, and the user may edit it at any time. The store keeps every version that it
//! has had, which is how an edit is noticed, and how any change can be shown and taken back.

pub mod bundle;
mod catalog;
mod format;
pub(crate) mod gate;
pub mod history;
pub mod install;
mod launch;
pub(crate) mod offer;
mod replay;
pub mod scan;
pub(crate) mod score;
mod trial;

use std::collections::BTreeMap;
use std::path::PathBuf;

pub use catalog::Skills;
use jiff::Timestamp;
pub use launch::argv;
pub use score::Standing;
use serde::{Deserialize, Serialize};

use crate::record::Source;

/// Each file by its path in the folder: its content's hash, and whether it can be run.
pub type Files = BTreeMap<String, (String, bool)>;

/// This type is the stored format.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Skill {
    pub name: String,
    pub description: String,
    pub category: String,
    /// Empty for one that is built in.
    pub folder: PathBuf,
    /// Set if it is a workspace's own.
    pub workspace: Option<String>,
    pub files: Files,
    /// The file that running it runs.
    pub script: Option<String>,
    /// The lines of its text that speak of errors.
    pub(crate) troubles: String,
    /// How the duplicates that were merged into it were described.
    pub(crate) aliases: Vec<String>,
    pub proof: Proof,
    pub(crate) is_demoted: bool,
    /// The call that repeats the task that it was learned from.
    pub example: Example,
    /// The tokens of that task.
    pub cost: u64,
    pub upstream: Option<Upstream>,
    pub provenance: Vec<Source>,
    /// What the curator would make of a skill that only the user may change.
    pub proposal: Option<Box<Skill>>,
    /// The stored version that this was read from, and when that was written.
    #[serde(skip)]
    pub(crate) version: Option<(i64, Timestamp)>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Proof {
    /// The user wrote, edited or installed it, and needs none.
    #[default]
    Users,
    /// It is only a procedure, or its script may be printing a remembered answer.
    None,
    /// Its script needs no input or could not be replayed, so only real use can tell.
    AwaitsUse,
    Verified,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Example {
    pub args: Vec<String>,
    pub outputs: Vec<String>,
    pub check: Option<String>,
}

/// Where an installed skill came from, and what it was there.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Upstream {
    pub source: String,
    /// All of the source's skills were wanted, so its new ones are too.
    pub is_whole: bool,
    pub(crate) files: Files,
}

impl Skill {
    pub fn status(&self) -> &'static str {
        match self.proof {
            _ if self.is_demoted => "demoted",
            Proof::Users => "installed",
            Proof::None | Proof::AwaitsUse => "provisional",
            Proof::Verified => "verified",
        }
    }

    pub(crate) fn id(&self) -> String {
        id(&self.name, self.workspace.as_deref())
    }

    /// What it is for.
    pub(crate) fn purpose(&self) -> String {
        format!("{}: {} {}", self.name.replace('-', " "), self.description, self.aliases.join(" ")).trim().into()
    }

    /// For the user.
    pub fn brief(&self) -> String {
        format!("the skill {} ({})", self.name, self.status())
    }
}

fn id(name: &str, workspace: Option<&str>) -> String {
    format!("skill:{name}{}", workspace.map(|folder| format!("@{folder}")).unwrap_or_default())
}
