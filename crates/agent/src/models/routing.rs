//! Giving a simple request to a cheap model, which hands it over at the first sign of a struggle.

use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use prentice_core::model::{Message, Model, ModelError, Profile, Reply, Request};
use prentice_core::protocol::{Event, Events};
use prentice_core::text::tokens;
use prentice_core::{cues, lock};

const MOST_TOKENS: usize = 50;
const MOST_TURNS: u32 = 4;

/// Short, one thing, and neither a correction nor work that takes judgement.
pub fn is_simple(text: &str) -> bool {
    let is_short = tokens(text) <= MOST_TOKENS && cues::sentences(text).count() <= 2 && !text.contains("```");
    is_short && !cues::has(text, "hard") && !cues::has(text, "correction")
}

pub struct Router {
    quick: Arc<dyn Model>,
    strong: Arc<dyn Model>,
    /// The turns that the quick model has had, until it hands over.
    turns: Mutex<Option<u32>>,
}

impl Router {
    pub fn new(quick: Arc<dyn Model>, strong: Arc<dyn Model>) -> Self {
        Self { quick, strong, turns: Mutex::new(Some(0)) }
    }

    fn hand_over(&self, why: &str, events: &Events) {
        *lock(&self.turns) = None;
        events.notice(format!("{} takes over from {}: {why}.", self.strong.name(), self.quick.name()));
    }
}

fn struggle(turns: u32, request: &Request<'_>) -> Option<&'static str> {
    let mut results = request.messages.iter().rev().map_while(|message| match message {
        Message::Tool { output, .. } => Some(output),
        _ => None,
    });
    match request.messages.last() {
        _ if turns == 0 => None,
        _ if turns >= MOST_TURNS => Some("the task is not as short as it seemed"),
        // A challenge from the runtime, or the user's steering.
        Some(Message::User { .. }) => Some("it had to be corrected"),
        _ => results.any(|output| output.failed && output.blocked.is_none()).then_some("a step failed"),
    }
}

#[async_trait]
impl Model for Router {
    fn name(&self) -> &str {
        self.strong.name()
    }

    async fn prepare(&self, events: &Events) -> Result<Profile, ModelError> {
        self.strong.prepare(events).await
    }

    async fn respond(&self, request: &Request<'_>, events: &Events) -> Result<Reply, ModelError> {
        let Some(turns) = *lock(&self.turns) else { return self.strong.respond(request, events).await };
        *lock(&self.turns) = Some(turns + 1);
        let why = match struggle(turns, request) {
            Some(why) => why.into(),
            None => match self.quick.respond(request, events).await {
                Ok(reply) => {
                    // The loop asks again.
                    reply.flaw().into_iter().for_each(|cut| self.hand_over(&cut.to_string(), events));
                    return Ok(reply);
                }
                Err(capped @ ModelError::OutOfBudget(_)) => return Err(capped),
                Err(ModelError::Unavailable { what, .. }) => what,
                Err(error) => error.to_string(),
            },
        };
        self.hand_over(why.trim_end_matches('.'), events);
        events.send(Event::Waiting);
        self.strong.respond(request, events).await
    }
}
