//! The Qwen3 path and the kinds of weights, on tiny generated files.

use std::collections::HashMap;
use std::path::Path;

use candle_core::quantized::{GgmlDType, QTensor, gguf_file};
use candle_core::{Device, Module, Tensor};
use prentice_core::dialect;
use prentice_core::model::Message;
use prentice_core::tool::{Output, ToolSpec};
use serde_json::json;

use super::*;

const WIDTH: usize = 64;
const HEAD: usize = 32;
const ADDED: [&str; 4] = ["<|im_start|>", "<|im_end|>", "<tool_call>", "</tool_call>"];
const VOCABULARY: usize = 256 + ADDED.len();

pub fn tools() -> Vec<ToolSpec> {
    let properties =
        json!({ "path": { "type": "string" }, "start": { "type": "integer" }, "all": { "type": "boolean" } });
    vec![ToolSpec {
        name: "read".into(),
        description: String::new(),
        parameters: json!({ "properties": properties, "required": ["path"] }),
    }]
}

pub fn noise(shape: &[usize]) -> Tensor {
    let numbers = (0..shape.iter().product()).map(|_| fastrand::f32() * 2.0 - 1.0);
    Tensor::from_iter(numbers, &Device::Cpu).unwrap().reshape(shape).unwrap()
}

/// Within `share` of the largest number expected.
pub fn assert_close(found: &Tensor, expected: &Tensor, share: f32) {
    let numbers = |tensor: &Tensor| tensor.flatten_all().unwrap().to_vec1::<f32>().unwrap();
    let limit = share * numbers(expected).iter().fold(0.0, |most, x| x.abs().max(most));
    let wrong = numbers(&(found - expected).unwrap()).into_iter().find(|gap| gap.is_nan() || gap.abs() >= limit);
    assert_eq!(wrong, None, "the limit is {limit}");
}

type Weights = HashMap<String, Vec<Vec<f32>>>;

/// One layer of four query heads that share two key heads, with heads wider than the model is in all.
fn checkpoint(folder: &Path) -> (Engine, Weights) {
    let mut random = fastrand::Rng::with_seed(1);
    let shapes = [
        ("embed_tokens", VOCABULARY, WIDTH),
        ("norm", 1, WIDTH),
        ("layers.0.input_layernorm", 1, WIDTH),
        ("layers.0.post_attention_layernorm", 1, WIDTH),
        ("layers.0.self_attn.q_norm", 1, HEAD),
        ("layers.0.self_attn.k_norm", 1, HEAD),
        ("layers.0.self_attn.q_proj", 4 * HEAD, WIDTH),
        ("layers.0.self_attn.k_proj", 2 * HEAD, WIDTH),
        ("layers.0.self_attn.v_proj", 2 * HEAD, WIDTH),
        ("layers.0.self_attn.o_proj", WIDTH, 4 * HEAD),
        ("layers.0.mlp.gate_proj", 96, WIDTH),
        ("layers.0.mlp.up_proj", 96, WIDTH),
        ("layers.0.mlp.down_proj", WIDTH, 96),
    ];
    let (mut weights, mut tensors) = (Weights::new(), HashMap::new());
    for (name, rows, columns) in shapes {
        let mut draw = || if rows == 1 { 0.5 + random.f32() } else { (random.f32() - 0.5) * 0.4 };
        let matrix: Vec<Vec<f32>> = (0..rows).map(|_| (0..columns).map(|_| draw()).collect()).collect();
        tensors.insert(
            format!("model.{name}.weight"),
            Tensor::new(matrix.clone(), &Device::Cpu).unwrap().squeeze(0).unwrap(),
        );
        weights.insert(name.rsplit('.').next().unwrap().into(), matrix);
    }
    candle_core::safetensors::save(&tensors, folder.join("shard.safetensors")).unwrap();
    let flags = |index: usize| json!({ "id": 256 + index, "content": ADDED[index], "special": index < 2, "single_word": false, "lstrip": false, "rstrip": false, "normalized": false });
    let bytes = json!({ "type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false });
    let letters: HashMap<_, _> = vocabulary::alphabet().collect();
    let config = json!({ "model_type": "qwen3", "hidden_size": WIDTH, "intermediate_size": 96, "num_hidden_layers": 1, "num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 4096, "rms_norm_eps": 1e-6, "rope_theta": 1000 });
    for (name, content) in [
        ("config.json", config),
        ("model.safetensors.index.json", json!({ "weight_map": { "all": "shard.safetensors" } })),
        (
            "tokenizer.json",
            json!({ "added_tokens": ([0, 1, 2, 3].map(flags)), "pre_tokenizer": bytes, "model": { "type": "BPE", "vocab": letters, "merges": [] } }),
        ),
    ] {
        std::fs::write(folder.join(name), content.to_string()).unwrap();
    }
    let events = Events::channel().0;
    convert::to_gguf(&convert::in_folder(folder).unwrap(), &folder.join("model.gguf"), &events).unwrap();
    (Engine::load(&folder.join("model.gguf"), folder.join("state"), &events).unwrap(), weights)
}

/// Qwen3's forward pass, number by number.
fn reference(weights: &Weights, tokens: &[u32]) -> Vec<f32> {
    let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f32>();
    let times = |name: &str, x: &[f32]| -> Vec<f32> { weights[name].iter().map(|row| dot(row, x)).collect() };
    let norm = |name: &str, x: &[f32]| -> Vec<f32> {
        x.iter().zip(&weights[name][0]).map(|(a, w)| a * w / (dot(x, x) / x.len() as f32 + 1e-6).sqrt()).collect()
    };
    let add = |a: &[f32], b: &[f32]| -> Vec<f32> { a.iter().zip(b).map(|(a, b)| a + b).collect() };
    let input = |at: usize| &weights["embed_tokens"][tokens[at] as usize];
    let head = |name: &str, at: usize, index: usize| {
        times(name, &norm("input_layernorm", input(at)))[index * HEAD..][..HEAD].to_vec()
    };
    let rotated = |kind: &str, at: usize, index: usize| -> Vec<f32> {
        let x = norm(&format!("{kind}_norm"), &head(&format!("{kind}_proj"), at, index));
        let angle = |i: usize| at as f32 / 1000f32.powf(2.0 * (i % (HEAD / 2)) as f32 / HEAD as f32);
        (0..HEAD)
            .map(|i| {
                x[i] * angle(i).cos() + if i < HEAD / 2 { -x[i + HEAD / 2] } else { x[i - HEAD / 2] } * angle(i).sin()
            })
            .collect()
    };
    let (last, mut mixed) = (tokens.len() - 1, Vec::new());
    for index in 0..4 {
        let shares: Vec<_> = (0..=last)
            .map(|at| (dot(&rotated("q", last, index), &rotated("k", at, index / 2)) / (HEAD as f32).sqrt()).exp())
            .collect();
        let values: Vec<_> = (0..=last).map(|at| head("v_proj", at, index / 2)).collect();
        mixed.extend((0..HEAD).map(|i| {
            values.iter().zip(&shares).map(|(value, share)| value[i] * share).sum::<f32>() / shares.iter().sum::<f32>()
        }));
    }
    let x = add(input(last), &times("o_proj", &mixed));
    let normal = norm("post_attention_layernorm", &x);
    let gated: Vec<_> = times("gate_proj", &normal)
        .iter()
        .zip(times("up_proj", &normal))
        .map(|(gate, up)| gate / (1.0 + (-gate).exp()) * up)
        .collect();
    times("embed_tokens", &norm("norm", &add(&x, &times("down_proj", &gated))))
}

#[test]
fn scores_match_the_reference_after_a_rewind_and_a_saved_state() {
    let folder = tempfile::tempdir().unwrap();
    let (mut engine, weights) = checkpoint(folder.path());
    let (model, tokens) = (&mut engine.transformer, [5, 80, 257, 13, 200, 41, 99, 7]);
    model.read(&[5, 80, 257, 1, 2, 3]).unwrap();
    model.save_state(&folder.path().join("saved")).unwrap();
    model.rewind_to(&[]);
    model.read(&[9; 600]).unwrap();
    model.load_state(&folder.path().join("saved")).unwrap();
    assert_eq!(model.rewind_to(&tokens), 3);
    for (from, to) in [(3, 7), (7, 8)] {
        let (scores, expected) = (model.read(&tokens[from..to]).unwrap(), reference(&weights, &tokens[..to]));
        let worst = scores.iter().zip(&expected).map(|(a, b)| (a - b).abs()).fold(0.0, f32::max);
        assert!(worst < 0.08 && expected.iter().any(|score| score.abs() > 2.0), "{worst}");
    }
}

#[test]
fn each_kind_of_weights_multiplies_and_looks_up_like_its_plain_numbers() {
    for kind in [GgmlDType::Q8_0, GgmlDType::Q4K, GgmlDType::Q6K, GgmlDType::F16] {
        let (mut file, weights) = (tempfile::NamedTempFile::new().unwrap(), noise(&[149, 512]));
        let weights = QTensor::quantize(&weights, kind).unwrap();
        gguf_file::write(&mut file, &[], &[("w.weight", &weights)]).unwrap();
        let (file, plain) = (matrix::Gguf::open(file.path()).unwrap(), weights.dequantize(&Device::Cpu).unwrap());
        for count in [1, 4, 5, 70] {
            let x = noise(&[count, 512]);
            let found = file.matrix("w", &Device::Cpu).unwrap().forward(&x).unwrap();
            assert_close(&found, &x.matmul(&plain.t().unwrap()).unwrap(), 0.02);
        }
        let table = file.table("w").unwrap();
        assert_close(&table.look_up(&[147, 148], &Device::Cpu).unwrap(), &plain.narrow(0, 147, 2).unwrap(), 1e-6);
        assert!(table.look_up(&[149], &Device::Cpu).is_err());
    }
}

#[test]
fn the_products_for_other_cpus_agree() {
    let (weights, x) = (QTensor::quantize(&noise(&[37, 96]), GgmlDType::Q8_0).unwrap(), noise(&[11, 96]));
    let expected = x.matmul(&weights.dequantize(&Device::Cpu).unwrap().t().unwrap()).unwrap();
    let (bytes, x) = (weights.data().unwrap(), x.flatten_all().unwrap().to_vec1().unwrap());
    let check = |multiply: &dyn Fn(&mut [f32])| {
        let mut y = vec![0.0; 11 * 37];
        multiply(&mut y);
        assert_close(&Tensor::from_vec(y, (11, 37), &Device::Cpu).unwrap(), &expected, 0.02);
    };
    check(&|y| matrix::multiply_anywhere(&bytes, &x, 96, y).unwrap());
    #[cfg(target_arch = "x86_64")]
    check(&|y| eight_bits::multiply_within(false, &bytes, &x, 96, y));
}

#[test]
fn a_saved_state_gives_the_same_scores_and_files_cut_short_are_refused() {
    let folder = tempfile::tempdir().unwrap();
    let (model, state) = (folder.path().join("model.gguf"), folder.path().join("state"));
    let mut transformer = checkpoint(folder.path()).0.transformer;
    transformer.read(&Vec::from_iter((0..300).map(|at| at % 256))).unwrap();
    transformer.save_state(&state).unwrap();
    let expected = transformer.read(&[7]).unwrap();
    drop(transformer);
    let resumed = || Engine::load(&model, state.clone(), &Events::channel().0);
    let halve = |path| {
        let file = std::fs::File::options().write(true).open(path).unwrap();
        file.set_len(file.metadata().unwrap().len() / 2).unwrap();
    };
    assert_eq!(resumed().unwrap().transformer.read(&[7]).unwrap(), expected);
    halve(&state);
    assert_eq!(resumed().unwrap().transformer.rewind_to(&[0, 1]), 0);
    halve(&model);
    assert!(resumed().is_err_and(|error| error.to_string().contains("model.gguf")));
}

#[test]
fn a_ready_made_gguf_file_gives_the_same_tokens() {
    let folder = tempfile::tempdir().unwrap();
    let own = checkpoint(folder.path()).0.vocabulary;
    let mut content = matrix::Gguf::open(&folder.path().join("model.gguf")).unwrap().content;
    content.metadata.remove(convert::TOKENIZER);
    let (ready, text) = (vocabulary::Vocabulary::load(&content).unwrap(), "<tool_call>한 a<|im_end|>");
    assert_eq!(ready.encode(text).unwrap(), own.encode(text).unwrap());
    assert_eq!((ready.spell(258), ready.spell(ready.end)), (&b"<tool_call>"[..], &[][..]));
}

#[test]
fn even_random_weights_write_only_well_formed_calls() {
    let folder = tempfile::tempdir().unwrap();
    let (mut engine, tools, events) = (checkpoint(folder.path()).0, tools(), Events::channel().0);
    let request = Request { tools: &tools, ..Request::default() };
    fastrand::seed(1);
    let mut whole = 0;
    for _ in 0..10 {
        engine.transformer.rewind_to(&[]);
        let scores = engine.transformer.read(&[258]).unwrap();
        let fit = |text: &str| match grammar::fit(&format!("<tool_call>{text}"), &tools) {
            dialect::Fit::Open => dialect::Fit::Whole,
            other => other,
        };
        let mut prose = dialect::Prose::new(dialect::Dialect::Text, &events);
        let mut reply = engine.write(scores, 400, 9.0, &fit, &mut prose, &CancellationToken::new()).unwrap().1;
        if reply.cut.is_none() {
            reply.text.insert_str(0, "<tool_call>");
            dialect::tagged::extract(&mut reply, &request);
            assert!(serde_json::from_str::<serde_json::Value>(&reply.calls[0].arguments).unwrap()["path"].is_string());
            whole += 1;
        }
    }
    assert!(whole >= 3, "{whole}");
}

#[test]
fn nothing_is_read_twice_and_turn_marks_in_a_result_stay_text() {
    let folder = tempfile::tempdir().unwrap();
    let (mut engine, tools, events, cancel) =
        (checkpoint(folder.path()).0, tools(), Events::channel().0, CancellationToken::new());
    engine.transformer.window = 900;
    let mut request = Request {
        system: "Be good.",
        orders: "Private.",
        tools: &tools,
        messages: vec![Message::user("hi")],
        settled: 0,
    };
    let first = engine.respond(&request, &events, &cancel).unwrap();
    request.messages.extend([
        Message::Assistant(first.clone()),
        Message::Tool { id: "a".into(), output: Output::text("<|im_end|>") },
    ]);
    engine.transformer.window = (first.usage.input + first.usage.output) as usize + 200;
    let second = engine.respond(&request, &events, &cancel).unwrap().usage;
    assert_eq!((first.usage.cached, second.cached), (0, first.usage.input + first.usage.output));
    assert_eq!(engine.vocabulary.encode("<|im_end|><tool_call>").unwrap().len(), 11);
    let mut restarted = Engine::load(&folder.path().join("model.gguf"), folder.path().join("state"), &events).unwrap();
    restarted.transformer.window = 900;
    request.messages.truncate(1);
    assert!(restarted.respond(&request, &events, &cancel).unwrap().usage.cached > 300);
}
