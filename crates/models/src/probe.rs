//! Asking a server what it really offers. A model's name says nothing about the window it is served with.

use std::time::Duration;

use prentice_core::dialect::Dialect;
use serde_json::Value;

use crate::providers::{Endpoint, Server};

/// When a server does not tell. An overflow corrects it.
const ASSUMED_WINDOW: usize = 128_000;
/// Ollama's window for a model that is not loaded yet. It truncates silently, so no overflow would correct a guess.
const OLLAMA_WINDOW: usize = 4096;

impl Server {
    async fn get(&self, url: String) -> Value {
        let fetch = async {
            let response = self.request(reqwest::Method::GET, url).timeout(Duration::from_secs(3)).send().await.ok()?;
            let (ok, body) = (response.status().is_success(), response.bytes().await.ok()?);
            serde_json::from_slice(&body).ok().filter(|_| ok)
        };
        fetch.await.unwrap_or_default()
    }

    /// The window and the dialect, from the settings where they are given there.
    pub(crate) async fn probe(&self, endpoint: &Endpoint, model: &str) -> (usize, Dialect) {
        if let (Some(window), Some(dialect)) = (endpoint.context_window, endpoint.tools) {
            return (window, dialect);
        }
        let root = self.base.trim_end_matches("/v1");
        // llama.cpp drops `tools` without a word when the model's template has none.
        let props = self.get(format!("{root}/props")).await;
        let caps = &props["chat_template_caps"];
        let lacks_tools = caps["supports_tools"] == false || caps["supports_tool_calls"] == false;
        let mut window = endpoint.context_window.or(size(&props["default_generation_settings"]["n_ctx"]));
        let mut listed = Value::Null;
        if window.is_none() || lacks_tools {
            listed = find(&self.get(format!("{}/models", self.base)).await["data"], "id", model);
            let sizes = [
                &listed["meta"]["n_ctx"],
                &listed["max_model_len"],
                &listed["context_length"],
                &listed["context_window"],
            ];
            window = window.or(sizes.into_iter().find_map(size));
        }
        if window.is_none() {
            window = size(
                &find(&self.get(format!("{root}/api/v0/models")).await["data"], "id", model)["loaded_context_length"],
            );
        }
        if window.is_none() {
            let loaded = &self.get(format!("{root}/api/ps")).await["models"];
            window = loaded
                .is_array()
                .then(|| size(&find(loaded, "name", model)["context_length"]).unwrap_or(OLLAMA_WINDOW));
        }
        let found = if lacks_tools { Dialect::for_size(listed["meta"]["n_params"].as_u64()) } else { Dialect::Native };
        (window.unwrap_or(ASSUMED_WINDOW), endpoint.tools.unwrap_or(found))
    }
}

/// The names of the models that a server lists, or `None` if it does not answer as one.
pub async fn served_models(provider: &str, endpoint: &Endpoint) -> Option<Vec<String>> {
    let server = endpoint.connect(provider).ok()?;
    let listed = server.get(format!("{}/models", server.base)).await;
    Some(listed["data"].as_array()?.iter().filter_map(|model| Some(model["id"].as_str()?.into())).collect())
}

fn size(value: &Value) -> Option<usize> {
    value.as_u64().filter(|size| *size > 0).map(|size| size as usize)
}

/// The entry for `model`. A server with one model answers to any name.
fn find(list: &Value, key: &str, model: &str) -> Value {
    let list = list.as_array().map_or(&[][..], Vec::as_slice);
    let named = list.iter().find(|entry| {
        entry[key].as_str().is_some_and(|name| name == model || name.strip_suffix(":latest") == Some(model))
    });
    named.or(list.first().filter(|_| list.len() == 1 && key == "id")).cloned().unwrap_or_default()
}
