//! A Hugging Face checkpoint as a quantised GGUF file, made once. llama.cpp can serve it too.

use std::collections::{BTreeSet, HashMap};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};

use candle_core::Device;
use candle_core::quantized::gguf_file::{self, Value};
use candle_core::quantized::{GgmlDType, QTensor};
use candle_core::safetensors::MmapedSafetensors;
use prentice_core::protocol::Events;
use rayon::prelude::*;
use serde::Deserialize;

use crate::Result;
use crate::hub::Refused;

/// GGUF's key for a whole `tokenizer.json`, which says more than the arrays beside it.
pub const TOKENIZER: &str = "tokenizer.huggingface.json";

/// Hugging Face's names, and GGUF's.
const NAMES: [(&str, &str); 15] = [
    ("model.layers.", "blk."),
    ("model.embed_tokens", "token_embd"),
    ("model.norm", "output_norm"),
    ("lm_head", "output"),
    ("input_layernorm", "attn_norm"),
    ("post_attention_layernorm", "ffn_norm"),
    ("self_attn.q_proj", "attn_q"),
    ("self_attn.k_proj", "attn_k"),
    ("self_attn.v_proj", "attn_v"),
    ("self_attn.o_proj", "attn_output"),
    ("self_attn.q_norm", "attn_q_norm"),
    ("self_attn.k_norm", "attn_k_norm"),
    ("mlp.gate_proj", "ffn_gate"),
    ("mlp.up_proj", "ffn_up"),
    ("mlp.down_proj", "ffn_down"),
];

pub struct Files {
    pub config: PathBuf,
    pub tokenizer: PathBuf,
    pub weights: Vec<PathBuf>,
}

#[derive(Deserialize)]
struct Config {
    hidden_size: u32,
    intermediate_size: u32,
    num_hidden_layers: u32,
    num_attention_heads: u32,
    num_key_value_heads: Option<u32>,
    max_position_embeddings: u32,
    rms_norm_eps: f32,
    rope_theta: Option<f32>,
    rope_parameters: Option<HashMap<String, serde_json::Value>>,
}

/// The architecture and the settings. This runs before the weights are downloaded.
fn read_config(path: &Path) -> Result<(String, Config)> {
    let json: serde_json::Value = serde_json::from_slice(&std::fs::read(path)?)?;
    let architecture = json["model_type"].as_str().unwrap_or("unknown").to_owned();
    crate::transformer::check_architecture(&architecture)?;
    if !json["rope_scaling"].is_null() || json["attention_bias"] == true {
        return Err(
            "models with rope scaling or attention bias are not supported; serve this one with llama.cpp or Ollama"
                .into(),
        );
    }
    Ok((architecture, serde_json::from_value(json).map_err(|error| format!("config.json: {error}"))?))
}

/// Gathers a checkpoint's files by name from `get`.
pub fn files(get: impl Fn(&str) -> Result<PathBuf>) -> Result<Files> {
    let config = get("config.json")?;
    read_config(&config)?;
    let tokenizer = get("tokenizer.json")?;
    let weights = match get("model.safetensors") {
        Err(missing) if missing.is::<Refused>() => {
            #[derive(Deserialize)]
            struct Index {
                weight_map: HashMap<String, String>,
            }
            let index: Index =
                serde_json::from_slice(&std::fs::read(get("model.safetensors.index.json").map_err(|_| missing)?)?)?;
            let shards: BTreeSet<_> = index.weight_map.into_values().filter(|shard| !shard.contains('/')).collect();
            shards.iter().map(|shard| get(shard)).collect::<Result<_>>()?
        }
        whole => vec![whole?],
    };
    Ok(Files { config, tokenizer, weights })
}

pub fn in_folder(folder: &Path) -> Result<Files> {
    files(|name| {
        folder.join(name).canonicalize().map_err(|_| Refused(format!("{} has no {name}", folder.display())).into())
    })
}

/// Small models lose too much below 8 bits, so only those of 3B parameters and more get 4.
pub fn to_gguf(files: &Files, target: &Path, events: &Events) -> Result<()> {
    let (architecture, config) = read_config(&files.config)?;
    // SAFETY: nothing writes to a checkpoint while it is read.
    let weights = unsafe { MmapedSafetensors::multi(&files.weights) }?;
    let views = weights.tensors();
    let is_large = views.iter().map(|(_, view)| view.shape().iter().product::<usize>()).sum::<usize>() >= 3_000_000_000;
    let (done, key_heads) = (AtomicUsize::new(0), config.num_key_value_heads.unwrap_or(config.num_attention_heads));
    let quantise = |name: &String| -> Result<(String, QTensor)> {
        let mut tensor = weights.load(name, &Device::Cpu)?;
        let rotated = [("q_proj", config.num_attention_heads), ("k_proj", key_heads)]
            .into_iter()
            .find(|(part, _)| name.contains(part));
        if let Some((_, heads)) = rotated.filter(|_| architecture == "llama") {
            // GGUF keeps a Llama head's rotary pairs side by side, where Hugging Face keeps two halves.
            tensor =
                tensor.reshape((heads as usize, 2, (), tensor.dim(1)?))?.transpose(1, 2)?.reshape(tensor.shape())?;
        }
        let kinds =
            [GgmlDType::Q4K, GgmlDType::Q8_0].into_iter().skip(usize::from(!is_large || !name.contains("layers")));
        let kind = kinds.into_iter().find(|kind| tensor.dims2().is_ok_and(|(_, width)| width % kind.block_size() == 0));
        events.progress("Quantising, once", done.fetch_add(1, Ordering::Relaxed), views.len());
        Ok((
            NAMES.iter().fold(name.clone(), |name, (from, to)| name.replace(from, to)),
            QTensor::quantize(&tensor, kind.unwrap_or(GgmlDType::F32))?,
        ))
    };
    let tensors = views.par_iter().map(|(name, _)| quantise(name)).collect::<Result<Vec<_>>>()?;
    let nested = config.rope_parameters.and_then(|rope| Some(rope.get("rope_theta")?.as_f64()? as f32));
    let of_model = [
        ("embedding_length", Value::U32(config.hidden_size)),
        ("feed_forward_length", Value::U32(config.intermediate_size)),
        ("block_count", Value::U32(config.num_hidden_layers)),
        ("context_length", Value::U32(config.max_position_embeddings)),
        ("attention.head_count", Value::U32(config.num_attention_heads)),
        ("attention.head_count_kv", Value::U32(key_heads)),
        ("attention.layer_norm_rms_epsilon", Value::F32(config.rms_norm_eps)),
        ("rope.freq_base", Value::F32(config.rope_theta.or(nested).unwrap_or(10_000.0))),
    ];
    let mut metadata = of_model.map(|(key, value)| (format!("{architecture}.{key}"), value)).to_vec();
    metadata.extend(describe_tokenizer(std::fs::read_to_string(&files.tokenizer)?, &architecture)?);
    metadata.push(("general.architecture".into(), Value::String(architecture)));
    let metadata: Vec<_> = metadata.iter().map(|(key, value)| (key.as_str(), value)).collect();
    let tensors: Vec<_> = tensors.iter().map(|(name, tensor)| (name.as_str(), tensor)).collect();
    publish(target, |draft| {
        let mut writer = BufWriter::new(draft.as_file());
        gguf_file::write(&mut writer, &metadata, &tensors)?;
        writer.flush()?;
        Ok(draft.as_file().sync_data()?)
    })
}

fn describe_tokenizer(json: String, architecture: &str) -> Result<Vec<(String, Value)>> {
    let tokenizer: tokenizers::Tokenizer = json.parse()?;
    let (ids, added) = (0..tokenizer.get_vocab_size(true) as u32, tokenizer.get_added_tokens_decoder());
    let merges = serde_json::from_str::<serde_json::Value>(&tokenizer.to_string(false)?)?["model"]["merges"].take();
    let merges =
        serde_json::from_value::<Vec<[String; 2]>>(merges)?.iter().map(|pair| Value::String(pair.join(" "))).collect();
    // Normal, control and user-defined tokens.
    let kind = |id| Value::I32(added.get(&id).map_or(1, |token| if token.special { 3 } else { 4 }));
    let described = [
        ("model", Value::String("gpt2".into())),
        ("pre", Value::String(if architecture == "llama" { "smollm" } else { "qwen2" }.into())),
        (
            "tokens",
            Value::Array(ids.clone().map(|id| Value::String(tokenizer.id_to_token(id).unwrap_or_default())).collect()),
        ),
        ("token_type", Value::Array(ids.map(kind).collect())),
        ("merges", Value::Array(merges)),
        ("eos_token_id", Value::U32(tokenizer.token_to_id("<|im_end|>").unwrap_or(0))),
        ("add_bos_token", Value::Bool(false)),
    ];
    let described = described.map(|(key, value)| (format!("tokenizer.ggml.{key}"), value));
    Ok(described.into_iter().chain([(TOKENIZER.into(), Value::String(json))]).collect())
}

/// Makes `target` appear whole or not at all.
pub fn publish(target: &Path, write: impl FnOnce(&tempfile::NamedTempFile) -> Result<()>) -> Result<()> {
    let folder = target.parent().unwrap_or(target);
    let draft = std::fs::create_dir_all(folder).and_then(|()| tempfile::NamedTempFile::new_in(folder))?;
    write(&draft)?;
    draft.persist(target)?;
    Ok(())
}
