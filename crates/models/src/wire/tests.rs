//! Each checker holds the rules for which the strictest servers of its protocol refuse a request.

use std::collections::HashSet;

use prentice_core::history::History;
use prentice_core::journal::{Entry, Said, Spoken};
use prentice_core::model::Image;
use prentice_core::tool::Output;
use proptest::prelude::*;
use serde_json::json;

use super::*;

const PROTOCOLS: [Protocol; 3] = [Protocol::Chat, Protocol::Responses, Protocol::Anthropic];

/// What a model of this protocol signs, before `calls` calls.
fn original(protocol: Protocol, calls: usize, signature: &str) -> Original {
    let (thought, call) = match protocol {
        Protocol::Chat => (
            json!({ "details": [{ "type": "reasoning.text", "format": "anthropic-claude-v1", "signature": signature }] }),
            Value::Null,
        ),
        Protocol::Responses => {
            (json!({ "type": "reasoning", "encrypted_content": signature }), json!({ "type": "function_call" }))
        }
        Protocol::Anthropic => {
            (json!({ "type": "thinking", "thinking": "", "signature": signature }), json!({ "type": "tool_use" }))
        }
    };
    let parts = [thought].into_iter().chain(vec![call; calls]).collect();
    Original { protocol: protocol.path().into(), parts, is_displaced: false }
}

fn entry() -> impl Strategy<Value = Entry> {
    let id = || {
        prop::sample::select(&["", "a", "b", "functions.read:0", "call_0123456789012345678901234567890123456789"][..])
    };
    let call = (id(), "read|a.b 한|", r#"\{\}|\{"a":|\[1\]|"#).prop_map(|(id, name, arguments)| Call {
        id: id.into(),
        name,
        arguments,
    });
    let reply = (prop::collection::vec(call, 0..4), " ?|words", 0..3usize, 0..3usize, "|signed");
    prop_oneof![
        2 => " ?|task".prop_map(|text| Entry::User(Said { text, ..Said::default() })),
        4 => reply.prop_map(|(calls, text, model, protocol, signature)| {
            let original = (!calls.is_empty()).then(|| original(PROTOCOLS[protocol], calls.len(), &signature));
            let reply = Reply { text, calls, original, reasoning: "hm".into(), model: format!("p/{model}"), ..Reply::default() };
            Entry::Assistant { reply, estimate: 0 }
        }),
        4 => (id(), " ?|x{300}", any::<bool>()).prop_map(|(id, text, is_image)| {
            let image = is_image.then(|| Image { url: "data:image/png;base64,AAAA".into() });
            Entry::Output { id: id.into(), output: Output { image, ..Output::text(text) }, limit: 500 }
        }),
        1 => Just(Entry::Guidance { text: "advice".into() }),
        1 => "|hello".prop_map(|text| Entry::Imported(Spoken { role: "assistant".into(), text, ..Spoken::default() })),
        1 => (0..9u32).prop_map(|through| Entry::Masked { through }),
        1 => (0..9usize).prop_map(|items| Entry::Folded { items, summary: "summary".into(), limit: 20 }),
    ]
}

/// Calls that still need their results, in order.
#[derive(Default)]
struct Owed(Vec<String>, HashSet<String>);

impl Owed {
    fn call(&mut self, id: &Value, name: &Value, arguments: &Value, longest: usize) {
        let is_tame =
            |text: &str| !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
        assert!(is_tame(text(id)) && text(id).len() <= longest && self.1.insert(text(id).into()), "{id}");
        assert!(is_tame(text(name)) && arguments.is_object());
        self.0.push(text(id).into());
    }

    fn result(&mut self, id: &Value) {
        assert_eq!(self.0.remove(0), text(id));
    }
}

fn parsed(json: &Value) -> Value {
    serde_json::from_str(text(json)).unwrap()
}

fn check_chat(body: &Value) -> Owed {
    let (mut owed, mut last) = (Owed::default(), "");
    for message in items(&body["messages"]) {
        match (last, text(&message["role"])) {
            ("assistant" | "tool", "tool") => owed.result(&message["tool_call_id"]),
            ("", "system") | ("system" | "assistant", "user") | ("user" | "tool" | "assistant", "assistant") => {
                assert!(owed.0.is_empty())
            }
            order => panic!("{order:?}"),
        }
        assert!(
            message["tool_calls"].is_array() || message["content"].as_str().is_none_or(|text| !text.trim().is_empty())
        );
        assert!(items(&message["reasoning_details"]).iter().all(|detail| detail["signature"] == "signed"));
        for call in items(&message["tool_calls"]) {
            owed.call(&call["id"], &call["function"]["name"], &parsed(&call["function"]["arguments"]), 9);
        }
        last = text(&message["role"]);
    }
    assert_ne!(last, "assistant");
    owed
}

fn check_responses(body: &Value) -> Owed {
    let (mut owed, input) = (Owed::default(), items(&body["input"]));
    for (at, item) in input.iter().enumerate() {
        match text(&item["type"]) {
            "function_call" => owed.call(&item["call_id"], &item["name"], &parsed(&item["arguments"]), 64),
            "function_call_output" => owed.result(&item["call_id"]),
            "reasoning" => assert!(item["encrypted_content"] == "signed" && input[at + 1]["type"] == "function_call"),
            _ => assert!(owed.0.is_empty() && item["role"].is_string()),
        }
    }
    owed
}

fn check_anthropic(body: &Value) -> Owed {
    let (mut owed, messages) = (Owed::default(), items(&body["messages"]));
    assert!(messages.len() % 2 == 1 && body["max_tokens"].is_u64());
    for (at, message) in messages.iter().enumerate() {
        assert!(message["role"] == ["user", "assistant"][at % 2] && !items(&message["content"]).is_empty());
        for block in items(&message["content"]) {
            match text(&block["type"]) {
                "tool_use" => owed.call(&block["id"], &block["name"], &block["input"], 64),
                "tool_result" => owed.result(&block["tool_use_id"]),
                "thinking" => assert!(block["signature"] == "signed" && block.get("cache_control").is_none()),
                _ => assert!(owed.0.is_empty() && !text(&block["text"]).trim().is_empty()),
            }
        }
    }
    owed
}

fn encode(protocol: Protocol, entries: &[Entry], dialect: Dialect) -> Value {
    let tools = [ToolSpec { name: "read".into(), description: String::new(), parameters: json!({ "type": "object" }) }];
    let quirks =
        [Quirk::ShortIds, Quirk::AlternateRoles, Quirk::CacheMarks].into_iter().filter(|_| protocol == Protocol::Chat);
    let form = &Form { dialect, quirks: quirks.collect(), cap: Some(100), unsealed: 0 };
    let target = Target { name: "p/0", model: "0", facts: &Facts::default(), form };
    protocol.body(&target, &History::from_iter(entries.to_vec()).request(&tools))
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), cases: 100, ..Default::default() })]

    #[test]
    fn any_journal_cut_anywhere_is_a_valid_request_in_every_protocol(entries in prop::collection::vec(entry(), 0..20)) {
        for (end, dialect) in (0..=entries.len()).flat_map(|end| [(end, Dialect::Native), (end, Dialect::Text)]) {
            for (protocol, check) in PROTOCOLS.into_iter().zip([check_chat, check_responses, check_anthropic]) {
                let body = encode(protocol, &entries[..end], dialect);
                prop_assert!(check(&body).0.is_empty() && body.to_string().matches("cache_control").count() <= 4);
            }
        }
    }

    #[test]
    fn no_stream_makes_a_decoder_panic(events in prop::collection::vec((0..12usize, 0..6usize), 0..12)) {
        let kinds = "message_start content_block_start content_block_delta message_delta message_stop response.output_item.added \
                     response.output_item.done response.function_call_arguments.delta response.completed a b c";
        let call = json!({ "type": "function_call", "arguments": 7, "text": "x", "partial_json": "{" });
        let values = [json!(7), json!("x"), json!([7, call]), Value::Null, call, json!({ "tool_calls": [7], "reasoning_details": [7, {}], "output": [7] })];
        for protocol in PROTOCOLS {
            let mut assembly = protocol.assembly();
            for (kind, value) in events.iter().map(|(kind, value)| (kinds.split(' ').nth(*kind), &values[*value])) {
                let event = json!({ "type": kind, "item": value, "delta": value, "content_block": value, "response": value, "choices": [{ "delta": value }] });
                prop_assert!(assembly.take(&event.to_string(), None).is_ok());
            }
            prop_assert!(assembly.finish().calls.len() <= 2 * events.len());
        }
    }
}

#[test]
fn a_signed_thought_is_left_out_once_what_came_before_it_is_shortened() {
    let turn = |id: &str, output: &str| {
        let (calls, original) = (
            vec![Call { id: id.into(), name: "read".into(), arguments: "{}".into() }],
            original(Protocol::Anthropic, 1, id),
        );
        let reply = Reply { calls, original: Some(original), model: "p/0".into(), ..Reply::default() };
        [
            Entry::Assistant { reply, estimate: 0 },
            Entry::Output { id: id.into(), output: Output::text(output), limit: 500 },
        ]
    };
    let long = "x ".repeat(200);
    let entries = [
        &turn("a", "short")[..],
        &turn("b", &long),
        &turn("c", &long),
        &[Entry::Masked { through: 2 }],
        &turn("d", ""),
    ];
    let body = encode(Protocol::Anthropic, &entries.concat(), Dialect::Native);
    let blocks = || items(&body["messages"]).iter().flat_map(|message| items(&message["content"]));
    assert_eq!(Vec::from_iter(blocks().filter_map(|block| block["signature"].as_str())), ["a", "d"]);
    let marked = blocks().filter(|block| block["cache_control"].is_object()).map(|block| text(&block["tool_use_id"]));
    assert_eq!(Vec::from_iter(marked), ["b", "c", "d"]);
}
