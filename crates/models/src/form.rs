//! What a server accepts, and how a request that it refused is mended.

use std::collections::BTreeSet;

use prentice_core::dialect::Dialect;
use prentice_core::model::Request;
use serde::Deserialize;

use self::Quirk::*;
use crate::refusal::{Cause, Refusal};

const SMALLEST_CAP: usize = 512;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Quirk {
    /// Each turn of the model must come back with reasoning, even if it had none.
    AlwaysReasoning,
    NoReasoning,
    /// Gemini wants a signature on the first call of each turn.
    SignedCalls,
    /// Mistral's call ids are nine letters or digits.
    ShortIds,
    /// The user cannot speak after themselves, or after a tool.
    AlternateRoles,
    /// An object must list its properties, and nothing has bounds.
    PlainSchemas,
    NoImages,
    NoStreamOptions,
    /// No field that a request can do without.
    NoExtras,
    /// Its own cap on a reply is too low for a file.
    OutputCap,
    /// The cap is called `max_completion_tokens`.
    CompletionTokens,
    /// It caches only up to a `cache_control` mark.
    CacheMarks,
    /// It takes `prompt_cache_key`.
    CacheKey,
}

/// The quirk that a refusal points to if it has a phrase of each list.
const SIGNS: [(&[&str], &[&str], Quirk); 10] = [
    (
        &["reasoning", "thinking"],
        &["missing", "must be passed", "required", "lack", "must include", "without"],
        AlwaysReasoning,
    ),
    (&["reasoning_", "'reasoning'", "\"reasoning\"", ".reasoning"], &[""], NoReasoning),
    (&["stream_options", "include_usage"], &[""], NoStreamOptions),
    (&["call id", "call_id"], &["length of 9"], ShortIds),
    (&["must alternate", "unexpected role"], &[""], AlternateRoles),
    (&["max_completion_tokens"], &["instead"], CompletionTokens),
    (&["schema", "grammar", "function_declarations", ".parameters"], &[""], PlainSchemas),
    (&["image", "multimodal", " vision"], &[""], NoImages),
    (
        &["unknown", "unrecognized", "unexpected", "not permitted", "not allowed", "support", "extra ", "additional"],
        &[""],
        NoExtras,
    ),
    (&["cache_control", "prompt_cache", "thinking", "encrypted_content"], &[""], NoExtras),
];
const NO_TOOLS: [&str; 5] = [
    "not support tools",
    "support tool use",
    "tools param requires",
    "enable-auto-tool-choice",
    "tools are not supported",
];
const BAD_SEAL: [&str; 6] =
    ["signature", "original response", "decrypt", "invalid_encrypted", "encrypted content", "of type 'reasoning'"];
const BAD_CAP: [&str; 7] = [
    "max_tokens",
    "max_completion_tokens",
    "max_output_tokens",
    "output tokens",
    "in the completion",
    "in the output",
    "for the completion",
];

#[derive(Debug, Clone)]
pub struct Form {
    pub dialect: Dialect,
    pub quirks: BTreeSet<Quirk>,
    /// The most tokens of a reply, if the request is to say.
    pub cap: Option<usize>,
    /// The signatures of so many messages have been refused.
    pub unsealed: usize,
}

impl Form {
    pub fn has(&self, quirk: Quirk) -> bool {
        self.quirks.contains(&quirk)
    }

    /// The forms that the server may accept instead, the likeliest first. The request is known to fit if `has_room`.
    pub fn mended(&self, refusal: &Refusal, request: &Request<'_>, has_room: bool) -> Vec<Self> {
        let with = |quirk: Quirk| {
            let mut form = self.clone();
            form.quirks.retain(|other| (*other, quirk) != (NoReasoning, AlwaysReasoning));
            form.quirks.insert(quirk);
            form
        };
        let mut forms = Vec::new();
        if self.dialect == Dialect::Native && refusal.says(&NO_TOOLS) {
            forms.push(Self { dialect: Dialect::Text, ..self.clone() });
        }
        if refusal.says(&BAD_SEAL) {
            let form = if refusal.says(&["thought_sig", "thought sig"]) { with(SignedCalls) } else { self.clone() };
            forms.push(Self { unsealed: request.messages.len(), ..form });
        }
        let signs = SIGNS.iter().filter(|(one, other, _)| refusal.says(one) && refusal.says(other));
        // llama.cpp and OpenRouter also name what they lack in a 500 or a 404, where common words mean nothing.
        let fits = |quirk: &Quirk| !refusal.is_overflow() && (*quirk != NoExtras || refusal.cause() == Cause::Request);
        forms.extend(signs.map(|(.., quirk)| *quirk).filter(fits).map(with));
        if has_room && refusal.says(&BAD_CAP) {
            let cap = self.cap.unwrap_or(8192);
            let named = refusal.numbers().filter(|number| (SMALLEST_CAP..cap).contains(number)).max();
            let lower = match refusal.is_overflow() {
                true => refusal.window().map_or(cap / 2, |window| (window / 4).min(cap / 2)),
                false => named.unwrap_or(cap / 2),
            };
            forms.extend((lower >= SMALLEST_CAP).then(|| Self { cap: Some(lower), ..self.clone() }));
        }
        forms
    }

    /// What the user should know of the change from `old`.
    pub fn news(&self, old: &Self) -> Option<&'static str> {
        if self.dialect != old.dialect {
            Some("The server has no native tools, so calls are written as text.")
        } else {
            (self.has(NoImages) && !old.has(NoImages))
                .then_some("The model refused an image, so it goes on without images.")
        }
    }
}
