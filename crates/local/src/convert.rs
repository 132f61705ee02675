//! A Hugging Face checkpoint as a quantised GGUF file, made once.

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

/// Set on files made here. llama.cpp's converter reorders a Llama's rotary pairs; this one does not.
pub const ROTARY_HALVES: &str = "prentice.rope.halves";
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
    let done = AtomicUsize::new(0);
    let quantise = |name: &String| -> Result<(String, QTensor)> {
        let tensor = weights.load(name, &Device::Cpu)?;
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
        ("block_count", Value::U32(config.num_hidden_layers)),
        ("context_length", Value::U32(config.max_position_embeddings)),
        ("attention.head_count", Value::U32(config.num_attention_heads)),
        ("attention.head_count_kv", Value::U32(config.num_key_value_heads.unwrap_or(config.num_attention_heads))),
        ("attention.layer_norm_rms_epsilon", Value::F32(config.rms_norm_eps)),
        ("rope.freq_base", Value::F32(config.rope_theta.or(nested).unwrap_or(10_000.0))),
    ];
    let mut metadata = of_model.map(|(key, value)| (format!("{architecture}.{key}"), value)).to_vec();
    metadata.push(("general.architecture".into(), Value::String(architecture)));
    metadata.push((ROTARY_HALVES.into(), Value::Bool(true)));
    metadata.push((TOKENIZER.into(), Value::String(std::fs::read_to_string(&files.tokenizer)?)));
    let metadata: Vec<_> = metadata.iter().map(|(key, value)| (key.as_str(), value)).collect();
    let tensors: Vec<_> = tensors.iter().map(|(name, tensor)| (name.as_str(), tensor)).collect();
    publish(target, |draft| {
        let mut writer = BufWriter::new(draft.as_file());
        gguf_file::write(&mut writer, &metadata, &tensors)?;
        writer.flush()?;
        Ok(draft.as_file().sync_data()?)
    })
}

/// Makes `target` appear whole or not at all.
pub fn publish(target: &Path, write: impl FnOnce(&tempfile::NamedTempFile) -> Result<()>) -> Result<()> {
    let folder = target.parent().unwrap_or(target);
    let draft = std::fs::create_dir_all(folder).and_then(|()| tempfile::NamedTempFile::new_in(folder))?;
    write(&draft)?;
    draft.persist(target)?;
    Ok(())
}
