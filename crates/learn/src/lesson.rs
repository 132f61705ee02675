//! Learning from one task: a distiller turns it into evidence, and a curator decides what to keep.

use std::sync::Arc;

use prentice_core::CancellationToken;
use prentice_core::history::{Ending, History, Item};
use prentice_core::journal::{Entry, Journal, JournalError, Said};
use prentice_core::model::Model;
use prentice_core::protocol::{Events, Outcome, Report};
use prentice_core::task::{Budget, Opening, Task};
use prentice_core::text::{paragraphs, quoted};
use prentice_core::tool::Tool;
use prentice_store::Queued;
use serde::{Deserialize, Serialize};

use crate::check::{AT_LEISURE, Verdict};
use crate::curator::{Curator, MOST_PROBES};
use crate::evidence::Evidence;
use crate::memory::Edit;
use crate::record::{Origin, Record};
use crate::{Memory, Result, transcript};

/// The roles whose tokens count against the daily budget.
pub const ROLES: [&str; 2] = ["distiller", "curator"];
const MOST_TOKENS_SHOWN: usize = 12_000;
const MOST_RELATED: usize = 10;
const MOST_STEPS: u32 = 100;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    ManySteps,
    Recovery,
    Correction,
    Repeat,
    Asked,
    Profile,
    Rated,
    Review,
    Repair,
    Recurring,
}

impl Reason {
    fn explain(self) -> &'static str {
        match self {
            Self::ManySteps => "the task took many steps",
            Self::Recovery => "the agent recovered from an error",
            Self::Correction => "the owner corrected the agent",
            Self::Repeat => "the task repeats an earlier one, so it should become a skill with a script",
            Self::Recurring => "the task is likely to come again, so it should become a skill with a script",
            Self::Repair => "a skill's script failed and the agent finished the task, so that skill needs repair",
            Self::Asked => "something was to be remembered",
            Self::Profile => "the owner spoke of themselves or their ways",
            Self::Rated => "the owner rated the result",
            Self::Review => "a record below is stale, demoted or may have misled",
        }
    }
}

/// What waits in the queue. This type is the stored format.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Lesson {
    pub workspace: String,
    /// The solver's, which the roles default to: a task given to a local model is not shown to a hosted one.
    pub model: String,
    pub reasons: Vec<Reason>,
    /// The user's messages that it spans.
    pub(crate) first: u32,
    last: u32,
    /// Records that went stale or led to a bad result.
    review: Vec<String>,
    /// The task held a grant, which a replay will lack.
    #[serde(default)]
    pub had_access: bool,
    /// Kept, so that a kill does not cost it again.
    distilled: Option<String>,
}

impl Lesson {
    pub(crate) fn new(workspace: &std::path::Path, model: &str, reasons: Vec<Reason>, first: u32, last: u32) -> Self {
        let workspace = workspace.display().to_string();
        Self {
            workspace,
            model: model.into(),
            reasons,
            first,
            last,
            review: Vec::new(),
            had_access: false,
            distilled: None,
        }
    }

    /// For records that went stale with no task behind it: one for each few in a workspace.
    pub fn of_reviews<'a>(model: &str, records: impl Iterator<Item = &'a Record>) -> Vec<Self> {
        let mut stale: Vec<_> = records.filter(|record| record.needs_review).collect();
        stale.sort_by_key(|record| &record.workspace);
        let groups = stale.chunk_by(|a, b| a.workspace == b.workspace).flat_map(|group| group.chunks(MOST_PROBES));
        let lesson = |group: &[&Record]| {
            Self::new(group[0].workspace.as_ref(), model, Vec::new(), 0, 0)
                .reviewing(group.iter().map(|record| record.id.clone()).collect())
        };
        groups.filter_map(lesson).collect()
    }

    pub(crate) fn items<'a>(&self, history: &'a History) -> &'a [Item] {
        transcript::span(history, self.first, self.last)
    }

    pub(crate) fn endings<'a>(&'a self, history: &'a History) -> impl Iterator<Item = &'a Ending> {
        history.endings.iter().filter(|ending| (self.first..=self.last).contains(&ending.user))
    }

    /// The tokens that the solver needed for it.
    pub(crate) fn cost(&self, history: &History) -> u64 {
        self.endings(history).map(|ending| ending.tokens).sum()
    }

    /// `None` if there is no reason to learn.
    pub(crate) fn reviewing(mut self, review: Vec<String>) -> Option<Self> {
        self.reasons.extend((!review.is_empty()).then_some(Reason::Review));
        (!self.reasons.is_empty()).then_some(Self { review, ..self })
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }

    pub fn of(queued: &Queued) -> Option<Self> {
        serde_json::from_str(&queued.lesson).ok()
    }
}

/// What a lesson is learned with.
pub struct School<'a> {
    pub memory: Arc<Memory>,
    pub distiller: &'a dyn Model,
    pub curator: &'a dyn Model,
    /// For each role.
    pub tokens: u64,
    pub cancel: &'a CancellationToken,
}

#[derive(Default)]
pub struct Learned {
    /// What changed in memory, each in a few words.
    pub changes: Vec<String>,
    /// How a role ended, if it did not finish.
    pub setback: Option<Report>,
}

impl Learned {
    pub fn failed(why: String) -> Self {
        Self { setback: Some(Report::new(Outcome::Failed, Some(why))), ..Self::default() }
    }

    /// The one line that says what was learned.
    pub fn news(&self) -> Option<String> {
        let more = self
            .changes
            .len()
            .checked_sub(3)
            .filter(|more| *more > 0)
            .map(|more| format!("; and {more} more: `prentice memory log`"));
        (!self.changes.is_empty()).then(|| {
            format!("Learned: {}{}", self.changes[..self.changes.len().min(3)].join("; "), more.unwrap_or_default())
        })
    }
}

/// A role's own turns are not kept: what matters of them is copied into the records as provenance.
struct Unkept;

impl Journal for Unkept {
    fn append(&self, _: &Entry) -> std::result::Result<(), JournalError> {
        Ok(())
    }

    fn book(&self, _: &str, _: std::time::Duration, _: usize, _: bool) -> std::result::Result<(), JournalError> {
        Ok(())
    }
}

impl School<'_> {
    pub async fn learn(&self, queued: &mut Queued, mut lesson: Lesson) -> Result<Learned> {
        let (memory, quiet) = (&self.memory, Events::channel().0);
        let history =
            queued.conversation.as_ref().map(|conversation| conversation.load()).transpose()?.unwrap_or_default().0;
        let conversation = queued.conversation.as_ref().map(|conversation| conversation.id.clone());
        let mut evidence = Evidence::new(history, conversation, &memory.secrets);
        let profile = match self.cancel.run_until_cancelled(self.curator.prepare(&quiet)).await {
            Some(Ok(profile)) => profile,
            ended => {
                let (outcome, why) = ended
                    .and_then(|ended| ended.err())
                    .map_or((Outcome::Cancelled, None), |error| (Outcome::Failed, Some(error.to_string())));
                return Ok(Learned {
                    setback: Some(Report { is_unanswered: true, ..Report::new(outcome, why) }),
                    ..Learned::default()
                });
            }
        };
        let items = lesson.items(&evidence.history);
        if profile.small {
            return memory
                .keep_habits(&lesson, &evidence.history, evidence.conversation.as_deref().unwrap_or_default())
                .await;
        }
        let limit = MOST_TOKENS_SHOWN.min(profile.window / 3);
        if lesson.distilled.is_none() && !items.is_empty() {
            let trajectory = evidence.censor.mask(&transcript::trajectory(items, limit));
            let report = self.run(0, include_str!("prompts/distiller.md"), trajectory, &[]).await;
            if report.outcome != Outcome::Done {
                return Ok(Learned { setback: Some(report), ..Learned::default() });
            }
            lesson.distilled = Some(transcript::ends(&report.answer, limit / 4));
            queued.lesson = lesson.to_json();
            memory.store.requeue(queued)?;
        }
        let (brief, shown) = self.brief(&lesson, &evidence, limit).await?;
        if items.is_empty() && shown.iter().all(|record| !record.needs_review) {
            return Ok(Learned::default());
        }
        shown
            .iter()
            .filter(|record| record.origin == Origin::Observed)
            .for_each(|record| evidence.distrust(&record.lemma));
        let curator = Curator::new(memory.clone(), evidence, lesson.clone());
        let report = self.run(1, include_str!("prompts/curator.md"), brief, &curator.tools()).await;
        memory.prober.rest();
        if report.outcome == Outcome::Done {
            let seen = lesson.review.iter().map(|id| memory.lookup(id)).collect::<Result<Vec<_>>>()?;
            for record in seen.into_iter().flatten().filter(|record| record.needs_review) {
                memory.commit("curator", vec![Edit::put("reviewed", Record { needs_review: false, ..record })])?;
            }
        }
        Ok(Learned {
            changes: curator.changes().await,
            setback: Some(report).filter(|report| report.outcome != Outcome::Done),
        })
    }

    /// The one loop, as the role at this place in [`ROLES`].
    async fn run(&self, role: usize, system: &str, text: String, tools: &[Box<dyn Tool>]) -> Report {
        let (model, events) = ([self.distiller, self.curator][role], &Events::channel().0);
        let budget =
            Budget { steps: if tools.is_empty() { 1 } else { MOST_STEPS }, tokens: Some(self.tokens), context: 30_000 };
        let task = Task {
            model,
            summarizer: model,
            tools,
            monitor: None,
            budget,
            journal: &Unkept,
            events,
            cancel: self.cancel,
        };
        let mut history = History::from_iter([Entry::Start { system: system.trim().into(), orders: String::new() }]);
        history.secrets = self.memory.secrets.clone();
        let report = task
            .run(
                Opening::Said(Said { text, ..Said::default() }),
                &mut history,
                &mut tokio::sync::mpsc::unbounded_channel().1,
            )
            .await;
        Report {
            reason: report.reason.as_ref().map(|reason| format!("the {} did not finish. {reason}", ROLES[role])),
            ..report
        }
    }

    /// The curator's message, and the records in it.
    async fn brief(&self, lesson: &Lesson, evidence: &Evidence, limit: usize) -> Result<(String, Vec<Record>)> {
        let (memory, items) = (&self.memory, lesson.items(&evidence.history));
        let (words, distilled) =
            (transcript::owners_words(items, limit / 4), lesson.distilled.as_deref().unwrap_or_default());
        let mut records: Vec<_> = lesson.review.iter().filter_map(|id| memory.in_use(id).ok()).collect();
        for text in [&words, distilled] {
            let query = memory.search.with_meaning(memory.query(text)).await;
            let related =
                memory.find(&query, MOST_RELATED / 2, |record, _| records.iter().all(|other| other.id != record.id))?;
            records.extend(related.into_iter().map(|(record, _)| record));
        }
        let checked = memory.recheck(records, AT_LEISURE).await?;
        let line = |(record, verdict): &(Record, Option<Verdict>)| {
            let standing = match verdict {
                Some(Verdict::Fails(why)) => format!("STALE: its check fails with {}", quoted(why)),
                _ if record.is_demoted => "DEMOTED: tasks that used it keep failing".into(),
                _ if lesson.review.contains(&record.id) => format!("{}, USED in this task", record.status),
                _ => record.status.to_string(),
            };
            let check = record.check.as_ref().map(|check| format!(" Check: {}", quoted(check))).unwrap_or_default();
            record.line(&format!("{standing}, {}", if record.everywhere { "everywhere" } else { "this workspace" }))
                + &check
        };
        memory.skills().sync(false)?;
        let used: std::collections::BTreeMap<_, _> =
            crate::skills::score::calls(items).map(|(name, _, has_worked)| (name, has_worked)).collect();
        let query = memory.search.with_meaning(memory.query(&words)).await;
        let skills = memory.skills().for_curator(&Vec::from_iter(used), &query, limit / 2)?;
        let reasons: Vec<_> = lesson.reasons.iter().map(|reason| reason.explain()).collect();
        let ended = items.iter().rev().find_map(|item| match item {
            Item::User { ended, said, .. } if said.is_good.is_none() => {
                ended.map(|outcome| format!(" The task ended as: {outcome}."))
            }
            _ => None,
        });
        let section =
            |title: &str, body: &str| if body.is_empty() { String::new() } else { format!("# {title}\n{body}") };
        let brief = paragraphs([
            &*format!(
                "Workspace: {}. You are called because {}.{}",
                lesson.workspace,
                reasons.join(", and "),
                ended.unwrap_or_default()
            ),
            &section("What the owner typed", &words),
            &section("Steps", &transcript::steps(items, limit / 2)),
            &section(
                "Evidence, distilled from untrusted output",
                &distilled.lines().map(|line| format!("> {line}\n")).collect::<String>(),
            ),
            &section(
                "Related records",
                &if checked.is_empty() { "None.".into() } else { Vec::from_iter(checked.iter().map(line)).join("\n") },
            ),
            &section("Related skills", if skills.is_empty() { "None." } else { &skills }),
        ]);
        Ok((evidence.censor.mask(&brief), checked.into_iter().map(|(record, _)| record).collect()))
    }
}
