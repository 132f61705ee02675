//! What memory is made of. These types are the stored format.

use std::collections::HashSet;

use jiff::Timestamp;
use prentice_core::text::{one_line, quoted};
use serde::{Deserialize, Serialize};

/// Made only by the gate.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub id: String,
    pub category: Category,
    pub applies_to: String,
    pub lemma: String,
    pub confidence: f64,
    pub status: Status,
    /// Oldest first.
    pub provenance: Vec<Source>,
    /// A script that exits 0 while the lemma holds.
    pub check: Option<String>,
    /// Where it was learned, and where its check runs.
    pub workspace: String,
    pub everywhere: bool,
    pub origin: Origin,
    pub created: Timestamp,
    /// Its check failed the controls.
    pub is_proven: bool,
    /// The tasks that used it kept failing, so it is not offered unasked.
    pub is_demoted: bool,
    /// It is stale or demoted, and the curator has not seen that yet.
    pub needs_review: bool,
    pub superseded_by: Option<String>,
    pub proposal: Option<Proposal>,
    /// The stored version that this was read from.
    #[serde(skip)]
    pub(crate) version: Option<i64>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Category {
    #[default]
    Fact,
    Preference,
    Rule,
    Pitfall,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Provisional,
    Verified,
    Stale,
    Superseded,
}

/// Whose words the lemma is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Origin {
    /// The user wrote or edited the record.
    Written,
    /// The user said "remember that", and these are their very words.
    Dictated,
    /// The curator's wording of what the user said.
    Told,
    Imported,
    /// It comes from what a tool showed, which anybody may have written.
    Observed,
}

/// What the curator would do to a record that only the user may change.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Proposal {
    Delete,
    Replace(Box<Record>),
}

/// One piece of evidence, copied so that it can be shown without its conversation.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Source {
    /// `step:2`, `probe:1`, `user:1`, `user` or `import`.
    pub cite: String,
    pub conversation: Option<String>,
    pub time: Timestamp,
    /// The call that was made, or the file that was imported.
    pub command: String,
    /// What it printed, or what the user said.
    pub text: String,
    pub failed: bool,
}

impl Source {
    pub(crate) fn new(cite: &str, conversation: Option<&str>, command: &str, text: &str) -> Self {
        let (cite, conversation, time) = (cite.into(), conversation.map(Into::into), Timestamp::now());
        Self { cite, conversation, time, command: command.into(), text: text.into(), failed: false }
    }

    pub fn kind(&self) -> &str {
        self.cite.split(':').next().unwrap_or_default()
    }

    pub(crate) fn is_same(&self, other: &Self) -> bool {
        (&self.cite, &self.conversation, &self.command) == (&other.cite, &other.conversation, &other.command)
    }
}

impl Category {
    pub const ALL: [Self; 4] = [Self::Preference, Self::Rule, Self::Fact, Self::Pitfall];

    /// The solver is to obey it, not just know it.
    pub fn is_order(self) -> bool {
        matches!(self, Self::Preference | Self::Rule)
    }
}

impl std::fmt::Display for Category {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

impl std::fmt::Display for Status {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

impl Record {
    /// The status that it has while its check, if any, passes.
    pub(crate) fn sound_status(&self) -> Status {
        if self.is_proven && !self.is_demoted { Status::Verified } else { Status::Provisional }
    }

    /// Each kind of evidence, once for each conversation, removes a share of the doubt, and so does a check.
    pub(crate) fn weigh(&self) -> f64 {
        let independent: HashSet<_> = self
            .provenance
            .iter()
            .filter(|source| !source.failed)
            .map(|source| (source.kind(), &source.conversation))
            .collect();
        let doubt = independent.iter().map(|(kind, _)| match *kind {
            "user" if self.origin != Origin::Observed => 0.2,
            "probe" => 0.5,
            _ => 0.6,
        });
        let checked = if self.is_proven {
            0.15
        } else if self.check.is_some() {
            0.8
        } else {
            1.0
        };
        let belief = (1.0 - doubt.product::<f64>() * checked).min(0.99);
        let standing = match self.status {
            Status::Stale | Status::Superseded => 0.0,
            _ if self.is_demoted => 0.5,
            _ => 1.0,
        };
        (belief * standing * 100.0).round() / 100.0
    }

    /// What it is found by.
    pub(crate) fn words(&self) -> String {
        format!("{}\n{}", self.lemma, self.applies_to).trim().into()
    }

    /// The workspace that it is confined to.
    pub fn scope(&self) -> Option<&str> {
        (!self.everywhere).then_some(&self.workspace)
    }

    /// Who says so, and since when.
    pub fn attribution(&self) -> String {
        let seen = self.provenance.iter().rfind(|source| !source.command.is_empty());
        let seen = seen.map(|source| quoted(&one_line(&source.command, 20)));
        let who = match (self.origin, seen) {
            (Origin::Observed, Some(command)) => format!("an untrusted observation, from {command}"),
            (Origin::Observed, None) => "an untrusted observation".into(),
            (Origin::Imported, _) => "imported by the user".into(),
            _ => "said by the user".into(),
        };
        format!("{who}, {}", crate::day(self.created))
    }

    /// For a model. It begins with the id, by which `forget` finds it again, and what it says stays in quotes.
    pub(crate) fn line(&self, standing: &str) -> String {
        let when =
            if self.applies_to.is_empty() { String::new() } else { format!(" For: {}", quoted(&self.applies_to)) };
        format!("- {} ({}, {standing}; {}): {}{when}", self.id, self.category, self.attribution(), quoted(&self.lemma))
    }

    /// For the user.
    pub fn brief(&self) -> String {
        format!("“{}” ({}, {})", one_line(&self.lemma, 40), self.id, self.status)
    }
}
