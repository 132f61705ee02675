//! What is recorded of a conversation. These types are the stored format.

use serde::{Deserialize, Serialize};

use crate::model::{Reply, Usage};
use crate::protocol::Outcome;
use crate::tool::{Captured, Output};

pub trait Journal: Send + Sync {
    fn append(&self, entry: &Entry) -> Result<(), JournalError>;

    /// Adds a model call to the usage ledger.
    fn spend(&self, role: &str, model: &str, usage: Usage) -> Result<(), JournalError>;
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct JournalError(pub String);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Entry {
    /// Fixes the prefix for the whole conversation.
    Start {
        system: String,
        orders: String,
    },
    User(Said),
    /// `estimate` is the request's size as estimated, for comparison with the reported usage.
    Assistant {
        reply: Reply,
        estimate: usize,
    },
    /// The call is about to run.
    Running {
        id: String,
    },
    /// `limit` is the tokens of it that the model is shown.
    Output {
        id: String,
        output: Output,
        limit: usize,
    },
    /// Advice from the runtime, shown with the newest message.
    Guidance {
        text: String,
    },
    /// Outputs up to this step are shown as stubs.
    Masked {
        through: u32,
    },
    /// The first `items` items are shown as this summary, with `limit` tokens for earlier requests.
    Folded {
        items: usize,
        summary: String,
        limit: usize,
    },
    End {
        outcome: Outcome,
        reason: Option<String>,
    },
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Said {
    pub text: String,
    /// What the runtime adds: the date, a look at the workspace, the ends of an attachment.
    pub context: String,
    pub attachment: Option<Captured>,
}
