//! The three protocols, and what their servers refuse.

use serde_json::{Value, json};

use crate::support::protocols::*;
use crate::support::*;

/// With a provider named after each protocol, all on the one server.
fn world() -> World {
    let world = World::new();
    let table = |protocol| {
        format!(
            "providers.{protocol} = {{ base_url = '{}/v1', protocol = '{protocol}', api_key = 'key-{protocol}' }}\n",
            world.server.url
        )
    };
    let tables: String = PROTOCOLS.map(table).concat();
    std::fs::write(world.state("config.toml"), format!("model = 'chat/a'\nlearning.when = 'off'\n{tables}")).unwrap();
    world
}

fn history(request: &Request) -> &[Value] {
    request.body.get("messages").unwrap_or(&request.body["input"]).as_array().unwrap()
}

fn true_call(id: &str) -> Value {
    json!({ "id": id, "function": { "name": "code_run", "arguments": r#"{"script":"true"}"# } })
}

#[test]
fn a_conversation_goes_through_every_protocol_with_its_history() {
    let world = world();
    for (index, protocol) in PROTOCOLS.into_iter().enumerate() {
        let (model, replies) =
            (format!("{protocol}/a"), [bash_in(protocol, &format!("echo 한{index}")), say_in(protocol, "said")]);
        let run = world.task(&["--model", &model, "--continue"][..if index == 0 { 2 } else { 3 }], replies);
        assert_eq!((run.code, run.texts("text").concat()), (0, "said".into()), "{}", run.stdout);
        assert_eq!(run.texts("notice").concat().contains("goes on with"), index > 0);
        let last = world.server.posts().pop().unwrap();
        (0..=index).for_each(|earlier| assert_has!(last.body, format!("한{earlier}\\n[")));
        assert_has!(last.headers, format!("key-{protocol}"), "user-agent: prentice/");
        assert_eq!(last.path, ["/v1/chat/completions", "/v1/responses", "/v1/messages"][index]);
    }
    assert_eq!(world.task(&["--continue"], [say_in("anthropic", "kept")]).result()["answer"], "kept");
    assert_has!(world.server.posts()[0].headers, "x-api-key: key-anthropic", "anthropic-version: 2023-06-01");
}

#[test]
fn the_prefix_is_the_same_after_a_restart_apart_from_cache_marks() {
    for (protocol, model) in PROTOCOLS.map(|protocol| (protocol, format!("{protocol}/claude"))) {
        let world = world();
        world.task(&["--model", &model], [bash_in(protocol, "echo a"), say_in(protocol, "one")]);
        let before = world.server.posts().pop().unwrap();
        world.add(&["The task likes tea"]);
        world.task(&["--continue"], [say_in(protocol, "two")]);
        let after = world.server.posts().pop().unwrap();
        let mark = r#","cache_control":{"type":"ephemeral"}"#;
        let bare = |request: &Request| {
            let parts = ["tools", "system", "instructions"].map(|part| request.body[part].to_string()).concat();
            (parts + &history(request).iter().map(Value::to_string).collect::<String>()).replace(mark, "")
        };
        assert!(bare(&after).starts_with(&bare(&before)), "{protocol}");
        assert_eq!(after.body.to_string().matches(mark).count(), if protocol == "responses" { 0 } else { 3 });
    }
}

#[test]
fn an_image_reaches_the_model_in_each_protocols_form() {
    let (world, read) = (world(), json!({ "path": "a.png" }));
    world.write("a.png", b"\x89PNG\r\n");
    for (protocol, reply, form) in [
        (
            "anthropic",
            anthropic(&[tool_use("a", "file_read", read.clone())], "tool_use"),
            r#""media_type":"image/png","data":"iVBORw0K""#,
        ),
        (
            "responses",
            responses(&[function_call("a", "file_read", read)], None),
            r#""input_image","image_url":"data:image/png;base64,iVBORw0K""#,
        ),
    ] {
        world.task(&["--model", &format!("{protocol}/a")], [reply, say_in(protocol, "seen")]);
        assert_has!(world.server.posts()[1].body, form);
    }
}

#[test]
fn a_call_that_is_cut_off_never_runs_in_any_protocol() {
    let (world, half) = (world(), json!(r#"{"script":"touch a"#));
    let broken = |whole: Response| Response { breaks_at: Some(whole.parts[0].len() - 150), ..whole };
    for (protocol, reply, cause) in [
        ("anthropic", anthropic(&[tool_use("a", "code_run", half.clone())], "max_tokens"), "token limit"),
        ("responses", responses(&[function_call("a", "code_run", half)], Some("max_output_tokens")), "token limit"),
        ("anthropic", broken(bash_in("anthropic", "touch a")), "connection"),
        ("responses", broken(bash_in("responses", "touch a")), "connection"),
    ] {
        let run = world.task(&["--model", &format!("{protocol}/a")], [reply, say_in(protocol, "whole")]);
        assert_eq!((run.result()["answer"].as_str(), world.read("a")), (Some("whole"), None));
        assert_has!(run.texts("notice").concat(), cause);
    }
}

#[test]
fn an_error_inside_a_stream_is_retried() {
    let overloaded = events("event: error\ndata: {\"type\":\"error\",\"error\":{\"type\":\"overloaded_error\",\"message\":\"Overloaded\"}}\n\n".into());
    let run = world().task(&["--model", "anthropic/a"], [overloaded, say_in("anthropic", "ok")]);
    assert_has!(
        run.stdout,
        "Overloaded. Trying again",
        r#""usage":{"input":1000,"cached":800,"output":50,"written":100}"#
    );
}

#[test]
fn reasoning_goes_back_unchanged_and_other_models_turns_get_a_stand_in() {
    let world = world();
    world.task(
        &["--model", "chat/other"],
        [stream(&[json!({ "reasoning_content": "not yours", "tool_calls": [true_call("a")] })], "tool_calls".into())],
    );
    let mut replies =
        [stream(&[json!({ "reasoning_content": " 생각\n", "tool_calls": [true_call("b")] })], "tool_calls".into())]
            .into_iter();
    let lacks = |message: &Value| {
        message["tool_calls"].is_array() && message["reasoning_content"].as_str().is_none_or(str::is_empty)
    };
    world.server.answer(move |request| match request.messages().iter().any(lacks) {
        true => error(400, "The `reasoning_content` in the thinking mode must be passed back to the API."),
        false => replies.next().unwrap_or_else(|| say("done")),
    });
    (0..2).for_each(|_| assert_eq!(world.prentice(&["run", "--continue", "--model", "chat/a", "more"]).code, 0));
    let last = world.server.posts().pop().unwrap();
    let turns = last.messages().iter().filter(|message| message["tool_calls"].is_array());
    assert_eq!(Vec::from_iter(turns.map(|turn| &turn["reasoning_content"])), [" ", " 생각\n"]);
}

#[test]
fn whole_signed_blocks_go_back_exactly_and_a_refusal_costs_one_retry() {
    let world = world();
    let blocks = [
        json!({ "type": "thinking", "thinking": "", "signature": "c2ln" }),
        json!({ "type": "text", "text": "Looking." }),
        json!({ "type": "redacted_thinking", "data": "b3BhcXVl" }),
        tool_use("toolu_1", "code_run", json!({ "script": "true" })),
    ];
    let unsigned = [json!({ "type": "thinking", "thinking": "cut" }), json!({ "type": "text", "text": "one" })];
    world.task(&["--model", "anthropic/a"], [anthropic(&blocks, "tool_use"), anthropic(&unsigned, "end_turn")]);
    let refusal = error(400, "messages.1.content.0: Invalid `signature` in `thinking` block");
    assert_eq!(world.task(&["--continue"], [refusal, bash_in("anthropic", "ls"), say_in("anthropic", "two")]).code, 0);
    let posts = world.server.posts();
    assert_eq!(
        (&posts[0].messages()[1]["content"], &posts[0].messages()[3]["content"]),
        (&json!(blocks), &json!([unsigned[1]]))
    );
    assert!(posts.len() == 3 && posts[1..].iter().all(|post| !post.body.to_string().contains("thinking\"")));
}

#[test]
fn encrypted_reasoning_goes_back_only_to_its_own_model() {
    let world = world();
    let items = [
        json!({ "type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "gAAA" }),
        function_call("a", "code_run", json!({ "script": "true" })),
    ];
    world.task(&["--model", "responses/a"], [responses(&items, None), say_in("responses", "one")]);
    let own = world.server.posts().pop().unwrap();
    assert_eq!((&history(&own)[1..3], &own.body["store"]), (&items[..], &json!(false)));
    world.task(&["--continue", "--model", "responses/b"], [say_in("responses", "two")]);
    assert!(["gAAA", "fc_a"].iter().all(|part| !world.server.posts()[0].body.to_string().contains(part)));
}

#[test]
fn geminis_signature_stays_on_the_first_of_three_calls() {
    let (world, signature) = (world(), json!({ "google": { "thought_signature": "c2ln" } }));
    let mut calls = ["a", "b", "c"].map(true_call);
    calls[0]["extra_content"] = signature.clone();
    let replies =
        [stream(&[json!({ "tool_calls": calls })], "stop".into()), error(400, "Corrupted thought signature.")];
    assert_eq!(world.task(&[], replies).code, 0);
    let sent = |post: usize| {
        Vec::from_iter(
            (0..3).map(|at| world.server.posts()[post].messages()[2]["tool_calls"][at]["extra_content"].clone()),
        )
    };
    assert_eq!(sent(1), [signature, Value::Null, Value::Null]);
    assert_has!(sent(2)[0], "skip_thought_signature_validator");
}

#[test]
fn openrouters_reasoning_details_are_joined_and_go_back() {
    let world = world();
    let piece = |text: &str, signature: Value| json!({ "reasoning": text, "reasoning_details": [{ "type": "reasoning.text", "text": text, "signature": signature, "format": "anthropic-claude-v1", "index": 0 }] });
    let deltas = [
        piece("a", Value::Null),
        piece("b", Value::Null),
        piece("", "c2ln".into()),
        json!({ "tool_calls": [true_call("a")] }),
    ];
    world.task(&[], [stream(&deltas, "tool_calls".into())]);
    assert_eq!(
        world.server.posts()[1].messages()[2]["reasoning_details"],
        piece("ab", "c2ln".into())["reasoning_details"]
    );
}

#[test]
fn a_strict_server_gets_only_what_it_takes() {
    let world = world();
    let mut call = true_call("functions.code_run:0");
    call["extra_content"] = json!({ "google": {} });
    world.task(&[], [stream(&[json!({ "reasoning_content": "hm", "tool_calls": [call] })], "tool_calls".into())]);
    world.server.answer(|request| {
        let fields = |value: &Value, known: &str| {
            value.as_object().is_none_or(|fields| fields.keys().all(|key| known.contains(key)))
        };
        let is_plain = |message: &Value| {
            fields(message, "role content tool_calls tool_call_id")
                && fields(&message["tool_calls"][0], "id type function")
        };
        match fields(&request.body, "model stream messages tools") && request.messages().iter().all(is_plain) {
            false => error(422, "Extra inputs are not permitted"),
            _ if request.messages()[3]["tool_call_id"].as_str().unwrap().len() != 9 => {
                error(400, "Tool call id must be a-z, A-Z, 0-9, with a length of 9.")
            }
            _ => say("done"),
        }
    });
    assert_eq!((world.prentice(&["run", "-c", "-m", "chat/strict", "more"]).code, world.server.posts().len()), (0, 2));
}

#[test]
fn an_output_cap_that_is_too_large_is_lowered_and_the_history_kept() {
    for (message, cap) in [
        ("max_tokens: 8192 > 4096, which is the maximum allowed number of output tokens", 4096),
        ("input length and `max_tokens` exceed context limit: 900 + 8192 > 8000", 2000),
        (
            "This model's maximum context length is 8000 tokens. However, you requested 9092 tokens (900 in the messages, 8192 in the completion).",
            2000,
        ),
    ] {
        let world = world();
        assert_eq!(world.task(&["--model", "anthropic/a"], [error(400, message), say_in("anthropic", "ok")]).code, 0);
        let posts = world.server.posts();
        assert_eq!((posts[0].messages(), &posts[1].body["max_tokens"]), (posts[1].messages(), &json!(cap)));
    }
}
