//! The models of one task. A role gets a chain of them, in which one that fails rests while the next answers.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use prentice_core::lock;
use prentice_core::model::{Cut, Model, ModelError, Profile, Reply, Request};
use prentice_core::protocol::{Event, Events};
use prentice_core::text::span;
use prentice_store::{Conversation, Store};

use super::Choice;
use super::meter::{Meter, failed};
use crate::settings::Settings;

/// How long a model rests whose streams keep breaking.
const REST: Duration = Duration::from_secs(60);

/// By its name and whether another is ready to answer in its place, each model that has been needed.
pub type Loaded = Arc<Mutex<HashMap<(String, bool), Arc<dyn Model>>>>;

/// The only source of models, so that none is asked past the ledger.
pub struct Roster {
    settings: Settings,
    pub meter: Meter,
}

impl Roster {
    pub fn new(settings: &Settings, store: &Store, conversation: Option<&Conversation>) -> Arc<Self> {
        let meter = Meter::new(store, conversation, &settings.limits);
        Arc::new(Self { settings: settings.clone(), meter })
    }

    /// The model called `name`, with the fallbacks that it may have.
    pub fn cast(self: &Arc<Self>, role: &'static str, name: &str) -> Arc<dyn Model> {
        self.chain(role, self.settings.chain(name))
    }

    pub fn chain(self: &Arc<Self>, role: &'static str, names: Vec<String>) -> Arc<dyn Model> {
        let state = Mutex::new(State { current: names[0].clone(), ..State::default() });
        Arc::new(Chain { roster: self.clone(), role, names, state })
    }
}

struct Chain {
    roster: Arc<Roster>,
    role: &'static str,
    names: Vec<String>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The one that the user was last told of.
    current: String,
    /// The one whose window the requests are made for.
    prepared: String,
    /// Those that cannot serve this task at all, as for a wrong key.
    lost: HashSet<String>,
    /// The last reply broke off.
    has_broken: bool,
}

impl Chain {
    fn load(&self, name: &str) -> Result<Arc<dyn Model>, ModelError> {
        let (settings, mut loaded) = (&self.roster.settings, lock(&self.roster.settings.loaded));
        let is_followed = self.role == "quick" || self.names.last().is_some_and(|last| last != name);
        let key = (name.to_owned(), is_followed && !matches!(settings.choose(name), Ok(Choice::Builtin(_))));
        if let Some(model) = loaded.get(&key) {
            return Ok(model.clone());
        }
        let model = settings.model(name, key.1).map_err(|error| ModelError::Failed(error.to_string()))?;
        Ok(loaded.entry(key).or_insert(model).clone())
    }

    async fn ask(&self, name: &str, request: &Request<'_>, events: &Events) -> Result<Reply, ModelError> {
        let model = self.load(name)?;
        // Some servers would cut the request without a word.
        let window = model.prepare(events).await?.window;
        if lock(&self.state).prepared != name && request.tokens() > window * 9 / 10 {
            return Err(ModelError::Overflow { window: Some(window) });
        }
        let reply = self.roster.meter.respond(self.role, &*model, request, events).await?;
        let is_broken = reply.cut == Some(Cut::Connection);
        if std::mem::replace(&mut lock(&self.state).has_broken, is_broken) && is_broken && self.names.len() > 1 {
            self.roster.meter.store.rest(name, REST).map_err(failed)?;
        }
        Ok(reply)
    }

    /// Those that are not resting, or else all. Says so if the first of them is another than before.
    fn ready(&self, events: &Events) -> Result<Vec<&String>, ModelError> {
        let rests =
            if self.names.len() > 1 { self.roster.meter.store.rests().map_err(failed)? } else { HashMap::new() };
        let is_ready = |name: &&String| !rests.contains_key(*name) && !lock(&self.state).lost.contains(*name);
        let ready = Some(Vec::from_iter(self.names.iter().filter(is_ready))).filter(|ready| !ready.is_empty());
        let ready = ready.unwrap_or_else(|| self.names.iter().collect());
        let before = std::mem::replace(&mut lock(&self.state).current, ready[0].clone());
        match rests.get(&before) {
            _ if before == *ready[0] => {}
            Some(rest) => events.notice(format!(
                "{before} failed and rests for another {}, so {} answers.",
                span(*rest),
                ready[0]
            )),
            None => events.notice(format!("Back on {}.", ready[0])),
        }
        Ok(ready)
    }
}

#[async_trait]
impl Model for Chain {
    fn name(&self) -> &str {
        &self.names[0]
    }

    async fn prepare(&self, events: &Events) -> Result<Profile, ModelError> {
        let name = self.ready(events)?[0];
        lock(&self.state).prepared.clone_from(name);
        self.load(name)?.prepare(events).await
    }

    async fn respond(&self, request: &Request<'_>, events: &Events) -> Result<Reply, ModelError> {
        let mut ready = self.ready(events)?.into_iter().peekable();
        while let Some(name) = ready.next() {
            let answered = self.ask(name, request, events).await;
            let (what, rest) = match &answered {
                Err(ModelError::Unavailable { what, rest, .. }) if self.names.len() > 1 && !rest.is_zero() => {
                    self.roster.meter.store.rest(name, *rest).map_err(failed)?;
                    (what.clone(), format!(" for {}", span(*rest)))
                }
                Err(error @ ModelError::Unavailable { .. }) => (error.to_string(), String::new()),
                _ => return answered,
            };
            let Some(next) = ready.peek() else { return answered };
            lock(&self.state).lost.extend(rest.is_empty().then(|| name.clone()));
            lock(&self.state).current.clone_from(next);
            events.notice(format!("{what} Switching to {next}{rest}."));
            events.send(Event::Waiting);
        }
        unreachable!("the last model's answer is returned")
    }
}
