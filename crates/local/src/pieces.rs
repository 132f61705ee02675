//! An encoder's tokenizer, ready in milliseconds.
//!
//! Indexing the 250,000 pieces of a multilingual Unigram model takes half a second, so each call
//! indexes only the pieces that occur in its texts. The tokens are the same.

use std::path::Path;

use serde::Deserialize;
use tokenizers::models::unigram::Unigram;
use tokenizers::models::wordlevel::WordLevel;
use tokenizers::models::wordpiece::WordPiece;
use tokenizers::{
    AddedToken, Model, NormalizerWrapper, OffsetReferential, OffsetType, PostProcessorWrapper, PreTokenizedString,
    PreTokenizer, PreTokenizerWrapper, Token, Tokenizer, TruncationParams,
};

use crate::Result;

/// Several times the usual, so that cutting a text by its bytes leaves enough tokens.
const BYTES_PER_TOKEN: usize = 16;

pub struct Splitter {
    /// Every step but the one from words to pieces.
    frame: Tokenizer,
    pieces: Pieces,
    most_bytes: usize,
}

enum Pieces {
    Greedy(WordPiece),
    Scored(Scored),
}

#[derive(Deserialize)]
struct Scored {
    vocab: Vec<(Box<str>, f64)>,
    unk_id: Option<usize>,
    #[serde(default)]
    byte_fallback: bool,
}

/// `tokenizer.json`. The library's own reader copies the vocabulary several times.
#[derive(Deserialize)]
struct Description<M> {
    #[serde(default)]
    added_tokens: Vec<Added>,
    normalizer: Option<NormalizerWrapper>,
    pre_tokenizer: Option<PreTokenizerWrapper>,
    post_processor: Option<PostProcessorWrapper>,
    model: M,
}

#[derive(Deserialize)]
struct Added {
    id: u32,
    #[serde(flatten)]
    token: AddedToken,
}

impl<M> Description<M> {
    fn build(self, pieces: fn(M) -> Pieces, most_tokens: usize) -> Result<Splitter> {
        let ids = self.added_tokens.iter().map(|added| (added.token.content.clone(), added.id));
        let mut frame = Tokenizer::new(WordLevel::builder().vocab(ids.collect()).build()?);
        frame
            .with_normalizer(self.normalizer)?
            .with_pre_tokenizer(self.pre_tokenizer)
            .with_post_processor(self.post_processor)
            .with_truncation(Some(TruncationParams { max_length: most_tokens, ..Default::default() }))?
            .add_tokens(self.added_tokens.into_iter().map(|added| added.token))?;
        Ok(Splitter { frame, pieces: pieces(self.model), most_bytes: most_tokens * BYTES_PER_TOKEN })
    }
}

impl Splitter {
    pub fn load(path: &Path, most_tokens: usize) -> Result<Self> {
        let json = std::fs::read_to_string(path)?;
        match serde_json::from_str::<Description<Scored>>(&json) {
            Ok(description) => description.build(Pieces::Scored, most_tokens),
            Err(_) => serde_json::from_str::<Description<WordPiece>>(&json)?.build(Pieces::Greedy, most_tokens),
        }
    }

    pub fn split(&self, prefix: &str, texts: &[String]) -> Result<Vec<Vec<u32>>> {
        let texts = texts.iter().map(|text| self.words(prefix, text)).collect::<Result<Vec<_>>>()?;
        match &self.pieces {
            Pieces::Greedy(model) => self.tokens(texts, &|word| model.tokenize(word)),
            Pieces::Scored(scored) => {
                let (model, ids) = scored.narrow(&texts)?;
                let widen = |token: Token| Token { id: ids[token.id as usize] as u32, ..token };
                self.tokens(texts, &|word| Ok(model.tokenize(word)?.into_iter().map(widen).collect()))
            }
        }
    }

    fn words(&self, prefix: &str, text: &str) -> Result<PreTokenizedString> {
        let text = text.trim();
        let text = format!("{prefix}{}", text.split_at(text.floor_char_boundary(self.most_bytes)).0);
        let mut words = self.frame.get_added_vocabulary().extract_and_normalize(self.frame.get_normalizer(), &text);
        self.frame.get_pre_tokenizer().map_or(Ok(()), |step| step.pre_tokenize(&mut words))?;
        Ok(words)
    }

    fn tokens(
        &self,
        texts: Vec<PreTokenizedString>,
        cut: &dyn Fn(&str) -> Result<Vec<Token>>,
    ) -> Result<Vec<Vec<u32>>> {
        let finish = |mut words: PreTokenizedString| {
            words.tokenize(|word| cut(word.get()))?;
            Ok(self.frame.post_process(words.into_encoding(None, 0, OffsetType::None)?, None, true)?.get_ids().into())
        };
        texts.into_iter().map(finish).collect()
    }
}

impl Scored {
    /// A model that is good for `texts` alone, and the true id of each of its pieces.
    fn narrow(&self, texts: &[PreTokenizedString]) -> Result<(Unigram, Vec<usize>)> {
        let words = texts.iter().flat_map(|text| text.get_splits(OffsetReferential::Normalized, OffsetType::None));
        let words: Vec<_> = words.map(|(word, ..)| word).collect();
        let mut ends: Vec<_> =
            words.iter().flat_map(|word| word.char_indices().map(|(at, _)| word.split_at(at).1)).collect();
        ends.sort_unstable();
        ends.dedup();
        // Its pairs of bytes rule out nearly every piece, for less than the search costs.
        let (mut pairs, code) = (vec![false; 1 << 16], |pair: &[u8; 2]| usize::from(u16::from_le_bytes(*pair)));
        words.iter().flat_map(|word| word.as_bytes().array_windows()).for_each(|pair| pairs[code(pair)] = true);
        let occurs = |piece: &str| {
            piece.as_bytes().array_windows().all(|pair| pairs[code(pair)])
                && ends.get(ends.partition_point(|end| *end < piece)).is_some_and(|end| end.starts_with(piece))
        };
        // An unknown character is scored against the rarest piece.
        let rarest = (0..self.vocab.len()).min_by(|a, b| self.vocab[*a].1.total_cmp(&self.vocab[*b].1));
        let needed = |id: &usize| {
            let piece = &self.vocab[*id].0;
            [self.unk_id, rarest].contains(&Some(*id)) || piece.starts_with("<0x") || occurs(piece)
        };
        let ids: Vec<_> = (0..self.vocab.len()).filter(needed).collect();
        let pieces = ids.iter().map(|id| (self.vocab[*id].0.to_string(), self.vocab[*id].1)).collect();
        let unknown = ids.iter().position(|id| Some(*id) == self.unk_id);
        Ok((Unigram::from(pieces, unknown, self.byte_fallback)?, ids))
    }
}
