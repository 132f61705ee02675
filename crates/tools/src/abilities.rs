//! `use`: calling an ability, or the script of a skill.

use std::sync::Arc;

use async_trait::async_trait;
use prentice_core::library::Library;
use prentice_core::tool::{Context, Output, Tool, ToolError, ToolSpec};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::code::CodeRun;
use crate::{fail, parse, spec};

/// The seconds that a skill's script may take.
const TIMEOUT: u32 = 1800;

pub struct Use {
    pub abilities: Vec<Box<dyn Tool>>,
    pub library: Arc<dyn Library>,
    /// A skill runs as any command does.
    pub runner: CodeRun,
}

#[async_trait]
impl Tool for Use {
    fn spec(&self) -> ToolSpec {
        spec("use")
    }

    async fn call(&self, arguments: &str, context: &Context<'_>) -> Result<Output, ToolError> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Arguments {
            name: String,
            #[serde(default)]
            args: Value,
            access: Option<Value>,
        }
        let Arguments { name, args, access } = parse(arguments)?;
        if let Some(ability) = self.abilities.iter().find(|ability| ability.spec().name == name) {
            let args =
                if args.is_null() { String::new() } else { args.as_str().map_or_else(|| args.to_string(), Into::into) };
            return ability.call(&args, context).await;
        }
        match self.library.command(&name, &args)? {
            Some(script) => {
                self.runner
                    .call(&json!({ "script": script, "access": access, "timeout": TIMEOUT }).to_string(), context)
                    .await
            }
            None => fail(format!("there is no ability or skill `{name}`. Search for one with recall")),
        }
    }
}
