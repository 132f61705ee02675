//! What the next request is made of.

use prentice_core::history::{History, Item};
use prentice_core::model::{Image, Message, Usage};
use prentice_core::text::tokens;
use prentice_learn::check::Prober;
use serde::Serialize;

use crate::prober::Sandboxed;
use crate::{Agent, Result, Which, briefing};

/// The next request of a conversation, without the user's next words.
#[derive(Serialize)]
pub struct Prompt {
    pub conversation: Option<String>,
    pub tokens: usize,
    /// The size that requests are kept under.
    pub budget: usize,
    pub parts: Vec<Part>,
    /// As the provider counted the last request.
    pub last: Option<Usage>,
}

#[derive(Serialize)]
pub struct Part {
    pub name: &'static str,
    /// It stays the same for the whole conversation.
    pub is_fixed: bool,
    pub tokens: usize,
    pub texts: Vec<String>,
}

impl Agent {
    /// [`Which::Latest`] is a new one if the workspace has none.
    pub fn prompt(&self, which: Which) -> Result<Prompt> {
        let (memory, budget) = (self.memory()?, self.settings()?.limits.budget(None, None).context);
        let conversation = match which {
            Which::New => None,
            Which::Latest => self.conversation(&memory.store, which).ok(),
            Which::Id(_) => Some(self.conversation(&memory.store, which)?),
        };
        let mut history = conversation.as_ref().map(|found| found.load()).transpose()?.unwrap_or_default().0;
        if history.system.is_empty() {
            let (reader, limit) =
                (Sandboxed::new(&self.places, memory.secrets.clone()), briefing::limit(budget, usize::MAX));
            let mut start =
                briefing::start(&|path| reader.open(path), &self.places, &memory.profile(true)?, limit, &self.events);
            start.mask(&memory.secrets);
            let start = History::from_iter([start]);
            (history.system, history.orders) = (start.system, start.orders);
        }
        let (specs, mut parts) = (prentice_tools::solver_specs(), Vec::<Part>::new());
        let request = history.request(specs);
        let mut add = |name, is_fixed, text: &str, tokens| match parts.iter_mut().find(|part| part.name == name) {
            _ if text.is_empty() => {}
            Some(part) => {
                part.tokens += tokens;
                part.texts.push(text.into());
            }
            None => parts.push(Part { name, is_fixed, tokens, texts: vec![text.into()] }),
        };
        let mut texts = Vec::from_iter(specs.iter().map(|spec| ("tools", spec.to_json().to_string())));
        texts
            .extend([("system prompt", request.system.into()), ("standing orders and profile", request.orders.into())]);
        let (fixed, mut images) = (texts.len(), 0);
        for (index, message) in request.messages.iter().enumerate() {
            match message {
                Message::User { text, .. } if index == 0 && history.is_folded() => {
                    texts.push(("summary", text.clone()))
                }
                Message::User { text, context, images: attached } => {
                    images += attached.len();
                    texts.extend([("your words", text.clone()), ("recalled and attached", context.clone())])
                }
                Message::Assistant(reply) => {
                    texts.extend([("reasoning", reply.reasoning.clone()), ("replies", reply.text.clone())]);
                    texts.extend(
                        reply.calls.iter().map(|call| ("tool calls", format!("{} {}", call.name, call.arguments))),
                    );
                }
                Message::Tool { output, .. } => {
                    texts.push(("tool outputs", output.to_text()));
                    images += usize::from(output.image.is_some());
                }
            }
        }
        texts.iter().enumerate().for_each(|(index, (name, text))| add(*name, index < fixed, text, tokens(text)));
        (0..images).for_each(|_| add("images", false, "[image]", Image::TOKENS));
        let last = history.items.iter().rev().find_map(|item| match item {
            Item::Turn { reply, .. } => Some(reply.usage).filter(|usage| usage.input > 0),
            _ => None,
        });
        let (conversation, tokens) = (conversation.map(|found| found.id), parts.iter().map(|part| part.tokens).sum());
        Ok(Prompt { conversation, tokens, budget, parts, last })
    }
}
