//! What `recall` and `use` reach beyond the conversation that it is called in.

use async_trait::async_trait;

use crate::tool::{Context, ToolError};

#[async_trait]
pub trait Library: Send + Sync {
    /// Records, skills and past messages, as the model is to read them. Empty if none fits.
    async fn search(&self, query: &str) -> Result<String, ToolError>;

    /// A record with its evidence, a skill, or a past message in its context. `None` if nothing has this id.
    async fn open(&self, id: &str, summarise: bool, context: &Context<'_>) -> Result<Option<String>, ToolError>;

    /// The bash that runs a skill's script with these arguments. `None` if no skill has this name.
    fn command(&self, name: &str, args: &serde_json::Value) -> Result<Option<String>, ToolError>;
}
