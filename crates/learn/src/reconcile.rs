//! What a record that has passed the gate does to those that are there: confirm, supersede, or only propose.

use std::collections::HashSet;

use prentice_core::cues::has;
use prentice_store::search::words::terms;

use crate::check::{AT_LEISURE, Verdict};
use crate::gate::{Admitted, Effect, Grounds};
use crate::memory::Edit;
use crate::owner::{has_same_sense, substance};
use crate::record::{Origin, Proposal, Record, Source, Status};
use crate::{Memory, Result};

const MOST_SOURCES: usize = 12;

/// Two lemmas with the same gist differ only in articles, endings, case, and how they name the user.
fn gist(lemma: &str) -> (Vec<String>, String) {
    let is_filler = |term: &String| ["a", "an", "the", "user", "owner", "i", "my", "s"].contains(&term.as_str());
    let words: Vec<_> = terms(lemma).into_iter().map(|(term, _)| term).filter(|term| !is_filler(term)).collect();
    let signs = lemma
        .trim_end_matches(['.', '!'])
        .chars()
        .filter(|c| words.len() < 2 || (c.is_ascii_punctuation() && !",'\"`".contains(*c)));
    let signs = signs.flat_map(char::to_lowercase).collect();
    (words, signs)
}

/// The share of the words of `part` that are in `whole`.
fn share(part: &str, whole: &str) -> f32 {
    let part: HashSet<_> = substance(part);
    part.intersection(&substance(whole)).count() as f32 / part.len().max(1) as f32
}

fn is_same_subject(old: &Record, new: &Record) -> bool {
    !substance(&new.applies_to).is_empty() && substance(&new.applies_to) == substance(&old.applies_to)
}

fn is_similar(old: &Record, new: &Record) -> bool {
    share(&old.lemma, &new.lemma).min(share(&new.lemma, &old.lemma)) >= 0.5
}

/// Whether code alone can tell that `new` ends `old`. Where it cannot, both stay: one can have two allergies.
fn outdates(new: &Record, old: &Record, verdict: Option<&Verdict>) -> bool {
    let says_so = new.provenance.iter().any(|source| source.kind() == "user" && has(&source.text, "change"));
    let is_reversal = substance(&old.lemma) == substance(&new.lemma) && !has_same_sense(&old.lemma, &new.lemma);
    match (verdict, new.origin) {
        (Some(Verdict::Fails(_)), _) => is_similar(old, new),
        (Some(Verdict::Holds), _) => false,
        (_, Origin::Dictated) => is_reversal || is_same_subject(old, new),
        (_, Origin::Told) => is_reversal || (says_so && is_same_subject(old, new)),
        _ => false,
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

/// What the user said in `sources` that `old` does not rest on already.
fn newer_words<'a>(old: &'a Record, sources: &'a [Source]) -> impl Iterator<Item = &'a str> {
    let is_new =
        |source: &&Source| source.kind() == "user" && !old.provenance.iter().any(|other| other.is_same(source));
    sources.iter().filter(is_new).map(|source| source.text.as_str())
}

/// A record of the user's gives way only to newer words of theirs that say something new.
fn may_replace(old: &Record, new: &Record) -> bool {
    let changed = &substance(&new.words()) - &substance(&old.words());
    let says_so = |words: &str| match changed.is_empty() {
        true => (new.category.is_order() || !has_same_sense(&old.lemma, words)) && share(&old.lemma, words) > 0.0,
        false => !substance(words).is_disjoint(&changed),
    };
    !is_users(old)
        || new.origin == Origin::Written
        || (new.origin != Origin::Observed && newer_words(old, &new.provenance).any(says_so))
}

/// `new` under the id, and with the evidence, of `old`.
pub(crate) fn revised(old: &Record, new: Record) -> Record {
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
    if all.len() > MOST_SOURCES {
        all.drain(1..=all.len() - MOST_SOURCES);
    }
    all
}

impl Memory {
    pub(crate) async fn reconcile(&self, new: Record, grounds: Grounds) -> Result<Admitted> {
        let query = self.query(&new.words()).among(std::slice::from_ref(&new.workspace));
        let near: Vec<_> = self.find(&query, 8, |_, _| true)?.into_iter().map(|(record, _)| record).collect();
        let is_covering = |old: &&Record| {
            (old.everywhere || !new.everywhere) && (old.category.is_order() || !new.category.is_order())
        };
        if let Some(old) = near.iter().filter(is_covering).find(|old| gist(&old.lemma) == gist(&new.lemma)) {
            return self.confirm(old.clone(), new, grounds);
        }
        // The curator's wording takes the place of the sentence that was kept at once, if it leaves little out.
        let is_reworded = |old: &&Record| {
            let is_same_message =
                newer_words(old, &new.provenance).next().is_none() && share(&old.lemma, &new.words()) > 0.7;
            (old.origin, new.origin) == (Origin::Dictated, Origin::Told)
                && is_same_message
                && (new.category.is_order() || !old.category.is_order())
        };
        if let Some(old) = near.iter().find(is_reworded) {
            let checked = if new.is_proven || old.check.is_none() { &new } else { old };
            let (check, is_proven) = (checked.check.clone().filter(|_| !new.category.is_order()), checked.is_proven);
            let merged =
                Record { check, is_proven, everywhere: !is_proven && (old.everywhere || new.everywhere), ..new };
            return self.enact(Effect::Revised, vec![Edit::put("reworded", revised(old, merged))], grounds);
        }
        let rivals = near.into_iter().filter(|old| is_same_subject(old, &new) || is_similar(old, &new)).collect();
        let rivals = self.recheck(rivals, AT_LEISURE).await?;
        let outdated =
            rivals.iter().filter(|(old, verdict)| outdates(&new, old, verdict.as_ref()) && may_replace(old, &new));
        if let [(old, _)] = Vec::from_iter(outdated)[..] {
            return self.supersede(old.clone(), new, grounds);
        }
        let admitted = self.enact(Effect::Created, vec![Edit::put("created", new)], grounds)?;
        Ok(Admitted { rivals: rivals.into_iter().map(|(record, _)| record).collect(), ..admitted })
    }

    /// Adds the evidence, and a check if it is the better one. A check could switch a record of the user's off.
    fn confirm(&self, old: Record, new: Record, grounds: Grounds) -> Result<Admitted> {
        let mut merged = Record { provenance: joined(&old, &new), ..old.clone() };
        let is_better = old.check.is_none() || old.status == Status::Stale || (new.is_proven && !old.is_proven);
        let may_check = !is_users(&old)
            || new.origin == Origin::Written
            || (old.origin == Origin::Dictated && old.category == new.category && new.is_proven);
        if new.check.is_some() && new.status != Status::Stale && is_better && may_check && new.scope() == old.scope() {
            merged = Record {
                check: new.check,
                workspace: new.workspace,
                is_proven: new.is_proven,
                needs_review: false,
                ..merged
            };
            merged.status = merged.sound_status();
        }
        if new.origin == Origin::Written || (old.origin == Origin::Observed && new.origin == Origin::Dictated) {
            merged = Record {
                origin: new.origin,
                applies_to: if new.applies_to.is_empty() && is_users(&old) {
                    merged.applies_to
                } else {
                    new.applies_to
                },
                ..merged
            };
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

    pub(crate) fn replace(&self, old: Record, new: Record, grounds: Grounds) -> Result<Admitted> {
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
        let is_against = |words: &str| ["forget", "change", "correction", "negation"].iter().any(|cue| has(words, cue));
        let is_asked = newer_words(&old, &sources).any(|words| is_against(words) && share(&old.lemma, words) >= 0.3);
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

    pub(crate) fn supersede(&self, old: Record, new: Record, grounds: Grounds) -> Result<Admitted> {
        let old = Record {
            status: Status::Superseded,
            superseded_by: Some(new.id.clone()),
            needs_review: false,
            proposal: None,
            ..old
        };
        self.enact(Effect::Created, vec![Edit::put("created", new), Edit::put("superseded", old)], grounds)
    }
}
