//! Getting the built-in model, and the real small model.

use std::sync::{Arc, Mutex};

use serde_json::json;

use crate::support::everyday::{peers, tasks};
use crate::support::*;

const SIZE: usize = 60_000_000;

/// A hub that refuses Qwen and breaks the first download of the other model's weights.
fn run_on_hub(tag: &'static str) -> (Run, Vec<String>) {
    let (world, ranges) = (World::new(), Arc::new(Mutex::new(Vec::new())));
    let seen = ranges.clone();
    world.server.handle(move |request| match request.path.rsplit('/').next().unwrap() {
        _ if request.path.contains("Qwen") => error(403, "refused"),
        "model.safetensors" => {
            let range = request.headers.lines().find_map(|line| line.strip_prefix("range: bytes="));
            let from: usize = range.map_or(0, |range| range.trim_end_matches('-').parse().unwrap());
            seen.lock().unwrap().extend(range.map(String::from));
            let (status, breaks_at) = if range.is_some() { (206, (from == 0).then_some(1000)) } else { (200, None) };
            Response { status, breaks_at, headers: format!("etag: \"{tag}\"\r\n"), parts: vec![vec![0; SIZE - from]], ..Response::default() }
        }
        _ => status(200, json!({ "model_type": "llama", "hidden_size": 1, "intermediate_size": 1, "num_hidden_layers": 1, "num_attention_heads": 1, "max_position_embeddings": 9, "rms_norm_eps": 0.1 })),
    });
    let run = Run::of(world.command(&["run", "--model", "builtin", "hi"]).env("HF_ENDPOINT", &world.server.url));
    let weights = world
        .home
        .join(".cache/huggingface/hub/models--HuggingFaceTB--SmolLM2-1.7B-Instruct/snapshots/main/model.safetensors");
    assert_eq!(weights.metadata().is_ok_and(|found| found.len() == SIZE as u64), tag.len() < 64);
    (run, ranges.lock().unwrap().clone())
}

#[test]
fn the_fallback_is_announced_and_a_broken_download_is_resumed() {
    let (run, ranges) = run_on_hub("plain");
    assert_has!(
        run.stderr,
        "Qwen3-4B-Instruct",
        "Using the smaller HuggingFaceTB/SmolLM2-1.7B-Instruct",
        "(0.1 GB)",
        "of 60.00 MB"
    );
    assert_eq!(ranges, ["0-", "1000-"]);
}

#[test]
fn a_download_that_fails_its_checksum_is_not_kept() {
    assert_has!(
        run_on_hub("0000000000000000000000000000000000000000000000000000000000000000").0.stderr,
        "arrived damaged"
    );
}

#[test]
fn a_wrong_model_path_is_named() {
    let world = World::new();
    world.write("junk.gguf", "junk");
    world.write("gpt/config.json", r#"{"model_type": "gpt2"}"#);
    for (model, why) in [
        ("./none", "no model at ./none"),
        ("junk.gguf", "cannot load junk.gguf"),
        ("builtin/gpt", "architecture is gpt2"),
    ] {
        assert_has!(world.task(&["--model", model], []).reason(), why);
    }
}

#[test]
#[ignore = "needs .ci/peers"]
fn the_built_in_model_counts_lines() {
    let (passed, run) = tasks()[0].attempt(None);
    assert!(passed && run.result()["steps"] == 1, "{}", run.stdout);
    assert!(run.result()["usage"]["cached"].as_u64().unwrap() > 1000, "the prompt was read twice: {}", run.result());
}

#[test]
#[ignore = "needs .ci/peers"]
fn the_built_in_model_uses_a_fact_until_it_goes_stale() {
    let world = World::learner();
    let answer = |task| {
        let mut command =
            world.command(&["run", "--json", "--model", "builtin/HuggingFaceTB/SmolLM2-1.7B-Instruct", task]);
        Run::of(command.env("HF_HOME", peers().join("huggingface"))).result()
    };
    answer("Remember that the staging port in app.conf is 8443");
    assert_has!(answer("What is the staging port?"), "8443", r#""steps":0"#);
    world.write("app.conf", "port = 9000\n");
    assert_has!(answer("What is the staging port?")["answer"], "9000");
    assert_eq!(world.each("status"), ["stale"]);
}

#[test]
#[ignore = "needs .ci/peers"]
fn the_built_in_embeddings_recall_by_meaning_and_leave_out_the_unrelated() {
    let records = ["My dog is called Rex", "The invoices are kept in the blue drawer", "배포는 금요일에만 합니다"];
    for (model, task, wanted) in
        [("builtin", "What did I name my puppy?", "Rex"), ("multilingual", "우리 강아지 이름이 뭐야?", "Rex")]
    {
        let world = World::learner();
        records.iter().for_each(|lemma| drop(world.add(&[lemma])));
        world.configure(&format!("search.embeddings = '{model}'"), "");
        let run = |arguments: &[&str]| Run::of(world.command(arguments).env("HF_HOME", peers().join("huggingface")));
        assert_has!(run(&["index"]).stdout, "Embedded 3");
        world.server.script([]);
        let recalled = run(&["run", "--json", task]).texts("memory");
        assert!(recalled.len() == 1 && recalled[0].contains(wanted), "{model}: {recalled:?}");
        assert_eq!(run(&["run", "--json", "Refactor the parser"]).texts("memory"), [""; 0]);
    }
}
