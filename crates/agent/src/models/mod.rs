//! From a model's name to the model.

mod meter;
mod roster;
mod routing;

use std::path::Path;
use std::sync::Arc;

pub(crate) use meter::{Meter, Metered, midnight};
use prentice_core::embedder::Embedder;
use prentice_core::model::{Model, Price};
use prentice_local::{Builtin, Encoder};
use prentice_models::{Embeddings, Endpoint, Remote, Served, known};
use prentice_store::Conversation;
pub(crate) use roster::{Loaded, Roster};
pub(crate) use routing::{Router, is_simple};

use crate::settings::Settings;
use crate::{Error, Result};

/// The built-in embedding models.
const ENGLISH: &str = "sentence-transformers/all-MiniLM-L6-v2";
const MULTILINGUAL: &str = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2";

pub(crate) enum Choice<'a> {
    /// With the repository or path, if one is named.
    Builtin(Option<&'a str>),
    Served {
        provider: &'a str,
        model: &'a str,
        endpoint: Box<Endpoint>,
    },
}

pub(crate) struct Solver {
    pub name: String,
    /// The user chose it for this conversation.
    pub is_chosen: bool,
    /// The one that last answered in it, if that is another.
    pub replaces: Option<String>,
}

impl Settings {
    /// A key that has turned up in the environment does not carry a conversation off the user's own machines.
    pub(crate) fn solver(&self, conversation: Option<&Conversation>, asked: Option<&str>) -> Result<Solver> {
        let [chosen, last] =
            [Conversation::chosen_model, Conversation::last_model].map(|model| conversation.map_or(Ok(None), model));
        let last = last?.filter(|last| !self.fallback.contains(last) && self.roles.get("quick") != Some(last));
        let chosen = asked.map(String::from).or(chosen?.filter(|name| self.choose(name).is_ok()));
        let kept = last.clone().filter(|last| self.model.is_none() && self.choose(last).is_ok() && self.is_local(last));
        let name = chosen.clone().or(kept).unwrap_or_else(|| self.default_model());
        Ok(Solver { is_chosen: chosen.is_some(), replaces: last.filter(|last| *last != name), name })
    }

    /// The configured model, else that of the first provider with a key, else the built-in one.
    pub fn default_model(&self) -> String {
        let is_ready = |endpoint: Endpoint| endpoint.key().is_some() && endpoint.base_url.is_some();
        let mut keyed = known().iter().filter(|provider| self.endpoint(&provider.name).is_some_and(is_ready));
        let by_key = || keyed.find_map(|provider| Some(format!("{}/{}", provider.name, provider.model.as_ref()?)));
        self.model.clone().or_else(by_key).unwrap_or_else(|| "builtin".into())
    }

    /// The user's own, then the well-known ones.
    pub fn provider_names(&self) -> impl Iterator<Item = &String> {
        let own = self.providers.keys().filter(|name| known().iter().all(|known| known.name != **name));
        own.chain(known().iter().map(|known| &known.name))
    }

    pub fn endpoint(&self, provider: &str) -> Option<Endpoint> {
        let (own, stored) = (self.providers.get(provider).cloned(), &self.stored().values);
        let mut endpoint = match known().iter().find(|known| known.name == provider) {
            Some(known) => own.unwrap_or_default().or(known, |name| stored.contains_key(name)),
            None => own?,
        };
        endpoint.api_key = endpoint.api_key.or_else(|| stored.get(endpoint.api_key_env.as_ref()?).cloned());
        endpoint.ca_file = endpoint.ca_file.map(|path| self.home.join(path));
        Some(endpoint)
    }

    pub fn is_local(&self, name: &str) -> bool {
        !matches!(self.choose(name), Ok(Choice::Served { endpoint, .. }) if !endpoint.is_local())
    }

    pub fn is_free(&self, name: &str) -> bool {
        self.models
            .get(name)
            .and_then(|facts| facts.price)
            .map_or(self.is_local(name), |price| price == Price::default())
    }

    /// `name`, and then its fallbacks. Only for the configured `model` does the list lead off the user's own machines.
    fn chain(&self, name: &str) -> Vec<String> {
        let may_leave = self.model.as_deref() == Some(name) || !self.is_local(name);
        let others = self.fallback.iter().filter(|other| *other != name && (may_leave || self.is_local(other)));
        [name].into_iter().map(Into::into).chain(others.cloned()).collect()
    }

    pub fn remote(&self, provider: &str, model: &str, endpoint: Endpoint) -> Result<Remote> {
        let facts = self.models.get(&format!("{provider}/{model}")).cloned().unwrap_or_default();
        Ok(Remote::new(provider, model, endpoint, facts)?)
    }

    pub(crate) fn choose<'a>(&self, name: &'a str) -> Result<Choice<'a>> {
        let (provider, model) = name.split_once('/').unwrap_or((name, ""));
        match self.endpoint(provider).map(Box::new) {
            _ if provider == "builtin" => Ok(Choice::Builtin(Some(model).filter(|model| !model.is_empty()))),
            Some(endpoint) if !model.is_empty() => Ok(Choice::Served { provider, model, endpoint }),
            None if name.starts_with(['/', '.']) || Path::new(name).exists() => Ok(Choice::Builtin(Some(name))),
            _ => {
                let providers = Vec::from_iter(self.provider_names().map(String::as_str));
                Err(Error::Usage(format!(
                    "`{name}` is not a model. Write PROVIDER/MODEL, `builtin`, `builtin/REPO` or a path. The providers are {}; \
                     `prentice setup` adds one.",
                    providers.join(", ")
                )))
            }
        }
    }

    fn model(&self, name: &str, has_fallback: bool) -> Result<Arc<dyn Model>> {
        Ok(match self.choose(name)? {
            Choice::Builtin(choice) => Arc::new(Builtin::new(name, choice)),
            Choice::Served { provider, model, endpoint } => {
                let mut remote = self.remote(provider, model, *endpoint)?;
                remote.has_fallback = has_fallback;
                Arc::new(Served::new(remote, self.home.join("caches/models")))
            }
        })
    }

    /// The same model, by a name that holds in any folder.
    pub fn locate_model(&self, name: &str) -> String {
        match self.choose(name) {
            Ok(Choice::Builtin(Some(path))) => {
                Path::new(path).canonicalize().map_or(name.into(), |path| path.display().to_string())
            }
            _ => name.into(),
        }
    }

    /// The fallbacks, and the models that are set for the roles that exist.
    pub fn other_models(&self) -> impl Iterator<Item = &String> {
        let roles = ["summarizer", "quick"].iter().chain(&prentice_learn::lesson::ROLES);
        roles.filter_map(|role| self.roles.get(*role)).chain(&self.fallback)
    }

    pub fn embedder(&self) -> Result<Option<Arc<dyn Embedder>>> {
        let Some(name) = self.search.embeddings.as_deref().filter(|name| *name != "off") else { return Ok(None) };
        let choice = if name == "multilingual" { Ok(Choice::Builtin(Some(MULTILINGUAL))) } else { self.choose(name) };
        Ok(Some(
            match choice.map_err(|error| Error::Failed(format!("embeddings under [search] in config.toml: {error}")))? {
                Choice::Builtin(choice) => Arc::new(Encoder::new(choice.unwrap_or(ENGLISH))),
                Choice::Served { provider, model, endpoint } => {
                    Arc::new(Embeddings::new(self.remote(provider, model, *endpoint)?))
                }
            },
        ))
    }
}
