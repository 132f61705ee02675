//! The encoder, on a tiny generated checkpoint.

use std::collections::HashMap;

use candle_core::{DType, Device, Tensor};
use proptest::proptest;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::*;

const WIDTH: usize = 24;
const HEADS: usize = 3;
const INNER: usize = 40;
const WORDS: [&str; 11] = ["[UNK]", "[CLS]", "[SEP]", "a", "cat", "##s", "sat", "down", "query", "passage", ":"];

type Tensors = HashMap<String, Tensor>;

fn tokenizer(pre_tokenizer: Value, model: Value) -> Value {
    let added = [0, 1, 2].map(|id| json!({ "id": id, "content": WORDS[id], "special": true, "single_word": false, "lstrip": false, "rstrip": false, "normalized": false }));
    let frame = json!({ "type": "BertProcessing", "cls": ["[CLS]", 1], "sep": ["[SEP]", 2] });
    json!({ "added_tokens": added, "normalizer": { "type": "Lowercase" }, "pre_tokenizer": pre_tokenizer, "post_processor": frame, "model": model })
}

fn write(folder: &Path, name: &str, content: Value) {
    std::fs::create_dir_all(folder.join(name).parent().unwrap()).unwrap();
    std::fs::write(folder.join(name), content.to_string()).unwrap();
}

/// One layer.
fn checkpoint(kind: DType) -> (TempDir, Tensors) {
    let (folder, mut random) = (TempDir::new().unwrap(), fastrand::Rng::with_seed(1));
    let mut shapes = Vec::new();
    for (table, height) in [("word", WORDS.len()), ("position", 512), ("token_type", 2)] {
        shapes.push((format!("embeddings.{table}_embeddings.weight"), vec![height, WIDTH]));
    }
    for (part, shape) in [
        ("embeddings.LayerNorm", &[WIDTH][..]),
        ("encoder.layer.0.attention.self.query", &[WIDTH, WIDTH]),
        ("encoder.layer.0.attention.self.key", &[WIDTH, WIDTH]),
        ("encoder.layer.0.attention.self.value", &[WIDTH, WIDTH]),
        ("encoder.layer.0.attention.output.dense", &[WIDTH, WIDTH]),
        ("encoder.layer.0.attention.output.LayerNorm", &[WIDTH]),
        ("encoder.layer.0.intermediate.dense", &[INNER, WIDTH]),
        ("encoder.layer.0.output.dense", &[WIDTH, INNER]),
        ("encoder.layer.0.output.LayerNorm", &[WIDTH]),
    ] {
        shapes.extend([(format!("{part}.weight"), shape.to_vec()), (format!("{part}.bias"), vec![shape[0]])]);
    }
    let draw = |(name, shape): (String, Vec<usize>)| {
        let values = (0..shape.iter().product()).map(|_| random.f32() * 2.0 - 1.0).collect();
        (name, Tensor::from_vec(values, shape, &Device::Cpu).unwrap().to_dtype(kind).unwrap())
    };
    let tensors: Tensors = shapes.into_iter().map(draw).collect();
    candle_core::safetensors::save(&tensors, folder.path().join("model.safetensors")).unwrap();
    let config = json!({ "model_type": "bert", "hidden_size": WIDTH, "intermediate_size": INNER, "num_hidden_layers": 1, "num_attention_heads": HEADS, "vocab_size": WORDS.len(), "type_vocab_size": 2, "max_position_embeddings": 512, "layer_norm_eps": 1e-12 });
    write(folder.path(), "config.json", config);
    let vocab: HashMap<_, _> = WORDS.into_iter().zip(0..).collect();
    let model = json!({ "type": "WordPiece", "vocab": vocab, "unk_token": "[UNK]", "continuing_subword_prefix": "##", "max_input_chars_per_word": 100 });
    write(folder.path(), "tokenizer.json", tokenizer(json!({ "type": "BertPreTokenizer" }), model));
    (folder, tensors)
}

/// BERT's forward pass in candle's operations, with a row for each token.
fn reference(tensors: &Tensors, ids: &[u32]) -> candle_core::Result<Tensor> {
    let get = |name: &str, part: &str| {
        let found = tensors.get(&format!("encoder.layer.0.{name}.{part}"));
        found.unwrap_or_else(|| &tensors[&format!("embeddings.{name}.{part}")]).to_dtype(DType::F32)
    };
    let linear = |name: &str, x: &Tensor| x.matmul(&get(name, "weight")?.t()?)?.broadcast_add(&get(name, "bias")?);
    let norm =
        |name: &str, x: Tensor| candle_nn::ops::layer_norm(&x, &get(name, "weight")?, &get(name, "bias")?, 1e-12);
    let words = get("word_embeddings", "weight")?.index_select(&Tensor::new(ids, &Device::Cpu)?, 0)?;
    let x = (words + get("position_embeddings", "weight")?.narrow(0, 0, ids.len())?)?;
    let x = norm("LayerNorm", x.broadcast_add(&get("token_type_embeddings", "weight")?.get(0)?)?)?;
    let heads = |part: &str| {
        linear(&format!("attention.self.{part}"), &x)?.reshape((ids.len(), HEADS, ()))?.transpose(0, 1)?.contiguous()
    };
    let scores = (heads("query")?.matmul(&heads("key")?.t()?)? / ((WIDTH / HEADS) as f64).sqrt())?;
    let mixed =
        candle_nn::ops::softmax_last_dim(&scores)?.matmul(&heads("value")?)?.transpose(0, 1)?.flatten_from(1)?;
    let x = norm("attention.output.LayerNorm", (linear("attention.output.dense", &mixed)? + x)?)?;
    norm("output.LayerNorm", (linear("output.dense", &linear("intermediate.dense", &x)?.gelu_erf()?)? + x)?)
}

fn embed(folder: &TempDir, texts: &[&str], purpose: Purpose) -> std::result::Result<Embedded, ModelError> {
    let (encoder, texts) = (Encoder::new(folder.path().to_str().unwrap()), texts.iter().map(|&text| text.into()));
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    runtime.block_on(encoder.embed(texts.collect(), purpose, &Events::channel().0))
}

#[track_caller]
fn assert_close(found: &[f32], wanted: candle_core::Result<Tensor>) {
    let wanted: Vec<f32> = wanted.unwrap().to_vec1().unwrap();
    assert_eq!(found.len(), wanted.len());
    assert!(found.iter().zip(&wanted).all(|(a, b)| (a - b).abs() < 1e-4), "{found:?} {wanted:?}");
}

#[test]
fn each_text_gets_the_reference_vector_whatever_is_beside_it() {
    let texts = [("Cats sat down", &[1, 4, 5, 6, 7, 2][..]), ("", &[1, 2]), ("a dog", &[1, 3, 0, 2])].repeat(100);
    for kind in [DType::F32, DType::F16, DType::BF16] {
        let (folder, tensors) = checkpoint(kind);
        let embedded = embed(&folder, &texts.iter().map(|text| text.0).collect::<Vec<_>>(), Purpose::Query).unwrap();
        assert_eq!((embedded.vectors.len(), embedded.tokens), (300, 1200));
        for (vector, (_, ids)) in embedded.vectors.iter().zip(&texts) {
            assert_close(vector, reference(&tensors, ids).unwrap().mean(0));
        }
        assert!(embed(&folder, &[], Purpose::Query).unwrap().vectors.is_empty());
    }
}

#[test]
fn only_the_start_of_a_long_text_counts() {
    let (folder, tensors) = checkpoint(DType::F32);
    let embedded = embed(&folder, &[&"cat é ".repeat(1 << 20)], Purpose::Passage).unwrap();
    let ids = [&[1][..], &[4, 0].repeat(127), &[2]].concat();
    assert_close(&embedded.vectors[0], reference(&tensors, &ids).unwrap().mean(0));
}

#[test]
fn a_family_gives_the_prefixes_and_a_folder_the_pooling() {
    let ((plain, tensors), named) = (checkpoint(DType::F32), TempDir::with_prefix("e5-").unwrap());
    std::fs::rename(&plain, &named).unwrap();
    write(named.path(), "1_Pooling/config.json", json!({ "pooling_mode_cls_token": true }));
    for (purpose, prefix) in [(Purpose::Query, 8), (Purpose::Passage, 9)] {
        let embedded = embed(&named, &["cat"], purpose).unwrap();
        assert_close(&embedded.vectors[0], reference(&tensors, &[1, prefix, 10, 4, 2]).unwrap().get(0));
    }
}

#[test]
fn a_checkpoint_that_cannot_run_says_why() {
    let (folder, _) = checkpoint(DType::F32);
    let fails = |why: &str| {
        let error = embed(&folder, &["cat"], Purpose::Query).err().unwrap().to_string();
        assert!(error.starts_with("The embedding model /") && error.contains(why), "{error}");
    };
    std::fs::File::options().write(true).open(folder.path().join("model.safetensors")).unwrap().set_len(9000).unwrap();
    fails("model.safetensors is damaged");
    std::fs::remove_file(folder.path().join("tokenizer.json")).unwrap();
    fails("there is no /");
    write(folder.path(), "config.json", json!({ "model_type": "mpnet" }));
    fails("its model_type is mpnet, and only bert runs in process");
}

proptest! {
    #[test]
    fn a_narrowed_vocabulary_gives_the_same_tokens(
        pieces in proptest::collection::vec(("▁?[abcé]{0,3}[abcé▁]", 1..40), 0..60),
        texts in proptest::collection::vec("([abcAéz ]|\\[SEP\\]){0,30}", 1..4),
    ) {
        let scored = pieces.iter().map(|(piece, cost)| (piece.as_str(), -cost));
        let vocab: Vec<_> = WORDS[..3].iter().map(|word| (*word, 0)).chain(scored).collect();
        let spaces = json!({ "type": "Metaspace", "replacement": "▁" });
        let (folder, model) = (TempDir::new().unwrap(), json!({ "type": "Unigram", "unk_id": 0, "vocab": vocab }));
        write(folder.path(), "tokenizer.json", tokenizer(spaces, model));
        let path = folder.path().join("tokenizer.json");
        let whole = tokenizers::Tokenizer::from_file(&path).unwrap();
        let wanted: Vec<_> = texts.iter().map(|text| whole.encode(text.trim(), true).unwrap().get_ids().to_vec()).collect();
        assert_eq!(Splitter::load(&path, MOST_TOKENS).unwrap().split("", &texts).unwrap(), wanted);
    }
}
