//! The chunks of Chat Completions as one reply. Servers disagree on how calls are told apart, so nothing
//! here relies on an index or an id alone.

use prentice_core::model::{Call, Reply};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::{Decoder, Draft, append, items, text};

#[derive(Default)]
pub struct Chunks {
    /// For each of the reply's calls, the index that it arrived on and its signature.
    calls: Vec<(Option<u64>, Value)>,
    /// Where the reasoning came, if not in `reasoning_content`.
    field: Option<&'static str>,
    /// OpenRouter's `reasoning_details`.
    details: Vec<Value>,
}

impl Decoder for Chunks {
    fn take(&mut self, _: &str, chunk: &Value, draft: &mut Draft) {
        let (choice, reply) = (&chunk["choices"][0], &mut draft.reply);
        let delta = choice.get("delta").unwrap_or(&choice["message"]);
        reply.text.push_str(delta["content"].as_str().unwrap_or(text(&delta["refusal"])));
        for part in items(&delta["content"]) {
            reply.text.push_str(text(&part["text"]));
            reply.reasoning.extend(items(&part["thinking"]).iter().map(|thought| text(&thought["text"])));
            self.field = if part["type"] == "thinking" { Some("content") } else { self.field };
        }
        // Some servers send the same words in both.
        match ["reasoning_content", "reasoning"].map(|field| text(&delta[field])) {
            ["", ""] => {}
            ["", thought] => {
                reply.reasoning.push_str(thought);
                self.field = Some("reasoning");
            }
            [thought, _] => reply.reasoning.push_str(thought),
        }
        items(&delta["reasoning_details"]).iter().for_each(|detail| self.take_detail(detail));
        items(&delta["tool_calls"]).iter().for_each(|part| self.take_call(part, &mut reply.calls));
        let usage = [&chunk["usage"], &choice["usage"], &chunk["x_groq"]["usage"]].into_iter().find_map(super::usage);
        reply.usage = usage.unwrap_or(reply.usage);
        if let Some(finish) = choice["finish_reason"].as_str().filter(|finish| !finish.is_empty()) {
            draft.finish = Some(finish.into());
        }
    }

    fn take_whole(&mut self, body: &Value, draft: &mut Draft) -> bool {
        self.take("", body, draft);
        body["choices"].is_array()
    }

    fn finish(&mut self, reply: &mut Reply) -> Option<Vec<Value>> {
        let mut parts = vec![json!({ "field": self.field, "details": self.details })];
        for (call, (_, signature)) in std::mem::take(&mut reply.calls).into_iter().zip(self.calls.drain(..)) {
            reply.calls.extend(split(call));
            parts.push(signature);
            parts.resize(reply.calls.len() + 1, Value::Null);
        }
        (self.field.is_some() || !self.details.is_empty() || !parts[1..].iter().all(Value::is_null)).then_some(parts)
    }
}

impl Chunks {
    /// A text comes in pieces, and its signature after them. What is encrypted comes whole.
    fn take_detail(&mut self, detail: &Value) {
        let Some(fields) = detail.as_object() else { return };
        let goes_on = |last: &&mut Value| {
            let is_same = last["type"] == detail["type"] && last["index"] == detail["index"];
            is_same && detail["type"] != "reasoning.encrypted" && text(&last["signature"]).is_empty()
        };
        let Some(last) = self.details.last_mut().filter(goes_on) else { return self.details.push(detail.clone()) };
        for (key, value) in fields.iter().filter(|(_, value)| value.is_string()) {
            if key == "text" || key == "summary" || text(&last[key]).is_empty() {
                append(&mut last[key], text(value));
            }
        }
    }

    fn take_call(&mut self, part: &Value, calls: &mut Vec<Call>) {
        let (index, function) = (part["index"].as_u64(), &part["function"]);
        let (id, name) = (part["id"].as_str().unwrap_or_default(), function["name"].as_str().unwrap_or_default());
        let arguments = match &function["arguments"] {
            Value::String(text) => text.clone(),
            Value::Null => String::new(),
            object => object.to_string(),
        };
        let on_index = |at: &usize| index.is_none() || self.calls[*at].0 == index;
        let same_id = (0..calls.len()).rev().filter(on_index).find(|at| !id.is_empty() && calls[*at].id == id);
        let continued = same_id.or((0..calls.len()).rev().find(on_index)).filter(|at| {
            let call = &calls[*at];
            // Ollama sends every parallel call on index 0, and some servers repeat the name on each part.
            let other_id = !id.is_empty() && !call.id.is_empty() && id != call.id;
            let other_name = !call.name.is_empty() && name != call.name;
            name.is_empty() || !(other_id || other_name)
        });
        let at = continued.unwrap_or_else(|| {
            calls.push(Call::default());
            self.calls.push((index, Value::Null));
            calls.len() - 1
        });
        let call = &mut calls[at];
        for (field, value) in [(&mut call.id, id), (&mut call.name, name)] {
            if field.is_empty() {
                value.clone_into(field);
            }
        }
        call.arguments.push_str(&arguments);
        part.get("extra_content")
            .filter(|extra| extra.is_object())
            .into_iter()
            .for_each(|extra| self.calls[at].1 = extra.clone());
    }
}

/// Whole JSON objects that arrived back to back as one call are separate calls.
fn split(call: Call) -> Vec<Call> {
    let objects: Result<Vec<&RawValue>, _> = serde_json::Deserializer::from_str(&call.arguments).into_iter().collect();
    match objects {
        Ok(mut objects) if objects.len() > 1 && objects.iter().all(|object| object.get().starts_with('{')) => {
            // Some servers open a call with an empty object.
            objects.retain(|object| object.get() != "{}");
            let arguments = objects.iter().map(|object| object.get()).chain(objects.is_empty().then_some("{}"));
            arguments
                .map(|arguments| Call { id: call.id.clone(), name: call.name.clone(), arguments: arguments.into() })
                .collect()
        }
        _ => vec![call],
    }
}

#[cfg(test)]
mod tests {
    use prentice_core::model::Cut;
    use proptest::prelude::*;

    use super::*;

    fn assemble(parts: &[Value], finish: Value, closed: bool) -> Reply {
        let mut assembly = crate::Protocol::Chat.assembly();
        let chunks = parts.iter().map(|part| json!({ "delta": { "tool_calls": [part] } }));
        let chunks = chunks
            .chain([json!({ "delta": {}, "finish_reason": finish })])
            .map(|choice| json!({ "choices": [choice] }).to_string());
        chunks.chain(closed.then(|| "[DONE]".into())).for_each(|data| assert!(assembly.take(&data, None).is_ok()));
        assembly.finish()
    }

    #[test]
    fn a_cut_off_call_names_its_cause() {
        let part = [json!({ "index": 0, "id": "a", "function": { "name": "write", "arguments": r#"{"text":"he"# } })];
        assert_eq!(assemble(&part, "length".into(), true).cut, Some(Cut::Limit));
        assert_eq!(assemble(&part, "stop".into(), true).cut, Some(Cut::MidCall));
        assert_eq!(assemble(&part, Value::Null, true).cut, Some(Cut::Connection));
        assert_eq!(assemble(&[], "abort".into(), true).cut, Some(Cut::Connection));
        assert_eq!(assemble(&[], Value::Null, false).cut, Some(Cut::Connection));
    }

    #[test]
    fn interleaved_calls_follow_their_indexes() {
        let part = |index: u64, name: &str, arguments: &str| json!({ "index": index, "function": { "name": name, "arguments": arguments } });
        let parts = [part(0, "a", "{\"x\":"), part(1, "b", "{\"y\":"), part(0, "", "1}"), part(1, "", "2}")];
        let calls = assemble(&parts, "tool_calls".into(), true).calls;
        assert_eq!(calls.iter().map(|call| call.arguments.as_str()).collect::<Vec<_>>(), ["{\"x\":1}", "{\"y\":2}"]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn calls_stay_apart_however_they_are_labelled(
            paths in prop::collection::vec("[a한{}\"]{0,5}", 1..4),
            (indexes, ids, repeats, size) in (0..3, 0..3, any::<bool>(), 1..30usize),
        ) {
            let sent: Vec<_> = paths.iter().map(|path| json!({ "path": path }).to_string()).collect();
            let mut parts = Vec::new();
            for (n, arguments) in sent.iter().enumerate() {
                let index = [json!(n), json!(0), Value::Null][indexes as usize].clone();
                let id = [json!(format!("id{n}")), json!("same"), Value::Null][ids as usize].clone();
                for (at, piece) in arguments.chars().collect::<Vec<_>>().chunks(size).enumerate() {
                    let (id, name) = if at == 0 || repeats { (id.clone(), json!("read")) } else { (Value::Null, Value::Null) };
                    parts.push(json!({ "index": index, "id": id, "function": { "name": name, "arguments": String::from_iter(piece) } }));
                }
            }
            let reply = assemble(&parts, "tool_calls".into(), true);
            prop_assert!(reply.calls.iter().all(|call| call.name == "read"));
            prop_assert_eq!(reply.calls.into_iter().map(|call| call.arguments).collect::<Vec<_>>(), sent);
        }
    }
}
