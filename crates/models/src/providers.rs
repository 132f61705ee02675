//! Where a model is served.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::LazyLock;

use prentice_core::dialect::Dialect;
use reqwest::Url;
use serde::Deserialize;

use crate::{Protocol, Quirk};

/// A `[providers.NAME]` table.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Endpoint {
    pub base_url: Option<String>,
    pub protocol: Option<Protocol>,
    /// The key itself. The variable wins if it is set.
    pub api_key: Option<String>,
    /// The variable, or the stored secret, that holds the key.
    pub api_key_env: Option<String>,
    /// The header for the key, if it is not the protocol's own.
    pub key_header: Option<String>,
    pub headers: BTreeMap<String, String>,
    pub context_window: Option<usize>,
    /// How tools are offered; unset, the server is asked.
    pub tools: Option<Dialect>,
    pub quirks: BTreeSet<Quirk>,
    pub proxy: Option<String>,
    /// Certificate authorities to trust besides the system's.
    pub ca_file: Option<PathBuf>,
    /// Whether what is sent stays on the user's own machines. Unset, the address says.
    pub local: Option<bool>,
    /// For a hosted, well-known provider.
    #[serde(skip)]
    pub vendor: Option<&'static Known>,
}

/// A provider that needs no entry in the settings.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Known {
    pub name: String,
    /// Only a hosted provider has one.
    pub model: Option<String>,
    pub keys: Vec<String>,
    pub addresses: Vec<String>,
    pub(crate) tells: bool,
    pub(crate) marks: Vec<String>,
    base_url: Option<String>,
    path: Option<String>,
    protocol: Option<Protocol>,
    key_header: Option<String>,
    quirks: BTreeSet<Quirk>,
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

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

impl Known {
    /// Such as `OLLAMA_HOST=0.0.0.0`, or an Azure resource's endpoint.
    fn complete(&self, address: &str) -> String {
        let is_bare = !address.contains("://");
        let Ok(mut url) = Url::parse(&if is_bare { format!("http://{address}") } else { address.into() }) else {
            return address.into();
        };
        if is_bare && url.port().is_none() {
            let usual = self.base_url.as_deref().and_then(|base| Url::parse(base).ok());
            let _ = url.set_port(usual.as_ref().and_then(Url::port));
            let _ = url.set_scheme(usual.as_ref().map_or("https", Url::scheme));
        }
        if url.path() == "/" {
            url.set_path(self.path.as_deref().unwrap_or("/v1"));
        }
        url.into()
    }
}

impl Endpoint {
    /// Fills what is unset from a well-known provider. Its key is not sent to another address that the settings give.
    pub fn or(mut self, known: &'static Known, is_stored: impl Fn(&str) -> bool) -> Self {
        let host = |address: &Option<String>| Some(Url::parse(address.as_ref()?).ok()?.origin());
        let is_moved = |address: &Option<String>| known.base_url.is_some() && host(address) != host(&known.base_url);
        let key = known.keys.iter().find(|name| variable(name).is_some() || is_stored(name)).or(known.keys.first());
        let key = key.filter(|_| self.base_url.is_none() || !is_moved(&self.base_url)).cloned();
        let address = self.base_url.or_else(|| known.addresses.iter().find_map(|name| variable(name)));
        let base_url = address.map(|address| known.complete(address.trim())).or(known.base_url.clone());
        // What stands in for OpenAI speaks Chat Completions, and seldom more.
        let protocol = known.protocol.filter(|protocol| *protocol != Protocol::Responses || !is_moved(&base_url));
        self.quirks.extend(&known.quirks);
        let whole = Self {
            base_url,
            protocol: self.protocol.or(protocol),
            api_key_env: self.api_key_env.or(key),
            key_header: self.key_header.or(known.key_header.clone()),
            ..self
        };
        // At a private address it is the user's own server, of which nothing is known.
        Self { vendor: (known.model.is_some() && !whole.is_local()).then_some(known), ..whole }
    }

    pub fn key(&self) -> Option<String> {
        let given = self.api_key.as_ref().map(|key| key.trim().to_owned()).filter(|key| !key.is_empty());
        self.api_key_env.as_deref().and_then(variable).or(given)
    }

    /// On this machine, or on a private network.
    pub fn is_local(&self) -> bool {
        let url = self.base_url.as_deref().and_then(|base| Url::parse(base.trim()).ok());
        let is_private = |host: &str| match host.trim_matches(['[', ']']).parse() {
            // 100.64.0.0/10 is Tailscale's.
            Ok(IpAddr::V4(ip)) => {
                ip.is_loopback() || ip.is_private() || ip.is_unspecified() || ip.to_bits() >> 22 == 401
            }
            Ok(IpAddr::V6(ip)) => ip.is_loopback() || ip.is_unique_local(),
            Err(_) => {
                !host.contains('.') || [".local", ".lan", ".internal", ".ts.net"].iter().any(|end| host.ends_with(end))
            }
        };
        self.local.unwrap_or_else(|| url.as_ref().and_then(Url::host_str).is_some_and(is_private))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_completed_as_its_provider_means_it() {
        for (name, address, whole) in [
            ("ollama", "0.0.0.0", "http://0.0.0.0:11434/v1"),
            ("ollama", "box:9000", "http://box:9000/v1"),
            ("azure", "https://a.openai.azure.com/", "https://a.openai.azure.com/openai/v1"),
            ("openai", "gateway.example", "https://gateway.example/v1"),
            ("openai", "https://gateway.example/team/v2", "https://gateway.example/team/v2"),
        ] {
            assert_eq!(known().iter().find(|known| known.name == name).unwrap().complete(address), whole);
        }
    }
}
