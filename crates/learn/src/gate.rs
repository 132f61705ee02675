//! The one way in to memory, for the curator, the user and an import alike.

use std::collections::HashSet;

use jiff::Timestamp;
use prentice_core::cues::has;
use prentice_store::search::words::{Weight, terms};

use crate::check::{AT_LEISURE, Verdict};
use crate::evidence::substance;
use crate::hygiene::invisible;
use crate::memory::Edit;
use crate::record::{Category, Origin, Proposal, Record, Source, Status};
use crate::{Memory, Result, refuse};

pub(crate) const HAS_SECRET: &str = "it holds a password or key. Say where the secret is kept, never its value";
const LONGEST_LEMMA: usize = 1000;
const LONGEST_SCOPE: usize = 300;
const LONGEST_CHECK: usize = 4000;
const MOST_SOURCES: usize = 12;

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

/// The words of a lemma that decide whether another says the same.
fn gist(lemma: &str) -> Vec<String> {
    let (substance, turning) = (
        substance(lemma),
        ["not", "no", "never", "t", "avoid", "befor", "after", "onli", "abov", "below", "on", "off", "up", "down"],
    );
    let is_kept = |(term, weight): &(String, Weight)| {
        substance.contains(term) || turning.contains(&term.as_str()) || *weight == Weight::Minor
    };
    let gist: Vec<_> = terms(lemma).into_iter().filter(is_kept).map(|(term, _)| term).collect();
    if gist.len() < 2 { vec![lemma.trim_end_matches('.').to_lowercase()] } else { gist }
}

/// The share of `part` that is in `whole`.
fn share(part: &HashSet<String>, whole: &HashSet<String>) -> f32 {
    part.intersection(whole).count() as f32 / part.len().max(1) as f32
}

fn is_same_subject(old: &Record, new: &Record) -> bool {
    !new.applies_to.is_empty() && substance(&new.applies_to) == substance(&old.applies_to)
}

fn is_rival(old: &Record, new: &Record) -> bool {
    let (was, is) = (substance(&old.lemma), substance(&new.lemma));
    old.category.is_order() == new.category.is_order()
        && (is_same_subject(old, new) || share(&was, &is).min(share(&is, &was)) >= 0.5)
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
            } else if self.secrets.are_in(text) {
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
        let mut is_proven = false;
        if let Some(check) = &check {
            match self.judge(workspace.as_ref(), check, AT_LEISURE).await {
                Verdict::Holds => {}
                Verdict::Fails(why) => {
                    return refuse(format!("its check fails now ({why}), so the lemma or the check is wrong"));
                }
                Verdict::Unconfirmed(why) => {
                    return refuse(format!(
                        "its check cannot pass ({why}). A check runs read-only, without the network"
                    ));
                }
            }
            let weakness = match draft.category == Category::Fact && !everywhere {
                true => self.weakness(workspace.as_ref(), check).await,
                false => Some("only a fact about one workspace can be verified".into()),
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
        Ok(Record { status: record.sound_status(), ..record })
    }

    pub(crate) async fn create(&self, draft: Draft, mut grounds: Grounds) -> Result<Admitted> {
        let new = self.examine(draft, &mut grounds).await?;
        let query =
            self.query(&format!("{} {}", new.lemma, new.applies_to)).among(std::slice::from_ref(&new.workspace));
        let near: Vec<_> = self.find(&query, 8, |_, _| true)?.into_iter().map(|(record, _)| record).collect();
        let gist_of_new = gist(&new.lemma);
        let is_covering = |old: &&Record| {
            (old.everywhere || !new.everywhere) && (old.category.is_order() || !new.category.is_order())
        };
        if let Some(old) = near.iter().filter(is_covering).find(|old| gist(&old.lemma) == gist_of_new) {
            return self.confirm(old.clone(), new, grounds);
        }
        // The curator's wording takes the place of the sentence that was kept at once, if it leaves little out.
        let is_reworded = |old: &&Record| {
            let is_same_message =
                new.provenance.iter().any(|source| old.provenance.iter().any(|other| other.is_same(source)));
            let covered = share(&substance(&old.lemma), &substance(&format!("{} {}", new.lemma, new.applies_to)));
            old.origin == Origin::Dictated && new.origin == Origin::Told && is_same_message && covered > 0.7
        };
        if let Some(old) = near.iter().find(is_reworded) {
            let checked = if new.check.is_some() { &new } else { old };
            let (check, is_proven, everywhere) = (
                checked.check.clone(),
                checked.is_proven,
                checked.everywhere || (new.everywhere && !checked.is_proven),
            );
            let merged = Record { check, is_proven, everywhere: everywhere || (old.everywhere && !is_proven), ..new };
            return self.enact(Effect::Revised, vec![Edit::put("reworded", revised(old, merged))], grounds);
        }
        let rivals: Vec<_> = near.into_iter().filter(|old| is_rival(old, &new)).collect();
        let rivals: Vec<_> = self.recheck(rivals, AT_LEISURE).await?;
        let is_news = new.origin != Origin::Observed
            && new.provenance.iter().any(|source| source.kind() == "user" && has(&source.text, "change"));
        let is_outdated = |(old, verdict): &&(Record, Option<Verdict>)| match verdict {
            Some(Verdict::Fails(_)) => share(&substance(&old.lemma), &substance(&new.lemma)) >= 0.5,
            Some(Verdict::Holds) => false,
            _ => (is_news && rivals.len() == 1) || (new.origin == Origin::Dictated && is_same_subject(old, &new)),
        };
        if let Some((old, _)) = rivals.iter().filter(is_outdated).find(|(old, _)| may_replace(old, &new)) {
            return self.supersede(old.clone(), new, grounds);
        }
        let admitted = self.enact(Effect::Created, vec![Edit::put("created", new)], grounds)?;
        Ok(Admitted { rivals: rivals.into_iter().map(|(record, _)| record).collect(), ..admitted })
    }

    /// Adds the evidence, and a check if it is the better one.
    fn confirm(&self, old: Record, new: Record, grounds: Grounds) -> Result<Admitted> {
        let mut merged = Record { provenance: joined(&old, &new), ..old.clone() };
        let is_better = old.check.is_none() || old.status == Status::Stale || (new.is_proven && !old.is_proven);
        if new.check.is_some()
            && is_better
            && new.scope() == old.scope()
            && (old.origin != Origin::Written || new.origin == Origin::Written)
        {
            merged = Record {
                check: new.check,
                workspace: new.workspace,
                is_proven: new.is_proven,
                needs_review: false,
                ..merged
            };
            merged.status = merged.sound_status();
        }
        if new.origin == Origin::Written || (old.origin == Origin::Observed && new.origin != Origin::Imported) {
            merged = Record { origin: new.origin, ..merged };
        }
        if merged == old {
            return Ok(Admitted {
                effect: Effect::Confirmed,
                record: old,
                superseded: None,
                remarks: grounds.remarks,
                rivals: Vec::new(),
            });
        }
        self.enact(Effect::Confirmed, vec![Edit::put("confirmed", merged)], grounds)
    }

    /// The curator's change to a record.
    pub(crate) async fn update(&self, old: Record, draft: Draft, mut grounds: Grounds) -> Result<Admitted> {
        let new = self.examine(draft, &mut grounds).await?;
        if !may_replace(&old, &new) {
            self.propose(old, Proposal::Replace(new.into()), grounds)
        } else if new.lemma == old.lemma {
            // The same words have the same author.
            let origin = if new.applies_to == old.applies_to { old.origin } else { new.origin };
            self.enact(Effect::Revised, vec![Edit::put("revised", revised(&old, Record { origin, ..new }))], grounds)
        } else {
            self.supersede(old, new, grounds)
        }
    }

    /// The curator's removal of a record, which the log can bring back.
    pub(crate) fn delete(&self, old: Record, sources: Vec<Source>) -> Result<Admitted> {
        let is_fresh =
            |source: &&Source| source.kind() == "user" && !old.provenance.iter().any(|other| other.is_same(source));
        let is_asked = sources
            .iter()
            .filter(is_fresh)
            .any(|source| share(&substance(&old.lemma), &substance(&source.text)) >= 0.3);
        let grounds = Grounds { sources, origin: Origin::Observed, remarks: Vec::new() };
        if is_users(&old) && (!is_asked || old.origin == Origin::Written) {
            return self.propose(old, Proposal::Delete, grounds);
        }
        self.enact(Effect::Deleted, vec![Edit::remove("deleted", old)], grounds)
    }

    fn propose(&self, old: Record, proposal: Proposal, grounds: Grounds) -> Result<Admitted> {
        self.enact(
            Effect::Proposed,
            vec![Edit::put("proposed", Record { proposal: Some(proposal), needs_review: false, ..old })],
            grounds,
        )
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

    fn supersede(&self, old: Record, new: Record, grounds: Grounds) -> Result<Admitted> {
        let old = Record {
            status: Status::Superseded,
            superseded_by: Some(new.id.clone()),
            needs_review: false,
            proposal: None,
            ..old
        };
        self.enact(Effect::Created, vec![Edit::put("created", new), Edit::put("superseded", old)], grounds)
    }

    fn enact(&self, effect: Effect, edits: Vec<Edit>, grounds: Grounds) -> Result<Admitted> {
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

/// Whether nothing but the user's word may change it. What they said of a workspace yields to what is seen there.
fn is_users(record: &Record) -> bool {
    match record.origin {
        Origin::Written | Origin::Imported => true,
        Origin::Dictated => record.status != Status::Stale,
        Origin::Told => record.category.is_order() || record.everywhere,
        Origin::Observed => false,
    }
}

/// A record of the user's gives way only to newer words of theirs that say something new.
fn may_replace(old: &Record, new: &Record) -> bool {
    let changed = &substance(&format!("{} {}", new.lemma, new.applies_to))
        - &substance(&format!("{} {}", old.lemma, old.applies_to));
    let says_so = |source: &Source| {
        let is_fresh = source.kind() == "user" && !old.provenance.iter().any(|other| other.is_same(source));
        let said = substance(&source.text);
        is_fresh
            && if changed.is_empty() {
                new.category.is_order() && !said.is_disjoint(&substance(&old.lemma))
            } else {
                !said.is_disjoint(&changed)
            }
    };
    !is_users(old)
        || new.origin == Origin::Written
        || (new.origin != Origin::Observed && new.provenance.iter().any(says_so))
}

/// `new` under the id, and with the evidence, of `old`.
fn revised(old: &Record, new: Record) -> Record {
    let record =
        Record { id: old.id.clone(), version: old.version, created: old.created, provenance: joined(old, &new), ..new };
    Record { status: record.sound_status(), ..record }
}

/// The first evidence stays, and then the newest.
fn joined(old: &Record, new: &Record) -> Vec<Source> {
    let is_known =
        |source: &&Source| old.provenance.iter().any(|other| other.is_same(source) && other.text == source.text);
    let mut all: Vec<_> =
        old.provenance.iter().chain(new.provenance.iter().filter(|source| !is_known(source))).cloned().collect();
    all.drain(all.len().min(1)..all.len().saturating_sub(MOST_SOURCES - 1).max(all.len().min(1)));
    all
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
