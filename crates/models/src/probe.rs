//! Asking a server what it really offers. A model's name says nothing about the window it is served with.

use std::path::Path;
use std::time::Duration;

use prentice_core::dialect::Dialect;
use prentice_core::model::ModelError;
use serde_json::Value;

use crate::facts::size;
use crate::{Facts, Protocol, Remote};

/// Ollama's window for a model that is not loaded yet. It truncates silently, so no overflow would correct a guess.
const OLLAMA_WINDOW: usize = 4096;
/// How long a hosted provider's word holds. A local server can be restarted with another model at any time.
const FRESH: Duration = Duration::from_secs(86_400);

impl Remote {
    /// What is known of the model, and its dialect. What a hosted provider says is kept in the folder `cache`.
    pub(crate) async fn probe(&self, cache: &Path) -> (Facts, Dialect) {
        let (is_local, given) = (self.endpoint.is_local(), self.endpoint.tools);
        let is_said =
            self.facts.context_window.is_some() && given.is_some() && (is_local || self.facts.price.is_some());
        if is_said || self.endpoint.vendor.is_some_and(|known| !known.tells) {
            return (self.facts(Facts::default()), given.unwrap_or(Dialect::Native));
        }
        let path = cache.join(blake3::hash(format!("{} {}", self.base, self.model).as_bytes()).to_hex().as_str());
        let is_fresh = path
            .metadata()
            .and_then(|found| found.modified())
            .is_ok_and(|time| time.elapsed().is_ok_and(|age| age < FRESH));
        let kept =
            || serde_json::from_slice::<(Facts, Dialect)>(&std::fs::read(&path).ok()?).ok().filter(|_| !is_local);
        let (told, dialect) = match kept().filter(|_| is_fresh) {
            Some(kept) => kept,
            None => {
                let (told, dialect) = self.ask().await;
                let has_told = told.context_window.is_some() || told.price.is_some();
                // A vendor that says nothing has had a bad moment, and what it said before is better than that.
                if !is_local && (has_told || self.endpoint.vendor.is_none()) {
                    let json = serde_json::to_vec(&(&told, dialect));
                    let _ = std::fs::create_dir_all(cache).and_then(|()| std::fs::write(&path, json?));
                }
                kept().filter(|_| !has_told).unwrap_or((told, dialect))
            }
        };
        (self.facts(told), given.unwrap_or(dialect))
    }

    /// Null unless the server soon answers with JSON.
    async fn get(&self, url: String) -> Value {
        self.fetch(self.client.get(url).timeout(Duration::from_secs(3))).await.unwrap_or_default()
    }

    fn listing(&self) -> String {
        format!("{}/models{}", self.base, if self.protocol == Protocol::Anthropic { "?limit=1000" } else { "" })
    }

    async fn ask(&self) -> (Facts, Dialect) {
        let (root, model) = (self.base.trim_end_matches("/v1"), &*self.model);
        let entry = async || find(&self.get(self.listing()).await["data"], "id", model);
        if self.endpoint.vendor.is_some() {
            return (Facts::of_listing(&entry().await), Dialect::Native);
        }
        // llama.cpp drops `tools` without a word when the model's template has none.
        let props = self.get(format!("{root}/props")).await;
        let caps = &props["chat_template_caps"];
        let lacks_tools = caps["supports_tools"] == false || caps["supports_tool_calls"] == false;
        let mut window = size(&props["default_generation_settings"]["n_ctx"]);
        let listed = if window.is_none() || lacks_tools { entry().await } else { Value::Null };
        let told = Facts::of_listing(&listed);
        window = window.or(told.context_window);
        if window.or(self.facts.context_window).is_none() {
            let listed = find(&self.get(format!("{root}/api/v0/models")).await["data"], "id", model);
            window = size(&listed["loaded_context_length"]);
        }
        if window.or(self.facts.context_window).is_none() {
            let loaded = &self.get(format!("{root}/api/ps")).await["models"];
            window = loaded
                .is_array()
                .then(|| size(&find(loaded, "name", model)["context_length"]).unwrap_or(OLLAMA_WINDOW));
        }
        let dialect =
            if lacks_tools { Dialect::for_size(listed["meta"]["n_params"].as_u64()) } else { Dialect::Native };
        (Facts { context_window: window, ..told }, dialect)
    }
}

/// The models that a server lists.
pub async fn served_models(mut server: Remote) -> Result<Vec<(String, Facts)>, ModelError> {
    let patience = Duration::from_secs(if server.endpoint.is_local() { 3 } else { 20 });
    let listed = server.fetch::<Value>(server.client.get(server.listing()).timeout(patience)).await;
    let listed =
        listed.map_err(|setback| ModelError::Failed(<[String; 2]>::from(server.explain(&setback)).join(" ")))?;
    let model = |entry: &Value| {
        // Gemini lists `models/NAME`.
        server.model = entry["id"].as_str()?.trim_start_matches("models/").into();
        Some((server.model.clone(), server.facts(Facts::of_listing(entry))))
    };
    Ok(listed["data"].as_array().into_iter().flatten().filter_map(model).collect())
}

/// The entry for `model`. A server with one model answers to any name.
fn find(list: &Value, key: &str, model: &str) -> Value {
    let list = list.as_array().map_or(&[][..], Vec::as_slice);
    let named = list.iter().find(|entry| {
        entry[key].as_str().is_some_and(|name| name == model || name.strip_suffix(":latest") == Some(model))
    });
    named.or(list.first().filter(|_| list.len() == 1 && key == "id")).cloned().unwrap_or_default()
}
