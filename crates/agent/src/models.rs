//! From a model's name to the model.

use std::path::Path;
use std::sync::Arc;

use prentice_core::embedder::Embedder;
use prentice_core::model::Model;
use prentice_local::{Builtin, Encoder};
use prentice_models::{Chat, Embeddings, Endpoint, known};

use crate::settings::Settings;
use crate::{Error, Result};

/// The built-in embedding models.
const ENGLISH: &str = "sentence-transformers/all-MiniLM-L6-v2";
const MULTILINGUAL: &str = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2";

pub enum Choice<'a> {
    /// With the repository or path, if one is named.
    Builtin(Option<&'a str>),
    Served {
        provider: &'a str,
        model: &'a str,
        endpoint: Endpoint,
    },
}

impl Settings {
    /// The configured model, else that of the first provider with a key, else the built-in one.
    pub fn default_model(&self) -> String {
        let mut keyed = known()
            .iter()
            .filter(|provider| self.endpoint(&provider.name).is_some_and(|endpoint| endpoint.key().is_some()));
        let by_key = || keyed.find_map(|provider| Some(format!("{}/{}", provider.name, provider.model.as_ref()?)));
        self.model.clone().or_else(by_key).unwrap_or_else(|| "builtin".into())
    }

    pub fn endpoint(&self, provider: &str) -> Option<Endpoint> {
        let own = self.providers.get(provider).cloned();
        match known().iter().find(|known| known.name == provider) {
            Some(known) => Some(own.unwrap_or_default().or(&known.endpoint)),
            None => own,
        }
    }

    pub fn choose<'a>(&self, name: &'a str) -> Result<Choice<'a>> {
        let (provider, model) = name.split_once('/').unwrap_or((name, ""));
        match self.endpoint(provider) {
            _ if provider == "builtin" => Ok(Choice::Builtin(Some(model).filter(|model| !model.is_empty()))),
            Some(endpoint) if !model.is_empty() => Ok(Choice::Served { provider, model, endpoint }),
            None if name.starts_with(['/', '.']) || Path::new(name).exists() => Ok(Choice::Builtin(Some(name))),
            _ => {
                let providers: Vec<_> =
                    self.providers.keys().chain(known().iter().map(|known| &known.name)).map(String::as_str).collect();
                Err(Error::Usage(format!(
                    "`{name}` is not a model. Write PROVIDER/MODEL, `builtin`, `builtin/REPO` or a path. The providers are {}; \
                     `prentice setup` adds one.",
                    providers.join(", ")
                )))
            }
        }
    }

    pub fn model(&self, name: &str) -> Result<Arc<dyn Model>> {
        Ok(match self.choose(name)? {
            Choice::Builtin(choice) => Arc::new(Builtin::new(name, choice)),
            Choice::Served { provider, model, endpoint } => Arc::new(Chat::new(provider, model, endpoint)?),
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

    /// The models that are set for the roles that exist.
    pub fn used_roles(&self) -> impl Iterator<Item = &String> {
        ["summarizer"].iter().chain(&prentice_learn::lesson::ROLES).filter_map(|role| self.roles.get(*role))
    }

    pub fn embedder(&self) -> Result<Option<Arc<dyn Embedder>>> {
        let Some(name) = self.search.embeddings.as_deref().filter(|name| *name != "off") else { return Ok(None) };
        let choice = if name == "multilingual" { Ok(Choice::Builtin(Some(MULTILINGUAL))) } else { self.choose(name) };
        Ok(Some(
            match choice.map_err(|error| Error::Failed(format!("embeddings under [search] in config.toml: {error}")))? {
                Choice::Builtin(choice) => Arc::new(Encoder::new(choice.unwrap_or(ENGLISH))),
                Choice::Served { provider, model, endpoint } => Arc::new(Embeddings::new(provider, model, endpoint)?),
            },
        ))
    }
}
