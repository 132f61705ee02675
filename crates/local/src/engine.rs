//! From a request to a reply: read what is new of the prompt, then write under a constraint.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use candle_core::Device;
use prentice_core::CancellationToken;
use prentice_core::dialect::shell::{self, Shape};
use prentice_core::dialect::{Dialect, Fit, Plain, Prose, tagged};
use prentice_core::model::{Cut, Message, ModelError, Profile, Reply, Request, Usage};
use prentice_core::protocol::Events;

use crate::matrix::Gguf;
use crate::transformer::Transformer;
use crate::vocabulary::Vocabulary;
use crate::{Result, convert, grammar};

/// Beyond this, the attention state takes more memory than the weights.
const LARGEST_WINDOW: usize = 8192;
const LONGEST_REPLY: usize = 2048;
/// Tokens read at once. Progress is shown, and a cancel is noticed, between batches.
const BATCH: usize = 128;
/// How many of the likeliest tokens a sample is drawn from.
const CANDIDATES: usize = 20;

pub struct Engine {
    pub transformer: Transformer,
    pub vocabulary: Vocabulary,
    dialect: Dialect,
    /// The file for the state of the prompt's fixed start.
    saved: PathBuf,
    /// The tokens that each reply was written in, by its text in later prompts. Encoding that text
    /// anew can give other tokens, which would have to be read again.
    written: HashMap<String, Vec<u32>>,
}

impl Engine {
    pub fn load(path: &Path, saved: PathBuf, events: &Events) -> Result<Self> {
        events.progress("Loading the built-in model", 0, 0);
        let load = || -> Result<_> {
            let (file, device) = (Gguf::open(path)?, device(events));
            let (vocabulary, transformer) =
                rayon::join(|| Vocabulary::load(&file.content), || Transformer::load(&file, &device));
            Ok((transformer?, vocabulary?))
        };
        let (mut transformer, vocabulary) =
            load().map_err(|error| format!("cannot load {}: {error}", path.display()))?;
        let dialect =
            if vocabulary.knows_calls { Dialect::Text } else { Dialect::for_size(Some(transformer.parameters)) };
        // Without it, the prompt is simply read.
        let _ = transformer.load_state(&saved);
        Ok(Self { transformer, vocabulary, dialect, saved, written: HashMap::new() })
    }

    pub fn profile(&self) -> Profile {
        Profile {
            window: self.transformer.window.min(LARGEST_WINDOW),
            small: self.dialect == Dialect::Shell,
            price: Some(Default::default()),
        }
    }

    pub fn respond(&mut self, request: &Request<'_>, events: &Events, cancel: &CancellationToken) -> Result<Reply> {
        let shape = (self.dialect == Dialect::Shell && !request.tools.is_empty()).then(|| Shape::of(request));
        if shape.is_some() {
            shell::check_patience(request)?;
        }
        let prompt = [self.encode(&self.dialect.write(request))?, self.vocabulary.open_turn("assistant")?].concat();
        let window = self.profile().window;
        let room = window
            .checked_sub(prompt.len())
            .filter(|room| *room >= 64)
            .ok_or(ModelError::Overflow { window: Some(window) })?;
        let cached = self.transformer.rewind_to(&prompt[..prompt.len() - 1]);
        let scores = self.read_prompt(request, &prompt, cached, events, cancel)?;
        let fit =
            |text: &str| shape.as_ref().map_or_else(|| grammar::fit(text, request.tools), |shape| shape.fit(text));
        let (most, temperature) =
            shape.as_ref().map_or((LONGEST_REPLY, 0.0), |shape| (shell::MOST_TOKENS, shape.temperature));
        let mut prose = Prose::new(self.dialect, events);
        let (tokens, mut reply) = self.write(scores, most.min(room), temperature, &fit, &mut prose, cancel)?;
        reply.usage = Usage {
            input: prompt.len() as u64,
            cached: cached as u64,
            output: tokens.len() as u64,
            ..Usage::default()
        };
        self.dialect.read(&mut reply, request);
        prose.finish(&reply.text);
        let opens = matches!(request.messages.last(), Some(Message::User { .. }));
        self.written.insert(
            if shape.is_some() { shell::write_reply(&reply, opens) } else { tagged::write_reply(&reply) },
            tokens,
        );
        Ok(reply)
    }

    fn encode(&self, chat: &[Plain]) -> Result<Vec<u32>> {
        let mut tokens = Vec::new();
        for Plain { role, content } in chat {
            let written = self.written.get(content).filter(|_| *role == "assistant").cloned();
            tokens.extend(
                [
                    self.vocabulary.open_turn(role)?,
                    written.map_or_else(|| self.vocabulary.encode(content), Ok)?,
                    self.vocabulary.close_turn()?,
                ]
                .concat(),
            );
        }
        Ok(tokens)
    }

    fn read_prompt(
        &mut self,
        request: &Request<'_>,
        prompt: &[u32],
        cached: usize,
        events: &Events,
        cancel: &CancellationToken,
    ) -> Result<Vec<f32>> {
        // What is saved holds nothing of the user's, since the model cache is shared by all homes.
        let bare = self.encode(&self.dialect.write(&Request { orders: "", messages: Vec::new(), ..*request }))?;
        let fixed = bare.iter().zip(prompt).take_while(|(bare, token)| bare == token).count().min(prompt.len() - 1);
        let (mut at, mut scores) = (cached, Vec::new());
        while at < prompt.len() && !cancel.is_cancelled() {
            if prompt.len() - cached > 2 * BATCH {
                events.progress("Reading the prompt", at - cached, prompt.len() - cached);
            }
            let end = (at + BATCH).min(if at < fixed { fixed } else { prompt.len() });
            (scores, at) = (self.transformer.read(&prompt[at..end])?, end);
            if at == fixed && fixed - cached > BATCH && !request.tools.is_empty() {
                // A cache that cannot be written costs time and nothing else.
                let _ = convert::publish(&self.saved, |draft| self.transformer.save_state(draft.path()));
            }
        }
        Ok(scores)
    }

    pub fn write(
        &mut self,
        mut scores: Vec<f32>,
        most: usize,
        temperature: f32,
        fit: &dyn Fn(&str) -> Fit,
        prose: &mut Prose<'_>,
        cancel: &CancellationToken,
    ) -> Result<(Vec<u32>, Reply)> {
        let (mut tokens, mut bytes) = (Vec::new(), Vec::new());
        let cut = loop {
            if tokens.len() == most || cancel.is_cancelled() {
                break Some(Cut::Limit);
            }
            let allowed = |token: u32| match self.vocabulary.spell(token) {
                [] => token == self.vocabulary.end && str::from_utf8(&bytes).is_ok_and(|text| fit(text) == Fit::Open),
                // A character that is not whole yet stands as U+FFFD, which fits wherever any would.
                more => {
                    let longer = [&bytes, more].concat();
                    !str::from_utf8(&longer).is_err_and(|error| error.error_len().is_some())
                        && fit(&String::from_utf8_lossy(&longer)) != Fit::No
                }
            };
            let token = choose(&scores, temperature, allowed).ok_or("no token can continue the reply")?;
            if token == self.vocabulary.end {
                break None;
            }
            tokens.push(token);
            bytes.extend(self.vocabulary.spell(token));
            let text = bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid());
            prose.update(text);
            if fit(text) == Fit::Whole {
                break None;
            }
            scores = self.transformer.read(&[token])?;
        };
        Ok((tokens, Reply { text: String::from_utf8_lossy(&bytes).into(), cut, ..Reply::default() }))
    }
}

/// The GPU that this build is for, if any.
fn device(events: &Events) -> Device {
    let found = if cfg!(feature = "cuda") { Device::new_cuda(0) } else { Device::metal_if_available(0) };
    found.unwrap_or_else(|error| {
        events.notice(format!("The built-in model runs on the CPU, since the GPU cannot be used: {error}"));
        Device::Cpu
    })
}

/// The best token that is allowed, after noise that makes this a sample at `temperature`.
fn choose(scores: &[f32], temperature: f32, allowed: impl Fn(u32) -> bool) -> Option<u32> {
    let mut ranked: Vec<_> = scores.iter().copied().zip(0..).collect();
    let better = |a: &(f32, u32), b: &(f32, u32)| b.0.total_cmp(&a.0);
    let split = CANDIDATES.min(ranked.len().checked_sub(1)?);
    ranked.select_nth_unstable_by(split, better);
    let (likely, rest) = ranked.split_at_mut(split);
    likely
        .iter_mut()
        .for_each(|(score, _)| *score -= temperature * (-fastrand::f32().max(f32::MIN_POSITIVE).ln()).ln());
    [likely, rest].into_iter().find_map(|tokens| {
        tokens.sort_unstable_by(better);
        tokens.iter().map(|(_, token)| *token).find(|token| allowed(*token))
    })
}
