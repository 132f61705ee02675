//! `note` and `ask_user`.

use std::sync::Arc;

use async_trait::async_trait;
use prentice_core::environment::User;
use prentice_core::text::tokens;
use prentice_core::tool::{Context, Output, Tool, ToolError, ToolSpec};
use serde::Deserialize;

use crate::{fail, parse, spec};

pub struct Note;

#[async_trait]
impl Tool for Note {
    fn spec(&self) -> ToolSpec {
        spec("note")
    }

    async fn call(&self, arguments: &str, context: &Context<'_>) -> Result<Output, ToolError> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Arguments {
            text: String,
            /// Learning reads this from the call in the journal.
            #[serde(rename = "keep")]
            _keep: Option<bool>,
        }
        let Arguments { text, .. } = parse(arguments)?;
        if tokens(&text) > context.limit {
            return fail(format!("a note can have about {} tokens; shorten it. The old note stands", context.limit));
        }
        Ok(Output { note: Some(text), is_echo: true, ..Output::text("Noted.") })
    }
}

pub struct AskUser(pub Arc<dyn User>);

#[async_trait]
impl Tool for AskUser {
    fn spec(&self) -> ToolSpec {
        spec("ask_user")
    }

    async fn call(&self, arguments: &str, _: &Context<'_>) -> Result<Output, ToolError> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Arguments {
            question: String,
            choices: Option<Vec<String>>,
        }
        let Arguments { question, choices } = parse(arguments)?;
        self.0.ask(question, choices.unwrap_or_default()).await.map(Output::text)
    }
}
