//! What is said to a model and what comes back.

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use crate::protocol::Events;
use crate::text::tokens;
use crate::tool::{Output, ToolSpec};

#[async_trait]
pub trait Model: Send + Sync {
    /// `PROVIDER/MODEL`, for the ledger.
    fn name(&self) -> &str;

    /// Loads the model or asks its server about it. Later calls return at once.
    async fn prepare(&self, events: &Events) -> Result<Profile, ModelError>;

    /// Streams text to `events` and returns the whole reply. Dropping the future cancels it.
    async fn respond(&self, request: &Request<'_>, events: &Events) -> Result<Reply, ModelError>;
}

#[derive(Debug, Clone, Copy)]
pub struct Profile {
    /// The tokens that the model really accepts, prompt and reply together.
    pub window: usize,
    /// Too small to follow JSON tools: see [`crate::dialect::Dialect::Shell`].
    pub small: bool,
    /// `None` if it is not known.
    pub price: Option<Price>,
}

/// US dollars for a million tokens.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Price {
    pub input: f64,
    pub output: f64,
    /// For reading the cache, and for writing it. Unset, they are `input`.
    pub cached: Option<f64>,
    pub written: Option<f64>,
}

impl Price {
    pub fn of(self, usage: Usage) -> f64 {
        let plain = usage.input.saturating_sub(usage.cached).saturating_sub(usage.written);
        let cache = usage.cached as f64 * self.cached.unwrap_or(self.input)
            + usage.written as f64 * self.written.unwrap_or(self.input);
        (plain as f64 * self.input + cache + usage.output as f64 * self.output) / 1e6
    }
}

#[derive(Debug, thiserror::Error)]
pub enum ModelError {
    #[error("The request does not fit the model's context window.")]
    Overflow { window: Option<usize> },
    /// The fault is not in the request, so another model may answer. This one should be left alone for `rest`.
    #[error("{what} {advice}")]
    Unavailable { what: String, advice: String, rest: std::time::Duration },
    /// A cap on spending is reached.
    #[error("{0}")]
    OutOfBudget(String),
    #[error("{0}")]
    Failed(String),
}

#[derive(Default)]
pub struct Request<'a> {
    /// The role's own prompt.
    pub system: &'a str,
    /// The user's standing orders.
    pub orders: &'a str,
    pub tools: &'a [ToolSpec],
    pub messages: Vec<Message>,
    /// How many of them hiding more outputs will leave as they are, which makes them worth caching.
    pub settled: usize,
}

impl<'a> Request<'a> {
    /// One question, with no tools.
    pub fn plain(system: &'a str, text: impl Into<String>) -> Self {
        Self { system, messages: vec![Message::user(text)], ..Self::default() }
    }

    pub fn system_text(&self) -> String {
        crate::text::paragraphs([self.system, self.orders])
    }

    pub fn tokens(&self) -> usize {
        let tools: usize = self.tools.iter().map(|tool| tokens(&tool.to_json().to_string())).sum();
        tools + tokens(self.system) + tokens(self.orders) + self.messages.iter().map(Message::tokens).sum::<usize>()
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum Message {
    /// `context` is what the runtime adds to the user's own words.
    User {
        text: String,
        context: String,
        images: Vec<Image>,
    },
    Assistant(Reply),
    /// `output` is as the model is to see it: cut or masked already.
    Tool {
        id: String,
        output: Output,
    },
}

impl Message {
    pub fn user(text: impl Into<String>) -> Self {
        Self::User { text: text.into(), context: String::new(), images: Vec::new() }
    }

    pub fn tokens(&self) -> usize {
        4 + match self {
            Self::User { text, context, images } => tokens(text) + tokens(context) + images.len() * Image::TOKENS,
            Self::Assistant(reply) => {
                let calls: usize = reply.calls.iter().map(|call| 8 + tokens(&call.arguments)).sum();
                calls + tokens(&reply.text) + tokens(&reply.reasoning)
            }
            Self::Tool { output, .. } => tokens(&output.to_text()) + output.image.as_ref().map_or(0, |_| Image::TOKENS),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Image {
    /// A `data:` URL.
    pub url: std::sync::Arc<str>,
}

impl Image {
    /// Providers scale images down, so the cost does not follow the file's size.
    pub const TOKENS: usize = 1200;
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Reply {
    pub text: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub reasoning: String,
    pub calls: Vec<Call>,
    pub usage: Usage,
    /// `PROVIDER/MODEL` that wrote it.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub model: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub original: Option<Original>,
    #[serde(skip)]
    pub cut: Option<Cut>,
}

/// A reply in its protocol's own form, with what only its model can read, such as signed thoughts.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Original {
    pub protocol: String,
    pub parts: Vec<serde_json::Value>,
    /// What came before it has been shortened since, which breaks some signatures.
    #[serde(skip)]
    pub is_displaced: bool,
}

impl Reply {
    pub fn flaw(&self) -> Option<Cut> {
        self.cut.or((self.calls.is_empty() && self.text.trim().is_empty()).then_some(Cut::Empty))
    }
}

/// Why a reply ended before it was whole.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Cut {
    #[error("the model's output token limit cut its reply off")]
    Limit,
    #[error("the connection ended before the reply was whole")]
    Connection,
    #[error("the model or its connection stopped in the middle of a tool call")]
    MidCall,
    #[error("the provider's content filter stopped the reply")]
    Filtered,
    #[error("the model sent an empty reply")]
    Empty,
    #[error("the model left a placeholder in its command; say more exactly what you want, or use a larger model")]
    Unfilled,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Call {
    pub id: String,
    pub name: String,
    /// JSON exactly as the model wrote it, which may be malformed.
    pub arguments: String,
}

impl Call {
    /// What the ledger books it under: the tool, or what `use` used.
    pub fn tool(&self) -> String {
        let used = || {
            Some(format!("use {}", serde_json::from_str::<serde_json::Value>(&self.arguments).ok()?["name"].as_str()?))
        };
        crate::text::one_line(&(self.name == "use").then(used).flatten().unwrap_or_else(|| self.name.clone()), 30)
    }

    /// The tool's name and the values of its arguments, without JSON's escapes.
    pub fn to_text(&self) -> String {
        let arguments: serde_json::Map<_, _> = serde_json::from_str(&self.valid_arguments()).unwrap_or_default();
        let values = arguments.values().map(|value| value.as_str().map_or_else(|| value.to_string(), Into::into));
        format!("{}: {}", self.name, values.collect::<Vec<_>>().join(" "))
    }

    /// Servers parse the calls in a history and refuse the whole request over a malformed one.
    pub fn valid_arguments(&self) -> std::borrow::Cow<'_, str> {
        match serde_json::from_str::<&serde_json::value::RawValue>(&self.arguments) {
            Ok(json) if json.get().starts_with('{') => self.arguments.as_str().into(),
            _ => serde_json::json!({ "malformed": self.arguments }).to_string().into(),
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    /// All prompt tokens, cached ones included.
    pub input: u64,
    pub cached: u64,
    pub output: u64,
    /// Prompt tokens that were written to the cache, where that has a price of its own.
    #[serde(skip_serializing_if = "is_zero")]
    pub written: u64,
    /// In US dollars.
    #[serde(skip_serializing_if = "is_zero")]
    pub cost: f64,
}

fn is_zero<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Usage {
    pub fn total(self) -> u64 {
        self.input.saturating_add(self.output)
    }
}

impl std::ops::AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        self.input = self.input.saturating_add(other.input);
        self.cached = self.cached.saturating_add(other.cached);
        self.output = self.output.saturating_add(other.output);
        self.written = self.written.saturating_add(other.written);
        self.cost += other.cost;
    }
}
