//! The decoder that Llama and Qwen3 share. candle's own versions cannot rewind their attention
//! state or save it, which is what lets a prompt be read only once.

use std::collections::HashMap;
use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use candle_core::quantized::gguf_file::Content;
use candle_core::quantized::{QMatMul, QTensor};
use candle_core::{DType, Device, Module, Tensor};
use candle_nn::RmsNorm;
use candle_nn::rotary_emb::{rope, rope_i};
use rayon::prelude::*;

use crate::Result;

const CPU: &Device = &Device::Cpu;
/// The attention state grows by this many tokens at a time.
const GROWTH: usize = 512;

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
    query: QMatMul,
    key: QMatMul,
    value: QMatMul,
    /// Qwen3 normalises each head's query and key.
    head_norms: Option<(RmsNorm, RmsNorm)>,
    output: QMatMul,
    feed_norm: RmsNorm,
    gate: QMatMul,
    up: QMatMul,
    down: QMatMul,
    /// Keys and values, each `(heads, capacity, width)`.
    state: [Tensor; 2],
}

pub struct Transformer {
    embedding: Arc<QTensor>,
    layers: Vec<Layer>,
    norm: RmsNorm,
    head: QMatMul,
    frequencies: Tensor,
    rotary_halves: bool,
    /// The tokens whose state is held.
    tokens: Vec<u32>,
    pub window: usize,
    pub parameters: u64,
}

impl Transformer {
    pub fn load(path: &Path, content: &Content) -> Result<Self> {
        let architecture =
            content.metadata.get("general.architecture").ok_or("it names no architecture")?.to_string()?;
        check_architecture(architecture)?;
        let setting = |key: &str| {
            content.metadata.get(&format!("{architecture}.{key}")).ok_or_else(|| format!("it lacks the setting {key}"))
        };
        let count = |key: &str| -> Result<usize> { Ok(setting(key)?.to_u64()? as usize) };
        let epsilon = setting("attention.layer_norm_rms_epsilon")?.to_f32()?.into();
        let tensor = |name: &str| -> Result<QTensor> {
            Ok(content.tensor(&mut File::open(path)?, &format!("{name}.weight"), CPU)?)
        };
        let has = |name: &str| content.tensor_infos.contains_key(&format!("{name}.weight"));
        let matrix = |name: &str| -> Result<QMatMul> { Ok(QMatMul::from_qtensor(tensor(name)?)?) };
        let norm = |name: &str| -> Result<RmsNorm> { Ok(RmsNorm::new(tensor(name)?.dequantize(CPU)?, epsilon)) };
        let (heads, state_heads) = (count("attention.head_count")?, count("attention.head_count_kv")?);
        let width = tensor("blk.0.attn_q")?.shape().dims2()?.0 / heads.max(1);
        let layer = |index: usize| -> Result<Layer> {
            let name = |part: &str| format!("blk.{index}.{part}");
            let empty = || Tensor::zeros((state_heads, GROWTH, width), DType::F32, CPU);
            Ok(Layer {
                attention_norm: norm(&name("attn_norm"))?,
                query: matrix(&name("attn_q"))?,
                key: matrix(&name("attn_k"))?,
                value: matrix(&name("attn_v"))?,
                head_norms: if has(&name("attn_q_norm")) {
                    Some((norm(&name("attn_q_norm"))?, norm(&name("attn_k_norm"))?))
                } else {
                    None
                },
                output: matrix(&name("attn_output"))?,
                feed_norm: norm(&name("ffn_norm"))?,
                gate: matrix(&name("ffn_gate"))?,
                up: matrix(&name("ffn_up"))?,
                down: matrix(&name("ffn_down"))?,
                state: [empty()?, empty()?],
            })
        };
        let base = setting("rope.freq_base")?.to_f32()?;
        let frequencies: Vec<_> = (0..width).step_by(2).map(|at| base.powf(-(at as f32) / width as f32)).collect();
        let embedding = Arc::new(tensor("token_embd")?);
        Ok(Self {
            layers: (0..count("block_count")?).into_par_iter().map(layer).collect::<Result<_>>()?,
            norm: norm("output_norm")?,
            head: if has("output") { matrix("output")? } else { QMatMul::from_arc(embedding.clone())? },
            embedding,
            frequencies: Tensor::new(frequencies, CPU)?.unsqueeze(0)?,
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
        let (start, count) = (self.tokens.len(), tokens.len());
        let angles = Tensor::arange(start as f32, (start + count) as f32, CPU)?
            .unsqueeze(1)?
            .broadcast_mul(&self.frequencies)?;
        let (cos, sin) = (angles.cos()?, angles.sin()?);
        let rotate =
            |heads: &Tensor| if self.rotary_halves { rope(heads, &cos, &sin) } else { rope_i(heads, &cos, &sin) };
        let future = (0..count).flat_map(|row| {
            (0..start + count).map(move |column| if column > start + row { f32::NEG_INFINITY } else { 0.0 })
        });
        let mask = Tensor::from_iter(future, CPU)?.reshape((count, start + count))?;
        let mut x = self.embedding.embedding(&Tensor::new(tokens, CPU)?)?;
        for layer in &mut self.layers {
            x = (layer.attend(&layer.attention_norm.forward(&x)?, start, &mask, &rotate)? + x)?;
            let normal = layer.feed_norm.forward(&x)?;
            x = (layer.down.forward(&(layer.gate.forward(&normal)?.silu()? * layer.up.forward(&normal)?)?)? + x)?;
        }
        self.tokens.extend(tokens);
        Ok(self.head.forward(&self.norm.forward(&x.narrow(0, count - 1, 1)?)?)?.squeeze(0)?.to_vec1()?)
    }

    /// Saves the state of all that has been read.
    pub fn save_state(&self, path: &Path) -> Result<()> {
        let mut tensors = HashMap::from([("tokens".to_owned(), Tensor::new(self.tokens.as_slice(), CPU)?)]);
        for (index, state) in self.layers.iter().flat_map(|layer| &layer.state).enumerate() {
            tensors.insert(index.to_string(), state.narrow(1, 0, self.tokens.len())?.to_dtype(DType::F16)?);
        }
        Ok(candle_core::safetensors::save(&tensors, path)?)
    }

    pub fn load_state(&mut self, path: &Path) -> Result<()> {
        self.tokens.clear();
        // SAFETY: the file is only ever replaced whole, never written in place.
        let saved = unsafe { candle_core::safetensors::MmapedSafetensors::new(path) }?;
        for (index, state) in self.layers.iter_mut().flat_map(|layer| &mut layer.state).enumerate() {
            append(state, &saved.load(&index.to_string(), CPU)?.to_dtype(DType::F32)?, 0)?;
        }
        self.tokens = saved.load("tokens", CPU)?.to_vec1()?;
        Ok(())
    }
}

/// Writes `new` into `state` from `start`, and gives all of it up to the end of `new`.
fn append(state: &mut Tensor, new: &Tensor, start: usize) -> candle_core::Result<Tensor> {
    let ((heads, capacity, width), end) = (state.dims3()?, start + new.dim(1)?);
    if end > capacity {
        let grown = Tensor::zeros((heads, end + GROWTH, width), DType::F32, CPU)?;
        if start > 0 {
            grown.slice_set(state, 1, 0)?;
        }
        *state = grown;
    }
    state.slice_set(new, 1, start)?;
    state.narrow(1, 0, end)
}

impl Layer {
    fn attend(
        &mut self,
        x: &Tensor,
        start: usize,
        mask: &Tensor,
        rotate: &dyn Fn(&Tensor) -> candle_core::Result<Tensor>,
    ) -> candle_core::Result<Tensor> {
        let (count, (state_heads, _, width)) = (x.dim(0)?, self.state[0].dims3()?);
        let heads = |matrix: &QMatMul| matrix.forward(x)?.reshape((1, count, (), width))?.transpose(1, 2)?.contiguous();
        let (mut query, mut key, value) = (heads(&self.query)?, heads(&self.key)?, heads(&self.value)?);
        if let Some((query_norm, key_norm)) = &self.head_norms {
            (query, key) = (query_norm.forward(&query)?, key_norm.forward(&key)?);
        }
        let keys = append(&mut self.state[0], &rotate(&key)?.squeeze(0)?, start)?;
        let values = append(&mut self.state[1], &value.squeeze(0)?, start)?;
        // The query heads that share a key head are stacked as rows, so that no key is copied.
        let query = (rotate(&query)? / (width as f64).sqrt())?.reshape((state_heads, (), width))?;
        let mut scores = query.matmul(&keys.t()?)?;
        if count > 1 {
            scores = scores.reshape(((), count, start + count))?.broadcast_add(mask)?.reshape(scores.shape())?;
        }
        let mixed = candle_nn::ops::softmax_last_dim(&scores)?.matmul(&values)?;
        self.output.forward(&mixed.reshape(((), count, width))?.transpose(0, 1)?.reshape((count, ()))?)
    }
}
