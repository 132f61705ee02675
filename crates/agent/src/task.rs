//! One task, from the user's words to the report.

use std::io::Read;
use std::ops::ControlFlow;
use std::sync::Arc;

use async_trait::async_trait;
use prentice_core::compaction::output_limit;
use prentice_core::environment::{Access, Mode};
use prentice_core::history::History;
use prentice_core::journal::{Entry, Said};
use prentice_core::model::{Profile, Reply};
use prentice_core::protocol::{Command, Event, Outcome, Report};
use prentice_core::task::{Monitor, Task};
use prentice_core::text::{count, one_line};
use prentice_core::{CancellationToken, claims};
use prentice_learn::dictation::Dictation;
use prentice_learn::recall::Recollection;
use prentice_shell::Setup;
use prentice_snapshots::Snapshots;
use prentice_store::{Conversation, Store};
use tokio::sync::mpsc;

use crate::desk::Desk;
use crate::grants::Grants;
use crate::models::Choice;
use crate::survey::survey;
use crate::workspace::Workspace;
use crate::{Agent, Error, Learn, Result, briefing};

/// Said when a conversation is taken up with no new words.
const GO_ON: &str = "Go on with the task.";

#[derive(Default)]
pub enum Which {
    #[default]
    New,
    /// The newest conversation of this workspace.
    Latest,
    Id(String),
}

/// What is unset comes from the settings.
#[derive(Default)]
pub struct Options {
    pub text: Option<String>,
    pub attachment: Option<Box<dyn Read + Send>>,
    pub conversation: Which,
    pub model: Option<String>,
    pub mode: Option<Mode>,
    pub allow: Vec<Access>,
    pub max_steps: Option<u32>,
    pub max_tokens: Option<u64>,
    pub learn: Option<Learn>,
    /// Whether anybody can answer questions.
    pub attended: bool,
}

/// What one task works with, besides its models.
struct Scene {
    conversation: Conversation,
    workspace: Arc<Workspace>,
    recollection: Arc<Recollection>,
    setup: Setup,
    situation: String,
}

#[async_trait]
impl Monitor for Scene {
    async fn advise(&self, history: &History) -> Option<String> {
        self.recollection.after_errors(history).await
    }

    fn doubt(&self, history: &History) -> Option<String> {
        claims::unfounded(history, |path| self.workspace.peek(path.as_ref()).is_some())
    }
}

impl Agent {
    /// An error means that the task never began.
    pub async fn run(&self, options: Options, commands: mpsc::UnboundedReceiver<Command>) -> Result<Report> {
        let (desk, cancel) = (Arc::new(Desk::new(self.events.clone(), options.attended)), CancellationToken::new());
        let (steer, steering) = mpsc::unbounded_channel();
        tokio::select! {
            report = self.work(options, &desk, steering, &cancel) => report,
            () = desk.route(commands, steer, &cancel) => unreachable!("routing never ends"),
        }
    }

    async fn work(
        &self,
        options: Options,
        desk: &Arc<Desk>,
        mut steering: mpsc::UnboundedReceiver<String>,
        cancel: &CancellationToken,
    ) -> Result<Report> {
        let (places, events, mut settings) = (&self.places, &self.events, self.settings()?);
        let configured = settings.model.iter().filter(|_| options.model.is_none()).chain(settings.used_roles());
        if let Some(error) = configured.filter_map(|name| settings.choose(name).err()).next() {
            return Err(Error::Failed(format!("{}: {error}", places.settings().display())));
        }
        let name = options.model.unwrap_or_else(|| settings.default_model());
        let (model, is_builtin) = (settings.model(&name)?, matches!(settings.choose(&name)?, Choice::Builtin(_)));
        let other = settings.roles.get("summarizer").filter(|other| **other != name);
        let summarizer = other.map_or_else(|| Ok(model.clone()), |other| settings.model(other))?;
        let budget = settings.limits.budget(options.max_steps, options.max_tokens);
        settings.sandbox.mode = options.mode.unwrap_or(settings.sandbox.mode);
        let text = options.text.unwrap_or_else(|| GO_ON.into());

        let (store, title, announcement) = (self.store()?, one_line(&text, 20), self.announce_task()?);
        let memory = self.memory_in(store.clone(), &settings)?;
        let conversation = self.take_up(&store, options.conversation, &title)?;
        let recollection = Arc::new(Recollection::new(memory, &conversation, summarizer.clone(), events));
        let claim = places.claim(&conversation.id)?;
        let (mut history, unreadable) = conversation.load()?;
        if unreadable > 0 {
            events.notice(format!(
                "{} of this conversation could not be read and are left out.",
                count(unreadable, "record")
            ));
        }
        if Snapshots::exist(&places.snapshots()) {
            self.snapshots()?;
        }
        let grants = Grants::load(places, store.clone(), conversation.clone(), desk.clone(), &options.allow)?;
        let situation = briefing::situation(&places.workspace, settings.sandbox.mode, &grants.held());
        let workspace =
            Workspace::new(places, claim.setup.clone(), settings.sandbox.clone(), grants, events.clone(), title)?;
        let scene =
            Scene { conversation, workspace: workspace.into(), recollection, setup: claim.setup.clone(), situation };
        let Scene { conversation, workspace, recollection, .. } = &scene;
        events.send(Event::Started { conversation: conversation.id.clone(), model: name.clone() });
        store.take_news()?.into_iter().for_each(|text| events.memory(text));

        let mut is_small = false;
        let open = async {
            let dictation = Dictation::find(&text);
            let is_alone = dictation.as_ref().is_some_and(|found| found.is_alone);
            // Loading a model only to have it say "noted" takes seconds, and a small one says something else.
            let profile = if is_alone && is_builtin { None } else { Some(model.prepare(events).await?) };
            is_small = profile.is_none_or(|profile| profile.small);
            let taken = recollection.take_down(dictation, history.user_count() + 1).await?;
            match (profile.filter(|_| !(is_alone && is_small)), taken) {
                (Some(profile), taken) => {
                    let mut said =
                        self.brief(&scene, &mut history, &text, options.attachment, profile, budget.context).await?;
                    let taken = taken
                        .filter(|_| !is_small)
                        .map(|taken| taken.reason.unwrap_or_else(|| "That is saved in memory.".into()));
                    said.context.extend(taken.map(|taken| format!("\n[{taken}]")));
                    Ok::<_, Error>(ControlFlow::Continue(said))
                }
                (None, taken) => Ok(ControlFlow::Break(acknowledge(conversation, &mut history, &text, taken)?)),
            }
        };
        let mut report = match cancel.run_until_cancelled(open).await {
            None => Report::new(Outcome::Cancelled, Some("Cancelled.".into())),
            Some(Err(error)) => Report::new(Outcome::Failed, Some(error.to_string())),
            Some(Ok(ControlFlow::Break(report))) => {
                events.send(Event::Text { text: report.answer.clone() });
                report
            }
            Some(Ok(ControlFlow::Continue(said))) => {
                let tools = &prentice_tools::solver(workspace.clone(), desk.clone(), recollection.clone());
                let (model, summarizer, monitor) = (&*model, &*summarizer, Some(&scene as _));
                let task = Task {
                    role: "solver",
                    model,
                    summarizer,
                    tools,
                    monitor,
                    budget,
                    journal: conversation,
                    events,
                    cancel,
                };
                task.run(said, &mut history, &mut steering).await
            }
        };
        desk.close();
        workspace.close(&mut report).await;
        let has_begun = !history.newest_task().is_empty();
        if let Err(error) =
            history.record(conversation, Entry::End { outcome: report.outcome, reason: report.reason.clone() })
        {
            events.notice(format!("The task's end was not recorded: {error}"));
        }
        drop((claim, announcement));

        let learn = async {
            if !has_begun {
                return Ok(Vec::new());
            }
            let when = options.learn.unwrap_or(settings.learning.when);
            let (mut lesson, mut news) =
                (recollection.conclude(&history, &report, &settings.locate_model(&name))?, Vec::new());
            if let Some(lesson) =
                lesson.take_if(|_| is_small && when != Learn::Off && !settings.roles.contains_key("curator"))
            {
                news.extend(recollection.memory.keep_habits(&lesson, &history, &conversation.id).await?.news());
            }
            news.extend(self.follow_up(&store, &settings, conversation, lesson, Some(when), cancel).await?);
            Ok::<_, Error>(news)
        };
        match learn.await {
            Ok(news) => news.into_iter().for_each(|text| events.memory(text)),
            Err(error) => events.notice(format!("Nothing is learned from this task: {error}")),
        }
        Ok(Report { conversation: conversation.id.clone(), ..report })
    }

    /// The user's words with all that goes beside them. A new conversation gets its prefix first.
    async fn brief(
        &self,
        scene: &Scene,
        history: &mut History,
        text: &str,
        attachment: Option<Box<dyn Read + Send>>,
        Profile { window, small }: Profile,
        budget: usize,
    ) -> Result<Said> {
        let limit = output_limit(budget, window) * 2;
        if history.system.is_empty() {
            let profile = scene.recollection.memory.profile(!small)?;
            history.record(
                &scene.conversation,
                briefing::start(&scene.workspace, &self.places, &profile, limit, &self.events),
            )?;
        }
        let recalled = scene.recollection.at_start(text, history, small).await;
        let look = || survey(&scene.workspace, &format!("{text} {}", scene.recollection.changed_files()));
        let mut context = vec![if small { look() } else { scene.situation.clone() }, recalled];
        let mut said = Said { text: text.into(), ..Said::default() };
        if let Some(input) = attachment {
            self.events.progress("Reading the piped input", 0, 0);
            let (setup, number) = (scene.setup.clone(), history.user_count() + 1);
            let attach = tokio::task::spawn_blocking(move || briefing::attach(input, &setup, number, limit, small));
            let attached = attach.await.unwrap_or_else(|panic| Err(panic.into()));
            if let Some((body, shown)) =
                attached.map_err(|error| Error::Failed(format!("Cannot attach the piped input: {error}.")))?
            {
                said.attachment = Some(body);
                context.push(shown);
            }
        }
        context.retain(|part| !part.is_empty());
        Ok(Said { context: context.join("\n"), ..said })
    }

    fn take_up(&self, store: &Store, which: Which, title: &str) -> Result<Conversation> {
        match which {
            Which::New => Ok(store.start(&self.places.workspace, title)?),
            which => self
                .conversation(store, which)
                .and_then(|found| Ok(found.resume(&self.places.workspace).map(|()| found)?)),
        }
    }
}

/// The whole of a task that only asked for something to be remembered.
fn acknowledge(
    conversation: &Conversation,
    history: &mut History,
    text: &str,
    taken: Option<Report>,
) -> Result<Report> {
    let report = taken.unwrap_or_else(|| Report::new(Outcome::Done, None));
    history.record(conversation, Entry::User(Said { text: text.into(), ..Said::default() }))?;
    let reply = Reply { text: report.reason.clone().unwrap_or_else(|| report.answer.clone()), ..Reply::default() };
    history.record(conversation, Entry::Assistant { reply, estimate: 0 })?;
    Ok(report)
}
