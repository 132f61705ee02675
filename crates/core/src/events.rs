//! The sending end of the event stream.

use std::sync::{Arc, Mutex};

use tokio::sync::mpsc;

use crate::protocol::Event;
use crate::secrets::{Secrets, Veil};

/// A task goes on when nobody listens.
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
    /// The text since the last request.
    said: String,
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
                self.said += &text;
                let (reasoning, text) = (self.reasoning.flush(), self.text.push(&text));
                self.send(reasoning, text);
            }
            mut other => {
                self.flush();
                matches!(other, Event::Waiting).then(|| self.said.clear());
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
        let veils =
            Veils { sender: self.sender.clone(), text: secrets.veil(), reasoning: secrets.veil(), said: String::new() };
        Self { sender: self.sender.clone(), veils: Some(Arc::new(veils.into())) }
    }

    /// What the model has written of the reply that this is for.
    pub(crate) fn said(&self) -> String {
        self.veils.iter().map(|veils| crate::lock(veils).said.clone()).collect()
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
        self.send(Event::Memory { text: text.into(), evidence: String::new(), undo: Vec::new() });
    }

    pub fn progress(&self, label: &str, done: usize, total: usize) {
        self.send(Event::Progress { label: label.into(), done: done as u64, total: total as u64, bytes: false });
    }
}
