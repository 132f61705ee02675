//! Where a model is served.

use std::sync::LazyLock;

use prentice_core::dialect::Dialect;
use prentice_core::model::ModelError;
use serde::Deserialize;

use crate::http::{client, root_cause};

/// A `[providers.NAME]` table.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Endpoint {
    pub base_url: Option<String>,
    pub protocol: Option<String>,
    /// The key itself, as `setup` stores it. The variable wins if it is set.
    pub api_key: Option<String>,
    pub api_key_env: Option<String>,
    pub context_window: Option<usize>,
    /// How tools are offered; unset, the server is asked.
    pub tools: Option<Dialect>,
}

/// A provider that needs no entry in the settings.
#[derive(Deserialize)]
pub struct Known {
    pub name: String,
    pub model: Option<String>,
    #[serde(flatten)]
    pub endpoint: Endpoint,
}

pub fn known() -> &'static [Known] {
    #[derive(Deserialize)]
    struct Table {
        provider: Vec<Known>,
    }
    static TABLE: LazyLock<Table> =
        LazyLock::new(|| toml_edit::de::from_str(include_str!("providers.toml")).expect("the provider table is valid"));
    &TABLE.provider
}

impl Endpoint {
    /// Fills what is unset from a well-known provider. Its key and window belong to its own address.
    pub fn or(self, known: &Self) -> Self {
        if self.base_url.is_some() && self.base_url != known.base_url {
            return self;
        }
        Self {
            base_url: known.base_url.clone(),
            api_key_env: self.api_key_env.or_else(|| known.api_key_env.clone()),
            context_window: self.context_window.or(known.context_window),
            tools: self.tools.or(known.context_window.map(|_| Dialect::Native)),
            ..self
        }
    }

    pub fn key(&self) -> Option<String> {
        let keys =
            self.api_key_env.as_ref().and_then(|name| std::env::var(name).ok()).into_iter().chain(self.api_key.clone());
        keys.map(|key| key.trim().to_owned()).find(|key| !key.is_empty())
    }

    pub(crate) fn connect(&self, provider: &str) -> Result<Server, ModelError> {
        let wrong = |what: &str| ModelError::Failed(format!("[providers.{provider}] in config.toml {what}."));
        if let Some(protocol) = self.protocol.as_ref().filter(|protocol| *protocol != "chat") {
            return Err(wrong(&format!("has the protocol `{protocol}`, but only `chat` is supported")));
        }
        if self.context_window.is_some_and(|window| window < 2000) {
            return Err(wrong("has a context_window under 2000 tokens, which no task fits"));
        }
        let base = self.base_url.as_deref().ok_or_else(|| wrong("needs a base_url"))?.trim().trim_end_matches('/');
        let url = reqwest::Url::parse(base).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url
            .ok_or_else(|| wrong(&format!("has the base_url `{base}`, which is not an http:// or https:// address")))?;
        let client = client(&url).build().map_err(|error| wrong(&format!("cannot be used: {}", root_cause(&error))))?;
        Ok(Server { client, base: base.into(), key: self.key() })
    }
}

/// One pool of connections to one endpoint.
pub(crate) struct Server {
    client: reqwest::Client,
    pub base: String,
    pub key: Option<String>,
}

impl Server {
    pub fn request(&self, method: reqwest::Method, url: String) -> reqwest::RequestBuilder {
        let request = self.client.request(method, url);
        match &self.key {
            Some(key) => request.bearer_auth(key),
            None => request,
        }
    }
}
