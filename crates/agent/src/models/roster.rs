//! The models of one task. A role gets a chain of them, in which one that fails rests while the next answers.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use prentice_core::lock;
use prentice_core::model::{Model, ModelError, Profile, Reply, Request};
use prentice_core::protocol::{Event, Events};
use prentice_core::text::span;
use prentice_store::{Conversation, Store};

use super::meter::{Meter, failed};
use crate::settings::Settings;

/// The only source of models, so that none is asked past the ledger.
pub struct Roster {
    settings: Settings,
    pub meter: Meter,
    /// Each is made when first needed, and once for all roles.
    loaded: Mutex<HashMap<String, Arc<dyn Model>>>,
}

impl Roster {
    pub fn new(settings: &Settings, store: &Store, conversation: Option<&Conversation>) -> Arc<Self> {
        let meter = Meter::new(store, conversation, &settings.limits);
        Arc::new(Self { settings: settings.clone(), meter, loaded: Mutex::default() })
    }

    /// The model called `name`, with the fallbacks that it may have.
    pub fn cast(self: &Arc<Self>, role: &'static str, name: &str) -> Arc<dyn Model> {
        self.chain(role, self.settings.chain(name))
    }

    pub fn chain(self: &Arc<Self>, role: &'static str, names: Vec<String>) -> Arc<dyn Model> {
        Arc::new(Chain { roster: self.clone(), role, current: names[0].clone().into(), names, lost: Mutex::default() })
    }
}

struct Chain {
    roster: Arc<Roster>,
    role: &'static str,
    names: Vec<String>,
    /// The one that the user was last told of.
    current: Mutex<String>,
    /// Those that cannot serve this task at all, as for a wrong key.
    lost: Mutex<HashSet<String>>,
}

impl Chain {
    fn load(&self, name: &str) -> Result<Arc<dyn Model>, ModelError> {
        let (mut loaded, has_fallback) =
            (lock(&self.roster.loaded), self.names.last().is_some_and(|last| last != name));
        if let Some(model) = loaded.get(name) {
            return Ok(model.clone());
        }
        let model =
            self.roster.settings.model(name, has_fallback).map_err(|error| ModelError::Failed(error.to_string()))?;
        Ok(loaded.entry(name.into()).or_insert(model).clone())
    }

    /// Those that are not resting, or else all. Says so if the first of them is another than before.
    fn ready(&self, events: &Events) -> Result<Vec<&String>, ModelError> {
        let rests =
            if self.names.len() > 1 { self.roster.meter.store.rests().map_err(failed)? } else { HashMap::new() };
        let is_ready = |name: &&String| !rests.contains_key(*name) && !lock(&self.lost).contains(*name);
        let ready = Some(Vec::from_iter(self.names.iter().filter(is_ready))).filter(|ready| !ready.is_empty());
        let ready = ready.unwrap_or_else(|| self.names.iter().collect());
        let before = std::mem::replace(&mut *lock(&self.current), ready[0].clone());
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
        self.load(self.ready(events)?[0])?.prepare(events).await
    }

    async fn respond(&self, request: &Request<'_>, events: &Events) -> Result<Reply, ModelError> {
        let mut ready = self.ready(events)?.into_iter().peekable();
        while let Some(name) = ready.next() {
            let answered = self.roster.meter.respond(self.role, &*self.load(name)?, request, events).await;
            let (what, rest) = match &answered {
                Err(ModelError::Unavailable { what, rest, .. }) if self.names.len() > 1 && !rest.is_zero() => {
                    self.roster.meter.store.rest(name, *rest).map_err(failed)?;
                    (what.clone(), format!(" for {}", span(*rest)))
                }
                Err(error @ ModelError::Unavailable { .. }) => (error.to_string(), String::new()),
                _ => return answered,
            };
            let Some(next) = ready.peek() else { return answered };
            lock(&self.lost).extend(rest.is_empty().then(|| name.clone()));
            lock(&self.current).clone_from(next);
            events.notice(format!("{what} Switching to {next}{rest}."));
            events.send(Event::Waiting);
        }
        unreachable!("the last model's answer is returned")
    }
}
