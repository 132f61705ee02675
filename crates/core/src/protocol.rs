//! What front ends send and what they draw.

use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use crate::environment::Access;
use crate::model::Usage;
use crate::secrets::{Secrets, Veil};

#[derive(Debug, Clone, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Command {
    /// A correction, read before the next tool runs.
    Steer {
        text: String,
    },
    Cancel,
    /// Nobody will answer questions any more.
    Leave,
    /// Answers [`Event::Question`].
    Answer {
        id: u64,
        text: String,
    },
    /// Answers [`Event::GrantRequest`].
    Grant {
        id: u64,
        scope: Scope,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    Deny,
    Once,
    Conversation,
    /// Every conversation in this workspace.
    Always,
}

#[derive(Debug, Clone, Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Event {
    Started {
        conversation: String,
        model: String,
    },
    /// A request has gone to the model.
    Waiting,
    Text {
        text: String,
    },
    Reasoning {
        text: String,
    },
    /// What a model call cost, and which model answered it.
    Spent {
        model: String,
        usage: Usage,
    },
    /// Slow work other than a step, such as a download. `total` is 0 when unknown.
    Progress {
        label: String,
        done: u64,
        total: u64,
        bytes: bool,
    },
    Call {
        step: u32,
        name: String,
        arguments: String,
        subject: String,
    },
    Output {
        step: u32,
        text: String,
        failed: bool,
    },
    Notice {
        text: String,
    },
    /// One line on memory: what was recalled, learned, or found stale.
    Memory {
        text: String,
    },
    Question {
        id: u64,
        question: String,
        choices: Vec<String>,
    },
    GrantRequest {
        id: u64,
        access: Vec<Access>,
        reason: String,
    },
    Result(Report),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Done,
    Failed,
    Blocked,
    OutOfBudget,
    Cancelled,
}

impl std::fmt::Display for Outcome {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Done => "done",
            Self::Failed => "failed",
            Self::Blocked => "blocked",
            Self::OutOfBudget => "out of budget",
            Self::Cancelled => "cancelled",
        })
    }
}

/// How a task ended.
#[derive(Debug, Clone, Serialize)]
pub struct Report {
    pub outcome: Outcome,
    pub answer: String,
    pub conversation: String,
    /// Tool calls made.
    pub steps: u32,
    pub usage: Usage,
    /// Why the outcome is not `done`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// Workspace files that `undo` would put back.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub changed: Vec<String>,
    /// It failed because the model could not be reached, which may pass.
    #[serde(skip)]
    pub is_unanswered: bool,
}

impl Report {
    pub fn new(outcome: Outcome, reason: Option<String>) -> Self {
        let (answer, conversation, usage, changed) = Default::default();
        Self { outcome, answer, conversation, steps: 0, usage, reason, changed, is_unanswered: false }
    }

    /// Records something that was refused. A task that met a refusal is never `done`.
    pub fn block(&mut self, what: &str) {
        if self.outcome == Outcome::Done {
            self.outcome = Outcome::Blocked;
        }
        match &mut self.reason {
            Some(reason) if reason.contains(what) => {}
            Some(reason) => *reason = format!("{reason}\n{what}"),
            None => self.reason = Some(what.into()),
        }
    }
}

/// The sending end of the event stream. A task goes on when nobody listens.
#[derive(Clone)]
pub struct Events {
    sender: mpsc::UnboundedSender<Event>,
    veils: Option<Arc<Mutex<Veils>>>,
}

/// They hold back the end of a model's words while it may be the start of a secret.
struct Veils {
    sender: mpsc::UnboundedSender<Event>,
    text: Veil,
    reasoning: Veil,
}

impl Veils {
    fn send(&self, reasoning: String, text: String) {
        let events =
            [(!reasoning.is_empty(), Event::Reasoning { text: reasoning }), (!text.is_empty(), Event::Text { text })];
        events.into_iter().filter(|(has_words, _)| *has_words).for_each(|(_, event)| drop(self.sender.send(event)));
    }

    fn pass(&mut self, event: Event) {
        match event {
            Event::Reasoning { text } => {
                let text = self.reasoning.push(&text);
                self.send(text, String::new());
            }
            Event::Text { text } => {
                let (reasoning, text) = (self.reasoning.flush(), self.text.push(&text));
                self.send(reasoning, text);
            }
            mut other => {
                self.flush();
                // It may quote a server, which may quote a header.
                if let Event::Notice { text } = &mut other {
                    *text = self.text.push(text) + &self.text.flush();
                }
                let _ = self.sender.send(other);
            }
        }
    }

    fn flush(&mut self) {
        let (reasoning, text) = (self.reasoning.flush(), self.text.flush());
        self.send(reasoning, text);
    }
}

impl Drop for Veils {
    fn drop(&mut self) {
        self.flush();
    }
}

impl Events {
    pub fn channel() -> (Self, mpsc::UnboundedReceiver<Event>) {
        let (sender, receiver) = mpsc::unbounded_channel();
        (Self { sender, veils: None }, receiver)
    }

    /// For one reply of a model, with known secrets masked in its words.
    pub(crate) fn veiled(&self, secrets: &Secrets) -> Self {
        let veils = Veils { sender: self.sender.clone(), text: secrets.veil(), reasoning: secrets.veil() };
        Self { sender: self.sender.clone(), veils: Some(Arc::new(veils.into())) }
    }

    pub fn send(&self, event: Event) {
        match &self.veils {
            Some(veils) => crate::lock(veils).pass(event),
            None => drop(self.sender.send(event)),
        }
    }

    pub fn notice(&self, text: impl Into<String>) {
        self.send(Event::Notice { text: text.into() });
    }

    pub fn memory(&self, text: impl Into<String>) {
        self.send(Event::Memory { text: text.into() });
    }

    pub fn progress(&self, label: &str, done: usize, total: usize) {
        self.send(Event::Progress { label: label.into(), done: done as u64, total: total as u64, bytes: false });
    }
}
