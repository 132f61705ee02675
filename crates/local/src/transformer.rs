//! The decoder that Llama and Qwen3 share. candle's own versions cannot rewind their attention
//! state or save it, which is what lets a prompt be read only once.

use std::collections::HashMap;
use std::iter::zip;
use std::path::Path;
use std::sync::Arc;

use candle_core::safetensors::MmapedSafetensors;
use candle_core::{Device, Module, Tensor};
use candle_nn::RmsNorm;
use candle_nn::rotary_emb::{rope, rope_i};
use rayon::prelude::*;

use crate::Result;
use crate::attention::{PAGE, Part, State};
use crate::matrix::{Gguf, Matrix, Table};
use crate::numbers::{exp, lend, share, vectorised};

pub fn check_architecture(name: &str) -> Result<()> {
    match name {
        "llama" | "qwen3" => Ok(()),
        _ => Err(format!(
            "its architecture is {name}, and only llama and qwen3 run in process; serve it with llama.cpp or Ollama"
        )
        .into()),
    }
}

struct Layer {
    attention_norm: RmsNorm,
    query: Matrix,
    key: Matrix,
    value: Matrix,
    /// Qwen3 normalises each head's query and key.
    head_norms: Option<(RmsNorm, RmsNorm)>,
    output: Matrix,
    feed_norm: RmsNorm,
    gate: Matrix,
    up: Matrix,
    down: Matrix,
    state: State,
}

pub struct Transformer {
    device: Device,
    embedding: Table,
    layers: Vec<Layer>,
    norm: RmsNorm,
    head: Matrix,
    heads: usize,
    state_heads: usize,
    /// One for each pair of numbers in a head.
    frequencies: Vec<f32>,
    rotary_halves: bool,
    /// The tokens whose state is held.
    tokens: Vec<u32>,
    pub window: usize,
    pub parameters: u64,
}

impl Transformer {
    pub fn load(file: &Gguf, device: &Device) -> Result<Self> {
        let content = &file.content;
        let architecture =
            content.metadata.get("general.architecture").ok_or("it names no architecture")?.to_string()?;
        check_architecture(architecture)?;
        let setting = |key: &str| {
            content.metadata.get(&format!("{architecture}.{key}")).ok_or_else(|| format!("it lacks the setting {key}"))
        };
        let count = |key: &str| -> Result<usize> { Ok(setting(key)?.to_u64()? as usize) };
        let epsilon = setting("attention.layer_norm_rms_epsilon")?.to_f32()?.into();
        let matrix = |name: &str| file.matrix(name, device);
        let norm = |name: &str| -> Result<RmsNorm> { Ok(RmsNorm::new(file.vector(name, device)?, epsilon)) };
        let (heads, state_heads) = (count("attention.head_count")?, count("attention.head_count_kv")?);
        let width = file.table("blk.0.attn_q")?.rows / heads.max(1);
        if heads == 0 || !heads.is_multiple_of(state_heads) || width == 0 || !width.is_multiple_of(4) {
            return Err("its attention heads have an odd shape".into());
        }
        let layer = |index: usize| -> Result<Layer> {
            let name = |part: &str| format!("blk.{index}.{part}");
            Ok(Layer {
                attention_norm: norm(&name("attn_norm"))?,
                query: matrix(&name("attn_q"))?,
                key: matrix(&name("attn_k"))?,
                value: matrix(&name("attn_v"))?,
                head_norms: if file.has(&name("attn_q_norm")) {
                    Some((norm(&name("attn_q_norm"))?, norm(&name("attn_k_norm"))?))
                } else {
                    None
                },
                output: matrix(&name("attn_output"))?,
                feed_norm: norm(&name("ffn_norm"))?,
                gate: matrix(&name("ffn_gate"))?,
                up: matrix(&name("ffn_up"))?,
                down: matrix(&name("ffn_down"))?,
                state: State::default(),
            })
        };
        let base = setting("rope.freq_base")?.to_f32()?;
        Ok(Self {
            device: device.clone(),
            embedding: file.table("token_embd")?,
            layers: (0..count("block_count")?).into_par_iter().map(layer).collect::<Result<_>>()?,
            norm: norm("output_norm")?,
            head: matrix(if file.has("output") { "output" } else { "token_embd" })?,
            heads,
            state_heads,
            frequencies: (0..width).step_by(2).map(|at| base.powf(-(at as f32) / width as f32)).collect(),
            rotary_halves: architecture == "qwen3",
            tokens: Vec::new(),
            window: count("context_length")?,
            parameters: content.tensor_infos.values().map(|info| info.shape.elem_count() as u64).sum(),
        })
    }

    /// Keeps the state of the longest start that `prompt` shares with what was read, and gives its length.
    pub fn rewind_to(&mut self, prompt: &[u32]) -> usize {
        self.tokens.truncate(self.tokens.iter().zip(prompt).take_while(|(held, wanted)| held == wanted).count());
        self.tokens.len()
    }

    /// Reads more tokens, and gives each possible next token's score.
    pub fn read(&mut self, tokens: &[u32]) -> Result<Vec<f32>> {
        let (start, count, pairs) = (self.tokens.len(), tokens.len(), self.frequencies.len());
        let angles = (start..start + count).flat_map(|at| self.frequencies.iter().map(move |rate| at as f32 * rate));
        let angles = Tensor::from_iter(angles, &self.device)?.reshape((count, 1, pairs))?;
        // Every head is passed as a token of one head, since candle would wake rayon for more.
        let turns = |heads: usize| -> Result<_> {
            let each = |turn: Tensor| turn.broadcast_as((count, heads, pairs))?.reshape(((), pairs));
            Ok((each(angles.cos()?)?, each(angles.sin()?)?))
        };
        let (query_turns, key_turns) = (turns(self.heads)?, turns(self.state_heads)?);
        let rotate = |x: Tensor, norm: Option<&RmsNorm>, (cos, sin): &(Tensor, Tensor)| {
            let x = x.reshape((1, 1, cos.dim(0)?, 2 * pairs))?;
            let x = norm.map_or(Ok(x.clone()), |norm| norm.forward(&x))?;
            (if self.rotary_halves { rope } else { rope_i })(&x, cos, sin)?.reshape((count, (), 2 * pairs))
        };
        let (mut x, depth) = (self.embedding.look_up(tokens, &self.device)?, self.layers.len());
        for (layer, number) in zip(&mut self.layers, 1..) {
            let (normal, norms) = (layer.attention_norm.forward(&x)?, layer.head_norms.as_ref());
            let queries = rotate(layer.query.forward(&normal)?, norms.map(|norms| &norms.0), &query_turns)?;
            let keys = rotate(layer.key.forward(&normal)?, norms.map(|norms| &norms.1), &key_turns)?;
            layer.state.write(start, &keys, &layer.value.forward(&normal)?.reshape(keys.shape())?)?;
            // Of the last layer, only the state and the last token's result are ever used.
            let unused = if number == depth { count - 1 } else { 0 };
            let used = |all: &Tensor| all.narrow(0, unused, count - unused);
            x = (layer.output.forward(&layer.state.attend(start + unused, &used(&queries)?)?)? + used(&x)?)?;
            let normal = layer.feed_norm.forward(&x)?;
            x = (layer.down.forward(&gated(&layer.gate.forward(&normal)?, &layer.up.forward(&normal)?)?)? + x)?;
        }
        let scores = self.head.forward(&self.norm.forward(&x)?)?.squeeze(0)?.to_vec1()?;
        self.tokens.extend(tokens);
        Ok(scores)
    }

    /// Saves the state of all that has been read.
    pub fn save_state(&self, path: &Path) -> Result<()> {
        let mut tensors = HashMap::from([("tokens".to_owned(), Tensor::new(self.tokens.as_slice(), &Device::Cpu)?)]);
        for (index, layer) in self.layers.iter().enumerate() {
            for (number, part) in layer.state.first(self.tokens.len()).enumerate() {
                tensors.insert(format!("{index}.{number}"), part?);
            }
        }
        Ok(candle_core::safetensors::save(&tensors, path)?)
    }

    pub fn load_state(&mut self, path: &Path) -> Result<()> {
        self.tokens.clear();
        // SAFETY: the file is only ever replaced whole, never written in place.
        let saved = Arc::new(unsafe { MmapedSafetensors::new(path) }?);
        let (tokens, width) = (saved.load("tokens", &Device::Cpu)?.to_vec1()?, 2 * self.frequencies.len());
        for (index, layer) in self.layers.iter_mut().enumerate() {
            let part = |number: usize, rows, columns| {
                Part::open(&saved, format!("{index}.{number}"), [self.state_heads, rows, columns], &self.device)
            };
            let page = |at| Ok([part(2 * at, width, PAGE)?, part(2 * at + 1, PAGE, width)?]);
            layer.state.pages = (0..tokens.len().div_ceil(PAGE)).map(page).collect::<Result<_>>()?;
        }
        self.tokens = tokens;
        Ok(())
    }
}

/// SwiGLU. On the CPU, candle's takes one thread and one number at a time.
fn gated(gate: &Tensor, up: &Tensor) -> candle_core::Result<Tensor> {
    const SHARE: usize = 4096;
    if !gate.device().is_cpu() {
        return gate.silu()? * up;
    }
    let mut y = lend(up, <[f32]>::to_vec)?;
    lend(gate, |gate: &[f32]| {
        share(zip(y.chunks_mut(SHARE), gate.chunks(SHARE)), |(y, gate)| {
            vectorised!(for (y, gate) in zip(y, gate) {
                *y *= gate / (1.0 + exp(-gate));
            });
        });
    })?;
    Tensor::from_vec(y, gate.shape(), gate.device())
}
