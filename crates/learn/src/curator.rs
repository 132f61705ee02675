//! The curator's tools.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use prentice_core::tool::{Context, Output, Tool, ToolError, ToolSpec, parse};
use serde::Deserialize;
use tokio::sync::Mutex;

use crate::evidence::{Evidence, require_success};
use crate::gate::{Admitted, Draft, Effect, Revision};
use crate::lesson::Lesson;
use crate::record::{Record, Source, Status};
use crate::skills::gate::{Gate, Taught};
use crate::{Error, Memory, Result, refuse, transcript};

pub(crate) const MOST_PROBES: usize = 4;
const PROBE_LIMIT: Duration = Duration::from_secs(30);
/// How many existing records one lesson may change or remove.
const MOST_EDITS: usize = 8;

#[derive(Clone)]
pub(crate) struct Curator(Arc<Mutex<Session>>);

struct Session {
    memory: Arc<Memory>,
    evidence: Evidence,
    lesson: Lesson,
    edits: usize,
    changes: Vec<(String, String)>,
}

struct Handle(Curator, ToolSpec);

#[derive(Deserialize)]
struct Writing {
    id: Option<String>,
    #[serde(default)]
    evidence: Vec<String>,
    quote: Option<String>,
    #[serde(flatten)]
    revision: Revision,
}

impl Curator {
    pub fn new(memory: Arc<Memory>, evidence: Evidence, lesson: Lesson) -> Self {
        Self(Arc::new(Mutex::new(Session { memory, evidence, lesson, edits: 0, changes: Vec::new() })))
    }

    pub fn tools(&self) -> Vec<Box<dyn Tool>> {
        let specs: Vec<ToolSpec> =
            serde_json::from_str(include_str!("prompts/curator.json")).expect("curator.json is valid");
        specs.into_iter().map(|spec| Box::new(Handle(self.clone(), spec)) as _).collect()
    }

    pub async fn changes(&self) -> Vec<String> {
        self.0.lock().await.changes.iter().map(|(_, told)| told.clone()).collect()
    }
}

#[async_trait]
impl Tool for Handle {
    fn spec(&self) -> ToolSpec {
        self.1.clone()
    }

    async fn call(&self, arguments: &str, context: &Context<'_>) -> std::result::Result<Output, ToolError> {
        #[derive(Deserialize)]
        struct Probe {
            script: String,
        }
        let mut session = self.0.0.lock().await;
        let gate = Gate { skills: session.memory.skills(), evidence: &session.evidence, lesson: &session.lesson };
        let written = match self.1.name.as_str() {
            "probe" => return Ok(session.probe(&parse::<Probe>(arguments)?.script, context.limit).await?),
            "skill_write" => gate.write(parse(arguments)?).await.map(|taught| session.note(taught)),
            "skill_patch" => gate.patch(parse(arguments)?).await.map(|taught| session.note(taught)),
            "memory_create" => session.create(parse(arguments)?).await.map(|admitted| session.report(&admitted)),
            "memory_update" => session.update(parse(arguments)?).await.map(|admitted| session.report(&admitted)),
            _ => session.delete(parse(arguments)?).await.map(|admitted| session.report(&admitted)),
        };
        match written {
            Ok(verdict) => Ok(Output::text(verdict)),
            Err(Error::Refused(why)) => Ok(Output::failure(format!("Refused, and nothing was written: {why}."))),
            Err(error) => Err(error.into()),
        }
    }
}

impl Session {
    async fn probe(&mut self, script: &str, limit: usize) -> Result<Output> {
        let evidence = &mut self.evidence;
        if evidence.probes.len() == MOST_PROBES {
            return refuse(format!(
                "refused: the limit is {MOST_PROBES} probes, and all are used. Decide with what you have"
            ));
        }
        let (printed, ending, failed) =
            match self.memory.prober.run(&self.memory.workspace, script, PROBE_LIMIT, false).await {
                Ok(ran) => (ran.output, format!("exit {}", ran.code), ran.code != 0),
                Err(why) => (String::new(), why, true),
            };
        evidence.distrust(&printed);
        let (cite, printed) = (format!("probe:{}", evidence.probes.len() + 1), evidence.censor.mask(&printed));
        let source = Source::new(&cite, evidence.conversation.as_deref(), &evidence.censor.mask(script), &printed);
        evidence.probes.push(Source { failed, ..source });
        let footer = vec![format!("{cite}: {ending}; {} left", MOST_PROBES - evidence.probes.len())];
        Ok(Output { footer, failed, ..Output::text(transcript::ends(&printed, limit / 2)) })
    }

    async fn create(&mut self, Writing { evidence, quote, revision, .. }: Writing) -> Result<Admitted> {
        let Revision { category: Some(category), applies_to: Some(applies_to), lemma: Some(lemma), check, everywhere } =
            revision
        else {
            return refuse("a record needs category, applies_to and lemma");
        };
        let mut draft = Draft { category, applies_to, lemma, check, everywhere, workspace: None };
        let grounds = self.evidence.grounds(&mut draft, &evidence, quote.as_deref())?;
        self.memory.create(draft, grounds).await
    }

    /// A record of another workspace does not exist for this curator.
    fn target(&mut self, id: Option<&str>) -> Result<Record> {
        let Some(id) = id else { return refuse("it needs the record's id") };
        if self.edits == MOST_EDITS {
            return refuse(format!("one task may change {MOST_EDITS} existing records at most"));
        }
        let record = self.memory.in_use(id)?;
        if self.memory.holds_here(&record) { Ok(record) } else { refuse(format!("{id} belongs to another workspace")) }
    }

    async fn update(&mut self, Writing { id, evidence, quote, mut revision }: Writing) -> Result<Admitted> {
        let old = self.target(id.as_deref())?;
        let is_new_claim = revision.lemma.as_ref().is_some_and(|lemma| lemma.trim() != old.lemma);
        let drops_check = is_new_claim && old.check.is_some() && revision.check.is_none();
        if drops_check {
            revision.check = Some(String::new());
        }
        let mut draft = revision.of(&old);
        let mut grounds = self.evidence.grounds(&mut draft, &evidence, quote.as_deref())?;
        grounds.remarks.extend(drops_check.then(|| "the old check tested the old lemma, so it was dropped".into()));
        self.memory.update(old, draft, grounds).await.inspect(|_| self.edits += 1)
    }

    async fn delete(&mut self, Writing { id, evidence, .. }: Writing) -> Result<Admitted> {
        let old = self.target(id.as_deref())?;
        let sources = self.evidence.resolve(&evidence, &old.lemma)?;
        // A stale record's own check has spoken against it.
        if old.status != Status::Stale {
            require_success(&sources)?;
        }
        self.memory.delete(old, sources).inspect(|_| self.edits += 1)
    }

    /// Of several changes to one thing, the user is told the last.
    fn note(&mut self, Taught { name, told, verdict }: Taught) -> String {
        self.changes.retain(|(other, _)| *other != name);
        self.changes.push((name, told));
        verdict
    }

    fn report(&mut self, admitted: &Admitted) -> String {
        let Admitted { effect, record, superseded, remarks, rivals } = admitted;
        let (id, standing) = (&record.id, format!("{}, confidence {}", record.status, record.confidence));
        let done = match (effect, superseded) {
            (Effect::Proposed, _) => {
                format!("{id} is the owner's, so it is unchanged. Your change waits for them as a proposal.")
            }
            (Effect::Deleted, _) => format!("Deleted {id}."),
            (Effect::Confirmed, _) => format!("{id} says that already; your evidence was added to it ({standing})."),
            (_, Some(old)) => format!("Saved {id} ({standing}). It supersedes {}.", old.id),
            _ => format!("Saved {id} ({standing})."),
        };
        let rivals = rivals.iter().take(3).map(|rival| {
            format!(
                "Left as it is; delete it only if the new record makes it wrong or redundant:\n{}",
                rival.line(&rival.status.to_string())
            )
        });
        let verdict = [done].into_iter().chain(remarks.iter().map(|remark| format!("Note: {remark}."))).chain(rivals);
        self.note(Taught { name: id.clone(), told: admitted.tell(), verdict: Vec::from_iter(verdict).join("\n") })
    }
}
