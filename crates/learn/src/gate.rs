//! The one way in to memory, for the curator, the user and an import alike.

use jiff::Timestamp;

use crate::check::{AT_LEISURE, Verdict};
use crate::hygiene::{Censor, invisible};
use crate::memory::Edit;
use crate::reconcile::revised;
use crate::record::{Category, Origin, Proposal, Record, Source, Status};
use crate::{Memory, Result, refuse};

pub(crate) const HAS_SECRET: &str = "it holds a password or key. Say where the secret is kept, never its value";
const LONGEST_LEMMA: usize = 1000;
const LONGEST_SCOPE: usize = 300;
const LONGEST_CHECK: usize = 4000;

/// What somebody wants remembered.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Draft {
    pub category: Category,
    pub applies_to: String,
    pub lemma: String,
    pub check: Option<String>,
    /// Unset, only a preference holds everywhere.
    pub everywhere: Option<bool>,
    /// Unset, the present one.
    pub workspace: Option<String>,
}

/// The parts of a record that are to change. An empty check removes the check.
#[derive(Default, serde::Deserialize)]
pub struct Revision {
    pub category: Option<Category>,
    pub applies_to: Option<String>,
    pub lemma: Option<String>,
    pub check: Option<String>,
    pub everywhere: Option<bool>,
}

impl Revision {
    pub(crate) fn of(self, old: &Record) -> Draft {
        Draft {
            category: self.category.unwrap_or(old.category),
            applies_to: self.applies_to.unwrap_or_else(|| old.applies_to.clone()),
            lemma: self.lemma.unwrap_or_else(|| old.lemma.clone()),
            check: self.check.or_else(|| old.check.clone()),
            everywhere: self.everywhere.or(Some(old.everywhere)),
            workspace: Some(old.workspace.clone()),
        }
    }
}

/// What a draft rests on. Only code that has seen the evidence makes one.
pub(crate) struct Grounds {
    pub sources: Vec<Source>,
    pub origin: Origin,
    pub remarks: Vec<String>,
}

impl Grounds {
    pub fn of(source: Source, origin: Origin) -> Self {
        Self { sources: vec![source], origin, remarks: Vec::new() }
    }

    fn actor(&self) -> &'static str {
        match self.origin {
            _ if self.sources.iter().any(|source| source.kind() == "import") => "import",
            Origin::Written | Origin::Dictated => "user",
            _ => "curator",
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    Created,
    /// It was known, and the evidence was added.
    Confirmed,
    Revised,
    /// It waits for the user.
    Proposed,
    Deleted,
}

pub struct Admitted {
    pub effect: Effect,
    pub record: Record,
    pub superseded: Option<Record>,
    /// What the gate changed, and why the record is not verified.
    pub remarks: Vec<String>,
    /// Others that say nearly the same, and may now be wrong.
    pub rivals: Vec<Record>,
}

impl Memory {
    /// The user's own record.
    pub async fn add(&self, draft: Draft) -> Result<Admitted> {
        let source = Source::new("user", None, "", &draft.lemma);
        self.create(draft, Grounds::of(source, Origin::Written)).await
    }

    /// The user's own edit, which keeps the id and makes the record theirs.
    pub async fn edit(&self, id: &str, revision: Revision) -> Result<Admitted> {
        let old = self.in_use(id)?;
        let draft = revision.of(&old);
        let mut grounds = Grounds::of(Source::new("user", None, "", &draft.lemma), Origin::Written);
        let new = self.examine(draft, &mut grounds).await?;
        self.enact(Effect::Revised, vec![Edit::put("edited", revised(&old, new))], grounds)
    }

    pub(crate) fn in_use(&self, id: &str) -> Result<Record> {
        match self.get(id)? {
            Record { superseded_by: Some(newer), .. } => {
                refuse(format!("{id} is superseded by {newer}, and is only history"))
            }
            record => Ok(record),
        }
    }

    /// Applies the rules on a record's own text, and runs its check and the controls.
    async fn examine(&self, draft: Draft, grounds: &mut Grounds) -> Result<Record> {
        let check =
            draft.check.map(|check| check.replace("\r\n", "\n").trim().to_owned()).filter(|check| !check.is_empty());
        let fields = [
            ("lemma", &*draft.lemma, LONGEST_LEMMA),
            ("applies_to", &draft.applies_to, LONGEST_SCOPE),
            ("check", check.as_deref().unwrap_or_default(), LONGEST_CHECK),
        ];
        for (name, text, longest) in fields {
            if text.chars().count() > longest {
                return refuse(format!("its {name} is over {longest} characters. A record makes one claim; split it"));
            } else if let Some(unseen) = invisible(text) {
                return refuse(format!(
                    "its {name} holds the invisible character U+{:04X}. Write it in plain text",
                    u32::from(unseen)
                ));
            } else if Censor::new(&self.secrets).finds_any(text) {
                return refuse(HAS_SECRET);
            }
        }
        let [lemma, applies_to] =
            [draft.lemma, draft.applies_to].map(|text| Vec::from_iter(text.split_whitespace()).join(" "));
        if lemma.is_empty() {
            return refuse("its lemma is empty");
        }
        let workspace = draft.workspace.unwrap_or_else(|| self.workspace.display().to_string());
        let everywhere = draft.everywhere.unwrap_or(draft.category == Category::Preference);
        let (mut is_proven, mut is_stale) = (false, false);
        if let Some(check) = &check {
            let weakness = match self.judge(workspace.as_ref(), check, AT_LEISURE).await {
                Verdict::Holds if draft.category == Category::Fact && !everywhere => {
                    self.weakness(workspace.as_ref(), check).await
                }
                Verdict::Holds => Some("its check will run before each use, but a check verifies only a fact that is confined to one workspace".into()),
                // An import may come from another day or another machine, and must lose nothing.
                verdict if grounds.actor() == "import" => {
                    is_stale = matches!(verdict, Verdict::Fails(_));
                    Some("its check does not pass here".into())
                }
                Verdict::Fails(why) => {
                    return refuse(format!("its check fails now ({why}), so the lemma or the check is wrong"));
                }
                Verdict::Unconfirmed(why) => {
                    return refuse(format!(
                        "its check cannot pass ({why}). A check runs read-only, without the network"
                    ));
                }
            };
            is_proven = weakness.is_none();
            grounds.remarks.extend(weakness);
        }
        let record = Record {
            id: format!("m{:08x}", fastrand::u32(..)),
            category: draft.category,
            applies_to,
            lemma,
            confidence: 0.0,
            status: Status::Provisional,
            provenance: grounds.sources.clone(),
            check,
            workspace,
            everywhere,
            origin: grounds.origin,
            created: Timestamp::now(),
            is_proven,
            is_demoted: false,
            needs_review: false,
            superseded_by: None,
            proposal: None,
            version: None,
        };
        Ok(Record { status: if is_stale { Status::Stale } else { record.sound_status() }, ..record })
    }

    pub(crate) async fn create(&self, draft: Draft, mut grounds: Grounds) -> Result<Admitted> {
        let new = self.examine(draft, &mut grounds).await?;
        self.reconcile(new, grounds).await
    }

    /// The curator's change to a record.
    pub(crate) async fn update(&self, old: Record, draft: Draft, mut grounds: Grounds) -> Result<Admitted> {
        let new = self.examine(draft, &mut grounds).await?;
        self.replace(old, new, grounds)
    }

    /// The user's answer to a proposal.
    pub async fn settle(&self, id: &str, is_accepted: bool) -> Result<Admitted> {
        let mut old = self.in_use(id)?;
        let mut grounds = Grounds::of(Source::new("user", None, "", "Accepted the proposal."), Origin::Written);
        match old.proposal.take() {
            None => refuse(format!("nothing is proposed for {id}")),
            Some(_) if !is_accepted => self.enact(Effect::Confirmed, vec![Edit::put("declined", old)], grounds),
            Some(Proposal::Delete) => self.enact(Effect::Deleted, vec![Edit::remove("deleted", old)], grounds),
            Some(Proposal::Replace(proposed)) => {
                grounds.sources.splice(..0, proposed.provenance.clone());
                let new = self.examine(Revision::default().of(&proposed), &mut grounds).await?;
                self.supersede(old, new, grounds)
            }
        }
    }

    pub(crate) fn enact(&self, effect: Effect, edits: Vec<Edit>, grounds: Grounds) -> Result<Admitted> {
        let mut written = self.commit(grounds.actor(), edits)?;
        Ok(Admitted {
            effect,
            record: written.remove(0),
            superseded: written.pop(),
            remarks: grounds.remarks,
            rivals: Vec::new(),
        })
    }
}

impl Admitted {
    /// In a few words, for the user.
    pub fn tell(&self) -> String {
        let (record, id) = (&self.record, &self.record.id);
        match (self.effect, &self.superseded, &record.proposal) {
            (Effect::Proposed, _, proposal) => {
                let what = match proposal {
                    Some(Proposal::Replace(new)) => format!("changing {} to “{}”", record.brief(), new.lemma),
                    _ => format!("deleting {}", record.brief()),
                };
                format!("proposes {what}: `prentice memory accept {id}` or `decline {id}`")
            }
            (Effect::Deleted, ..) => format!("dropped {}", record.brief()),
            (Effect::Confirmed, ..) => format!("confirmed {}", record.brief()),
            (_, Some(old), _) => format!("{} in place of {}", record.brief(), old.id),
            _ => record.brief(),
        }
    }
}
