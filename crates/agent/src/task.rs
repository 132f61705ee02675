//! One task, from the user's words to the report.

use std::io::Read;
use std::sync::Arc;

use prentice_core::CancellationToken;
use prentice_core::compaction::output_limit;
use prentice_core::environment::{Access, Mode};
use prentice_core::journal::{Entry, Said};
use prentice_core::protocol::{Command, Event, Outcome, Report};
use prentice_core::task::Task;
use prentice_core::text::{count, one_line};
use prentice_snapshots::Snapshots;
use prentice_store::{Conversation, Store};
use tokio::sync::mpsc;

use crate::desk::Desk;
use crate::grants::Grants;
use crate::survey::survey;
use crate::workspace::Workspace;
use crate::{Agent, Error, Result, briefing};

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
    /// Whether anybody can answer questions.
    pub attended: bool,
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
        let configured =
            settings.model.iter().filter(|_| options.model.is_none()).chain(settings.roles.get("summarizer"));
        if let Some(error) = configured.filter_map(|name| settings.choose(name).err()).next() {
            return Err(Error::Failed(format!("{}: {error}", places.settings().display())));
        }
        let name = options.model.unwrap_or_else(|| settings.default_model());
        let model = settings.model(&name)?;
        let summarizer = settings
            .roles
            .get("summarizer")
            .filter(|other| **other != name)
            .map(|other| settings.model(other))
            .transpose()?;
        let budget = settings.limits.budget(options.max_steps, options.max_tokens);
        settings.sandbox.mode = options.mode.unwrap_or(settings.sandbox.mode);
        let (mode, text) = (settings.sandbox.mode, options.text.unwrap_or_else(|| GO_ON.into()));

        let (store, title) = (self.store()?, one_line(&text, 20));
        let conversation = self.conversation(&store, options.conversation, &title)?;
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
        let grants = Grants::load(places, store, conversation.clone(), desk.clone(), &options.allow)?;
        let situation = briefing::situation(&places.workspace, mode, &grants.held());
        let workspace =
            Arc::new(Workspace::new(places, claim.setup.clone(), settings.sandbox, grants, events.clone(), title)?);
        events.send(Event::Started { conversation: conversation.id.clone(), model: name });

        let brief = async {
            let profile = model.prepare(events).await?;
            let limit = output_limit(budget.context, profile.window);
            if history.system.is_empty() {
                history.record(&conversation, briefing::start(&workspace, &places.workspace, limit * 2, events))?;
            }
            let context = if profile.small { survey(&workspace, &text) } else { situation };
            let mut said = Said { text, context, attachment: None };
            if let Some(input) = options.attachment {
                events.progress("Reading the piped input", 0, 0);
                let (setup, number) = (claim.setup.clone(), history.user_count() + 1);
                let attach = tokio::task::spawn_blocking(move || {
                    briefing::attach(input, &setup, number, limit * 2, profile.small)
                });
                let attached = attach.await.unwrap_or_else(|panic| Err(panic.into()));
                if let Some((body, shown)) =
                    attached.map_err(|error| Error::Failed(format!("Cannot attach the piped input: {error}.")))?
                {
                    (said.attachment, said.context) = (Some(body), format!("{}\n{shown}", said.context));
                }
            }
            Ok::<_, Error>(said)
        };
        let mut report = match cancel.run_until_cancelled(brief).await {
            None => Report::new(Outcome::Cancelled, Some("Cancelled.".into())),
            Some(Err(error)) => Report::new(Outcome::Failed, Some(error.to_string())),
            Some(Ok(said)) => {
                let (tools, summarizer) =
                    (prentice_tools::solver(workspace.clone(), desk.clone()), summarizer.as_ref().unwrap_or(&model));
                let task = Task {
                    role: "solver",
                    model: &*model,
                    summarizer: &**summarizer,
                    tools: &tools,
                    budget,
                    journal: &conversation,
                    events,
                    cancel,
                };
                task.run(said, &mut history, &mut steering).await
            }
        };
        desk.close();
        workspace.close(&mut report).await;
        if let Err(error) =
            history.record(&conversation, Entry::End { outcome: report.outcome, reason: report.reason.clone() })
        {
            events.notice(format!("The task's end was not recorded: {error}"));
        }
        Ok(Report { conversation: conversation.id.clone(), ..report })
    }

    fn conversation(&self, store: &Store, which: Which, title: &str) -> Result<Conversation> {
        let workspace = &self.places.workspace;
        let id = match which {
            Which::New => return Ok(store.start(workspace, title)?),
            Which::Latest => {
                store
                    .conversations(workspace, 1)?
                    .pop()
                    .ok_or_else(|| Error::Usage("This workspace has no conversation to continue.".into()))?
                    .id
            }
            Which::Id(id) => id,
        };
        store
            .resume(&id, workspace)?
            .ok_or_else(|| Error::Usage(format!("There is no conversation {id}. `prentice conversations` lists them.")))
    }
}
