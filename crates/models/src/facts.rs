//! What is known of one model: from the settings, else from its provider, else from `models.toml`.

use std::collections::HashMap;

use prentice_core::model::Price;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// A `[models."PROVIDER/MODEL"]` table.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Facts {
    pub context_window: Option<usize>,
    pub max_output: Option<usize>,
    pub price: Option<Price>,
    /// It takes Anthropic's adaptive thinking.
    pub thinks: Option<bool>,
    /// How hard it is to reason, in its provider's word.
    pub effort: Option<String>,
    /// More fields for each request.
    pub body: Map<String, Value>,
}

impl Facts {
    pub fn or(self, other: Self) -> Self {
        Self {
            context_window: self.context_window.or(other.context_window),
            max_output: self.max_output.or(other.max_output),
            price: self.price.or(other.price),
            thinks: self.thinks.or(other.thinks),
            ..self
        }
    }

    /// A snapshot such as `gpt-5.5-2026-04-23` is its model.
    pub(crate) fn of_table(model: &str) -> Self {
        let undated = model.rsplit_once("-20").filter(|(_, date)| date.len() >= 6).map_or(model, |(name, _)| name);
        let start = format!("\"{undated}\" ");
        let line = include_str!("models.toml").lines().find(|line| line.starts_with(&start));
        let row: HashMap<String, Self> = toml_edit::de::from_str(line.unwrap_or_default()).expect("the table is valid");
        row.into_values().next().unwrap_or_default()
    }

    /// From an entry of a provider's list of models.
    pub(crate) fn of_listing(entry: &Value) -> Self {
        let first = |paths: &str| paths.split(' ').find_map(|path| size(entry.pointer(path)?));
        // OpenRouter writes dollars a token as text, and -1 for a router. xAI counts in ten-thousandths.
        let rate = |routed: &str, xai: &str| {
            let routed = entry["pricing"][routed].as_str().and_then(|text| text.parse::<f64>().ok());
            routed.map(|rate| rate * 1e6).or(entry[xai].as_f64().map(|rate| rate / 1e4)).filter(|rate| *rate >= 0.0)
        };
        let rates = rate("prompt", "prompt_text_token_price").zip(rate("completion", "completion_text_token_price"));
        Self {
            context_window: first(
                "/meta/n_ctx /max_model_len /max_input_tokens /context_length /context_window /max_context_length",
            ),
            max_output: first("/top_provider/max_completion_tokens /max_completion_tokens /max_tokens"),
            price: rates.map(|(input, output)| Price {
                input,
                output,
                cached: rate("input_cache_read", "cached_prompt_text_token_price"),
                written: rate("input_cache_write", ""),
            }),
            thinks: entry["capabilities"]["thinking"]["types"]["adaptive"]["supported"].as_bool(),
            ..Self::default()
        }
    }
}

pub(crate) fn size(value: &Value) -> Option<usize> {
    value.as_u64().filter(|size| *size > 0).map(|size| size as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_default_model_has_a_price_or_a_provider_that_tells_it() {
        let table: HashMap<String, Facts> = toml_edit::de::from_str(include_str!("models.toml")).unwrap();
        assert!(table.keys().all(|model| Facts::of_table(&format!("{model}-2026-04-23")).price.is_some()));
        for provider in crate::known() {
            let is_listed = |model: &String| table.contains_key(model) || provider.tells;
            assert!(provider.model.iter().all(is_listed), "{}", provider.name);
        }
    }
}
