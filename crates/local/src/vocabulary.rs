//! Text as tokens and back, for byte-level tokenizers with ChatML turns.

use std::collections::HashMap;

use candle_core::quantized::gguf_file::Content;
use candle_core::quantized::tokenizer::TokenizerFromGguf;
use prentice_core::dialect::tagged;
use tokenizers::Tokenizer;

use crate::Result;
use crate::convert::TOKENIZER;

pub struct Vocabulary {
    tokenizer: Tokenizer,
    /// What each token spells. Control tokens spell nothing.
    spellings: Vec<Vec<u8>>,
    start: u32,
    pub end: u32,
    /// A model that has a token for this was trained on tagged calls.
    pub knows_calls: bool,
}

/// The characters that byte-level tokenizers write bytes as: printable ones stand for themselves.
pub fn alphabet() -> impl Iterator<Item = (char, u8)> {
    let is_printable = |byte: &u8| matches!(byte, b'!'..=b'~' | 0xa1..=0xac | 0xae..);
    let shifted = ('\u{100}'..).zip((0..=255).filter(move |byte| !is_printable(byte)));
    (0..=255).filter(is_printable).map(|byte| (char::from(byte), byte)).chain(shifted)
}

impl Vocabulary {
    pub fn load(content: &Content) -> Result<Self> {
        let mut tokenizer: Tokenizer = match content.metadata.get(TOKENIZER) {
            Some(json) => json.to_string()?.parse()?,
            None => Tokenizer::from_gguf(content)?,
        };
        // Turn marks that stand in a file or a message stay text. The tags of calls are words of the model's.
        tokenizer.set_encode_special_tokens(true);
        let tags = [tagged::OPEN, tagged::CLOSE, "<tool_response>", "</tool_response>"];
        let known: Vec<_> = tags.into_iter().filter(|tag| tokenizer.token_to_id(tag).is_some()).collect();
        let added = tokenizer.get_added_tokens_decoder();
        let bytes: HashMap<_, _> = alphabet().collect();
        let spell = |id: u32| match tokenizer.id_to_token(id) {
            Some(token) if !added.contains_key(&id) || known.contains(&token.as_str()) => {
                token.chars().filter_map(|c| bytes.get(&c).copied()).collect()
            }
            _ => Vec::new(),
        };
        let spellings = (0..tokenizer.get_vocab_size(true) as u32).map(spell).collect();
        let mark = |mark| {
            tokenizer
                .token_to_id(mark)
                .ok_or("it does not use ChatML turns (<|im_start|>); serve it with llama.cpp or Ollama")
        };
        let (start, end) = (mark("<|im_start|>")?, mark("<|im_end|>")?);
        if !known.is_empty() && !content.metadata.contains_key(TOKENIZER) {
            // candle marks these as control tokens, which would be split into letters.
            let mut json: serde_json::Value = serde_json::from_str(&tokenizer.to_string(false)?)?;
            for token in json["added_tokens"]
                .as_array_mut()
                .into_iter()
                .flatten()
                .filter(|token| tags.iter().any(|tag| token["content"] == *tag))
            {
                token["special"] = false.into();
            }
            tokenizer = json.to_string().parse()?;
            tokenizer.set_encode_special_tokens(true);
        }
        Ok(Self { tokenizer, spellings, start, end, knows_calls: !known.is_empty() })
    }

    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        Ok(self.tokenizer.encode_fast(text, false)?.get_ids().into())
    }

    pub fn spell(&self, token: u32) -> &[u8] {
        self.spellings.get(token as usize).map_or(&[], Vec::as_slice)
    }

    pub fn open_turn(&self, role: &str) -> Result<Vec<u32>> {
        Ok([vec![self.start], self.encode(&format!("{role}\n"))?].concat())
    }

    pub fn close_turn(&self) -> Result<Vec<u32>> {
        Ok([vec![self.end], self.encode("\n")?].concat())
    }
}
