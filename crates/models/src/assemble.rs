//! Streamed chunks as one reply. Servers disagree on how calls are told apart, so nothing here
//! relies on an index or an id alone.

use prentice_core::model::{Call, Cut, Reply, Usage};
use serde::de::IgnoredAny;
use serde_json::Value;
use serde_json::value::RawValue;

#[derive(Default)]
pub struct Assembly {
    pub reply: Reply,
    /// The index that each of the reply's calls arrived on.
    indexes: Vec<Option<u64>>,
    pub finish: Option<String>,
}

impl Assembly {
    /// Takes a chunk of a stream, or the whole body of a reply that was not streamed.
    pub fn take(&mut self, chunk: &Value) {
        let (choice, usage) = (&chunk["choices"][0], &chunk["usage"]);
        let delta = choice.get("delta").unwrap_or(&choice["message"]);
        self.reply.text.push_str(delta["content"].as_str().or(delta["refusal"].as_str()).unwrap_or_default());
        self.reply
            .text
            .extend(delta["content"].as_array().into_iter().flatten().filter_map(|part| part["text"].as_str()));
        self.reply
            .reasoning
            .push_str(delta["reasoning_content"].as_str().or(delta["reasoning"].as_str()).unwrap_or_default());
        delta["tool_calls"].as_array().into_iter().flatten().for_each(|part| self.take_call(part));
        if let Some(finish) = choice["finish_reason"].as_str().filter(|finish| !finish.is_empty()) {
            self.finish = Some(finish.into());
        }
        if let Some(input) = usage["prompt_tokens"].as_u64() {
            let cached =
                usage["prompt_tokens_details"]["cached_tokens"].as_u64().or(usage["prompt_cache_hit_tokens"].as_u64());
            self.reply.usage =
                Usage { input, cached: cached.unwrap_or(0), output: usage["completion_tokens"].as_u64().unwrap_or(0) };
        }
    }

    fn take_call(&mut self, part: &Value) {
        let (index, function) = (part["index"].as_u64(), &part["function"]);
        let (id, name) = (part["id"].as_str().unwrap_or_default(), function["name"].as_str().unwrap_or_default());
        let arguments = match &function["arguments"] {
            Value::String(text) => text.clone(),
            Value::Null => String::new(),
            object => object.to_string(),
        };
        let calls = &mut self.reply.calls;
        let on_index = |at: &usize| index.is_none() || self.indexes[*at] == index;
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
            self.indexes.push(index);
            calls.len() - 1
        });
        let call = &mut calls[at];
        for (field, value) in [(&mut call.id, id), (&mut call.name, name)] {
            if field.is_empty() {
                value.clone_into(field);
            }
        }
        call.arguments.push_str(&arguments);
    }

    /// `closed` says that the stream ended with its closing mark.
    pub fn finish(mut self, closed: bool) -> Reply {
        self.reply.calls = std::mem::take(&mut self.reply.calls).into_iter().flat_map(split).collect();
        let is_partial =
            |call: &Call| serde_json::from_str::<IgnoredAny>(&call.arguments).is_err_and(|error| error.is_eof());
        let partial = self.reply.calls.iter().any(is_partial);
        self.reply.cut = match self.finish.as_deref() {
            Some("length" | "max_tokens" | "model_length") => Some(Cut::Limit),
            Some("abort" | "error" | "insufficient_system_resource") => Some(Cut::Connection),
            None if partial || !closed => Some(Cut::Connection),
            // The model says that it finished its calls, so a broken one is its mistake, and it is told so.
            Some("tool_calls") => None,
            _ => partial.then_some(Cut::MidCall),
        };
        self.reply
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
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn assemble(parts: &[Value], finish: Value, closed: bool) -> Reply {
        let mut assembly = Assembly::default();
        parts.iter().for_each(|part| assembly.take(&json!({ "choices": [{ "delta": { "tool_calls": [part] } }] })));
        assembly.take(&json!({ "choices": [{ "delta": {}, "finish_reason": finish }] }));
        assembly.finish(closed)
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
