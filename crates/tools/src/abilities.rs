//! `use`.

use async_trait::async_trait;
use prentice_core::tool::{Context, Output, Tool, ToolError, ToolSpec};
use serde::Deserialize;
use serde_json::Value;

use crate::{fail, parse, spec};

pub struct Use(pub Vec<Box<dyn Tool>>);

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
            args: Option<Value>,
        }
        let Arguments { name, args } = parse(arguments)?;
        let args = args.map(|args| args.as_str().map_or_else(|| args.to_string(), Into::into));
        match self.0.iter().find(|ability| ability.spec().name == name) {
            Some(ability) => ability.call(&args.unwrap_or_default(), context).await,
            None => fail(format!("there is no ability `{name}`. Search for one with recall")),
        }
    }
}
