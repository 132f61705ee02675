//! After a task: keeping score of the records that it used, and deciding whether it is worth learning from.

use prentice_core::cues::{has, sentences};
use prentice_core::history::{History, Item};
use prentice_core::lock;
use prentice_core::protocol::{Outcome, Report};
use prentice_core::task::UNVERIFIED;
use prentice_store::Conversation;
use prentice_store::search::words::keywords;

use crate::lesson::{Lesson, Reason};
use crate::memory::Edit;
use crate::recall::Recollection;
use crate::record::{Record, Status};
use crate::{Memory, Result};

const MANY_STEPS: usize = 5;
/// A record or skill is demoted when this many uses in a row went badly.
pub(crate) const FAILURES: usize = 3;
/// How many of the workspace's newest conversations a task may be a repeat of.
const RECENT: u32 = 200;

/// The number of the message that began each task.
fn task_starts(history: &History) -> Vec<u32> {
    let starts = history.items.iter().filter_map(|item| match item {
        Item::User { number, said, .. } if said.is_good.is_none() && !said.is_imported && !said.steers => Some(*number),
        _ => None,
    });
    starts.collect()
}

/// Whether these words find fault with what went before.
pub(crate) fn is_correction(item: &Item) -> bool {
    let finds_fault = |text| sentences(text).any(|sentence| has(sentence, "correction") && !has(sentence, "thanks"));
    matches!(item, Item::User { number: 2.., said, .. } if said.steers || finds_fault(prentice_core::text::head(&said.text, 60)))
}

fn reasons(task: &[Item], is_done: bool) -> Vec<Reason> {
    let steps: Vec<_> = task.iter().flat_map(Item::steps).filter(|step| step.started).collect();
    let says =
        |cue| task.iter().filter_map(Item::said).any(|said| has(prentice_core::text::head(&said.text, 2000), cue));
    let is_kept = |step: &&prentice_core::history::Step| {
        step.call.name == "note"
            && serde_json::from_str::<serde_json::Value>(&step.call.arguments).is_ok_and(|note| note["keep"] == true)
    };
    let has_recovered = steps.iter().skip_while(|step| !step.has_failed()).any(|step| !step.has_failed());
    let found = [
        (Reason::ManySteps, is_done && steps.len() >= MANY_STEPS),
        (Reason::Recovery, is_done && has_recovered),
        (Reason::Correction, task.iter().any(is_correction)),
        (Reason::Asked, says("remember") || (is_done && steps.iter().any(is_kept))),
        (Reason::Recurring, is_done && says("recurring") && !steps.is_empty()),
        (Reason::Profile, says("profile") || says("habit")),
    ];
    found.into_iter().filter(|(_, holds)| *holds).map(|(reason, _)| reason).collect()
}

impl Recollection {
    /// Call it once the task's end is in `history`. `model` is the solver's.
    pub fn conclude(&self, history: &History, report: &Report, model: &str) -> Result<Option<Lesson>> {
        let (memory, conversation, starts) = (&self.memory, &self.conversation, task_starts(history));
        let Some((&first, earlier)) = starts.split_last() else { return Ok(None) };
        let task = crate::transcript::span(history, first, u32::MAX);
        let (is_done, met) = (report.outcome == Outcome::Done, lock(&self.met).clone());
        let mut review: Vec<_> =
            met.iter().filter(|record| record.needs_review).map(|record| record.id.clone()).collect();
        // A refusal, a cancel or a provider's error is no fault of what was recalled.
        let is_telling =
            is_done || (matches!(report.outcome, Outcome::Failed | Outcome::OutOfBudget) && !report.is_unanswered);
        let skills =
            memory.skills().book(conversation, (first, task), is_telling.then_some(is_done), report.usage.total())?;
        if is_telling {
            let is_from_here = |record: &Record| {
                record.provenance.iter().any(|source| source.conversation.as_ref() == Some(&conversation.id))
            };
            let used = met.iter().filter(|record| {
                record.status != Status::Stale && !record.category.is_order() && !is_from_here(record)
            });
            for record in used {
                conversation.add_use(&record.id, first, is_done, report.usage.total())?;
                review.extend(if is_done { None } else { memory.demote(&record.id)? });
            }
        }
        let mut lesson = Lesson::new(&memory.workspace, model, reasons(task, is_done), first, history.user_count());
        if let Some(corrected) = earlier.last().filter(|_| task.first().is_some_and(is_correction)) {
            review.extend(memory.regrade(conversation, *corrected, false)?);
            lesson.first = *corrected;
        }
        let have_worked = Vec::from_iter(crate::skills::score::calls(task).map(|(.., has_worked)| has_worked));
        let has_failed = have_worked.contains(&false) && skills.iter().any(|(_, is_good)| !is_good);
        let has_served = have_worked.contains(&true);
        lesson.reasons.retain(|reason| *reason != Reason::Recurring || !has_served);
        if is_done && report.steps > 0 && !has_served && self.is_repeat(task)? {
            lesson.reasons.push(Reason::Repeat);
        }
        if is_done && has_failed {
            lesson.reasons = vec![Reason::Repair];
        }
        if report.outcome == Outcome::Cancelled
            || report.reason.as_ref().is_some_and(|reason| reason.contains(UNVERIFIED))
        {
            return Ok(None);
        }
        Ok(lesson.reviewing(review))
    }

    /// Only the second and third time count: by then, what there was to learn is known.
    fn is_repeat(&self, task: &[Item]) -> Result<bool> {
        let asked = task
            .first()
            .and_then(Item::said)
            .map(|said| keywords(&prentice_core::text::one_line(&said.text, 20)))
            .unwrap_or_default();
        let is_alike = |title: &str| {
            let words = keywords(title);
            let shared = asked.intersection(&words).count();
            shared >= 2 && shared * 10 >= asked.len().min(words.len()) * 6
        };
        let earlier = self.memory.store.conversations(Some(&self.memory.workspace), RECENT)?;
        Ok((1..=2).contains(
            &earlier.iter().filter(|other| other.id != self.conversation.id && is_alike(&other.title)).count(),
        ))
    }
}

impl Memory {
    /// Call it once the user's thumbs up or down is in `history`.
    pub fn rated(
        &self,
        conversation: &Conversation,
        history: &History,
        is_good: bool,
        model: &str,
    ) -> Result<Option<Lesson>> {
        let Some(first) = task_starts(history).pop() else { return Ok(None) };
        let review = self.regrade(conversation, first, is_good)?;
        Ok(Lesson::new(&self.workspace, model, vec![Reason::Rated], first, history.user_count()).reviewing(review))
    }

    /// Gives the records that a bad task used, for the curator to look at.
    fn regrade(&self, conversation: &Conversation, task: u32, is_good: bool) -> Result<Vec<String>> {
        let used = conversation.regrade_uses(task, is_good)?.into_iter().filter(|_| !is_good);
        let weigh = |id: &str| match id.strip_prefix("skill:") {
            Some(name) => self.skills().weigh(name.split('@').next().unwrap_or(name)),
            None => self.demote(id).map(drop),
        };
        used.map(|id| weigh(&id).map(|()| id)).collect()
    }

    /// Gives the id if it did. Only the uses since the record was last written count.
    fn demote(&self, id: &str) -> Result<Option<String>> {
        let since =
            self.store.record_history(id)?.iter().rfind(|version| version.actor != "check").map(|version| version.time);
        let failures =
            self.store.uses(id)?.into_iter().take_while(|one| !one.is_good && Some(one.time) >= since).count();
        let Some(record) =
            self.lookup(id)?.filter(|record| matches!(record.status, Status::Provisional | Status::Verified))
        else {
            return Ok(None);
        };
        if failures < FAILURES || record.is_demoted || record.origin != crate::record::Origin::Observed {
            return Ok(None);
        }
        let record = Record { is_demoted: true, needs_review: true, status: Status::Provisional, ..record };
        self.commit("score", vec![Edit::put("demoted", record)]).map(|_| Some(id.into()))
    }
}
