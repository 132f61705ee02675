//! How each skill's uses went, and what follows from that.

use jiff::Timestamp;
use prentice_core::history::{Item, Step};
use prentice_store::{Conversation, Use};
use serde::Serialize;
use serde_json::Value;

use super::bundle::Bundle;
use super::{Proof, Skill, Skills, argv};
use crate::Result;
use crate::trigger::FAILURES;

/// How many good uses in a row verify a script that could not be replayed.
const CONFIRMATIONS: usize = 3;
const ARCHIVED_AFTER_DAYS: i64 = 90;

/// A skill as it is listed.
#[derive(Serialize)]
pub struct Standing {
    pub name: String,
    pub description: String,
    pub status: &'static str,
    pub category: String,
    pub has_script: bool,
    pub has_proposal: bool,
    /// Long unused. It is left out of the tree, and still found and offered.
    pub is_archived: bool,
    pub uses: usize,
    pub successes: usize,
    /// Over all uses: the tokens of the task that it was learned from, less those of each task that used it.
    pub tokens_saved: i64,
}

/// A use that failed can only have cost more. `None` for a skill that was not learned.
fn saved(skill: &Skill, one: &Use) -> Option<i64> {
    (skill.cost > 0).then(|| (skill.cost as i64 - one.tokens).min(if one.is_good { i64::MAX } else { 0 }))
}

fn arguments(step: &Step) -> Value {
    serde_json::from_str(&step.call.arguments).unwrap_or_default()
}

/// Each `use` that ran, with its name and arguments, and whether it worked.
pub(crate) fn calls(items: &[Item]) -> impl Iterator<Item = (String, Vec<String>, bool)> {
    let has_run = |step: &&Step| {
        step.call.name == "use"
            && step.output.as_ref().is_some_and(|(output, _)| {
                output.footer.iter().any(|remark| remark.starts_with("exit ") || remark.starts_with("killed"))
            })
    };
    let call = |step: &Step| {
        Some((arguments(step)["name"].as_str()?.into(), argv(&arguments(step)["args"]), !step.has_failed()))
    };
    items.iter().flat_map(Item::steps).filter(has_run).filter_map(call)
}

impl Skills<'_> {
    pub fn standing(&self, skill: &Skill) -> Result<Standing> {
        let uses = self.0.store.uses(&skill.id())?;
        let touched = uses.first().map(|last| last.time).max(skill.version.map(|(_, time)| time));
        Ok(Standing {
            name: skill.name.clone(),
            description: skill.description.clone(),
            status: skill.status(),
            category: if skill.category.is_empty() { "other".into() } else { skill.category.clone() },
            has_script: skill.script.is_some(),
            has_proposal: skill.proposal.is_some(),
            is_archived: touched
                .is_some_and(|time| Timestamp::now().as_second() - time.as_second() > ARCHIVED_AFTER_DAYS * 86_400),
            successes: uses.iter().filter(|one| one.is_good).count(),
            tokens_saved: uses.iter().filter_map(|one| saved(skill, one)).sum(),
            uses: uses.len(),
        })
    }

    /// How often learned skills were used since then, and the tokens that this saved.
    pub fn savings(&self, since: Timestamp) -> Result<(usize, i64)> {
        let mut all = Vec::new();
        for skill in self.all()?.iter().filter(|skill| skill.cost > 0) {
            all.extend(
                self.0
                    .store
                    .uses(&skill.id())?
                    .iter()
                    .filter(|one| one.time >= since)
                    .filter_map(|one| saved(skill, one)),
            );
        }
        Ok((all.len(), all.iter().sum()))
    }

    /// Books the skills that a task ran or read, and gives each with whether it served. A script is judged by its last
    /// run, and a procedure by the task's `outcome`, if that says anything.
    pub(crate) fn book(
        &self,
        conversation: &Conversation,
        task: (u32, &[Item]),
        outcome: Option<bool>,
        tokens: u64,
    ) -> Result<Vec<(String, bool)>> {
        let opened =
            task.1.iter().flat_map(Item::steps).filter(|step| step.call.name == "recall" && !step.has_failed());
        let read = opened.filter_map(|step| Some((arguments(step)["id"].as_str()?.to_owned(), outcome?)));
        let verdicts: std::collections::BTreeMap<_, _> =
            read.chain(calls(task.1).map(|(name, _, has_worked)| (name, has_worked))).collect();
        let mut booked = Vec::new();
        for (name, is_good) in verdicts {
            let Ok(Some((skill, _))) = self.lookup(&name) else { continue };
            conversation.add_use(&skill.id(), task.0, is_good, tokens)?;
            self.weigh(&skill.name)?;
            booked.push((skill.name, is_good));
        }
        Ok(booked)
    }

    /// Only the uses since its files last changed count.
    pub(crate) fn weigh(&self, name: &str) -> Result<()> {
        let (_lock, versions) = (self.lock()?, self.versions(name)?);
        let Some(skill) = versions.last().and_then(super::catalog::parse) else { return Ok(()) };
        let is_same = |version: &&prentice_store::Version| {
            super::catalog::parse(version).is_some_and(|other| other.files == skill.files)
        };
        let since = versions.iter().rev().take_while(is_same).last().map(|version| version.time);
        let uses: Vec<_> = self
            .0
            .store
            .uses(&skill.id())?
            .into_iter()
            .take_while(|one| Some(one.time) >= since)
            .map(|one| one.is_good)
            .collect();
        let (action, skill) = match (skill.is_demoted, skill.proof) {
            (false, _) if uses.starts_with(&[false; FAILURES]) => ("demoted", Skill { is_demoted: true, ..skill }),
            (true, _) if uses.starts_with(&[true]) => ("works again", Skill { is_demoted: false, ..skill }),
            (false, Proof::AwaitsUse) if uses.starts_with(&[true; CONFIRMATIONS]) => {
                ("confirmed", Skill { proof: Proof::Verified, ..skill })
            }
            _ => return Ok(()),
        };
        self.commit("score", action, skill, Some(&Bundle::default())).map(drop)
    }
}
