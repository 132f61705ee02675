//! Calls written as `<tool_call>` text: JSON, a list of JSON, or XML parameters.

use serde_json::{Map, Value};

use crate::model::{Call, Cut, Message, Reply, Request};
use crate::tool::ToolSpec;

pub const OPEN: &str = "<tool_call>";
pub const CLOSE: &str = "</tool_call>";
const FUNCTION: &str = "<function=";

pub fn write_reply(reply: &Reply) -> String {
    let prose = Some(reply.text.clone()).filter(|text| !text.is_empty());
    prose.into_iter().chain(reply.calls.iter().map(write)).collect::<Vec<_>>().join("\n")
}

fn write(call: &Call) -> String {
    format!(
        "{OPEN}\n{{\"name\": {}, \"arguments\": {}}}\n{CLOSE}",
        Value::from(call.name.as_str()),
        call.valid_arguments()
    )
}

/// Where markup that may be a call begins.
pub fn openings(text: &str) -> impl Iterator<Item = usize> {
    text.match_indices('<')
        .map(|found| found.0)
        .filter(|at| [OPEN, FUNCTION].iter().any(|tag| text.split_at(*at).1.starts_with(tag)))
}

/// Moves the calls that end the reply's text into its calls. Markup that is quoted, is followed by
/// prose, or only repeats what a tool returned stays text.
pub fn extract(reply: &mut Reply, request: &Request<'_>) {
    let Some(at) = openings(&reply.text).find(|at| !is_quoted(reply.text.split_at(*at).0)) else { return };
    let (prose, markup) = reply.text.split_at(at);
    let is_echo = |message: &Message| match message {
        Message::Tool { output, .. } => output.body.text.contains(markup.trim()),
        Message::User { context, .. } => context.contains(markup.trim()),
        Message::Assistant(_) => false,
    };
    if request.messages.iter().any(is_echo) {
        return;
    }
    match parse(markup, request.tools) {
        Ok(calls) if calls.iter().any(|call| request.tools.iter().any(|tool| tool.name == call.name)) => {
            (reply.text, reply.calls) = (prose.trim_end().into(), calls);
        }
        Err(Unparsed::Incomplete) => reply.cut = reply.cut.or(Some(Cut::MidCall)),
        _ => {}
    }
}

/// Whether what follows `before` is in a code block, in a quotation, or inside a sentence.
fn is_quoted(before: &str) -> bool {
    let fences = before.lines().filter(|line| ["```", "~~~"].iter().any(|fence| line.trim_start().starts_with(fence)));
    let line = before.rsplit('\n').next().unwrap_or_default();
    let starts_afresh = line.trim().is_empty() || line.trim_end().ends_with(['.', '!', '。']);
    let is_example = before
        .trim_end()
        .rsplit(['\n', '.'])
        .next()
        .is_some_and(|lead| lead.ends_with(':') && lead.to_lowercase().contains("example"));
    fences.count() % 2 == 1
        || !starts_afresh
        || is_example
        || line.starts_with('>')
        || line.starts_with("    ")
        || line.matches('`').count() % 2 == 1
}

enum Unparsed {
    Incomplete,
    Prose,
}

fn parse(mut rest: &str, tools: &[ToolSpec]) -> Result<Vec<Call>, Unparsed> {
    let mut calls = Vec::new();
    while !rest.is_empty() {
        let body = rest.strip_prefix(OPEN).map(str::trim_start);
        let after = match (body.unwrap_or(rest).strip_prefix(FUNCTION), body) {
            (Some(function), _) => parse_xml(function, tools, &mut calls)?,
            (None, Some(json)) => parse_json(json, tools, &mut calls)?,
            (None, None) => return Err(Unparsed::Prose),
        };
        rest = after.trim_start().trim_start_matches(CLOSE).trim_start();
    }
    Ok(calls)
}

fn parse_json<'a>(text: &'a str, tools: &[ToolSpec], calls: &mut Vec<Call>) -> Result<&'a str, Unparsed> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<Value>();
    let Some(Ok(value)) = values.next() else {
        // A malformed call to a known tool goes to that tool, whose error tells the model what is wrong.
        let (body, rest) = text.split_once(CLOSE).ok_or(Unparsed::Incomplete)?;
        let (name, arguments) = body.split_once("\"arguments\":").unwrap_or((body, body));
        let tool = tools.iter().find(|tool| name.contains(&tool.name)).ok_or(Unparsed::Prose)?;
        let arguments = arguments.trim().strip_suffix('}').unwrap_or(arguments).into();
        calls.push(Call { id: String::new(), name: tool.name.clone(), arguments });
        return Ok(rest);
    };
    for call in value.as_array().map_or(std::slice::from_ref(&value), Vec::as_slice) {
        let name = call["name"].as_str().ok_or(Unparsed::Prose)?.into();
        let arguments = match call.get("arguments").or(call.get("parameters")) {
            Some(Value::String(json)) => json.clone(),
            Some(value) => value.to_string(),
            None => "{}".into(),
        };
        calls.push(Call { id: String::new(), name, arguments });
    }
    Ok(text.split_at(values.byte_offset()).1)
}

/// `NAME><parameter=KEY>VALUE</parameter>…</function>`. The schema says which values are not text.
fn parse_xml<'a>(text: &'a str, tools: &[ToolSpec], calls: &mut Vec<Call>) -> Result<&'a str, Unparsed> {
    let (name, mut rest) = text.split_once('>').ok_or(Unparsed::Incomplete)?;
    let tool = tools.iter().find(|tool| tool.name == name);
    let mut arguments = Map::new();
    while let Some(parameter) = rest.trim_start().strip_prefix("<parameter=") {
        let (key, after) = parameter.split_once('>').ok_or(Unparsed::Incomplete)?;
        let (value, after) = after.split_once("</parameter>").ok_or(Unparsed::Incomplete)?;
        let value = value.strip_prefix('\n').unwrap_or(value);
        let value = value.strip_suffix('\n').unwrap_or(value);
        let is_text = tool.is_none_or(|tool| tool.parameters["properties"][key]["type"] == "string");
        arguments
            .insert(key.into(), serde_json::from_str(value).ok().filter(|_| !is_text).unwrap_or_else(|| value.into()));
        rest = after;
    }
    calls.push(Call { id: String::new(), name: name.into(), arguments: Value::Object(arguments).to_string() });
    rest.trim_start().strip_prefix("</function>").ok_or(Unparsed::Incomplete)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    const CALL: &str = r#"<tool_call>{"name":"read","arguments":{"path":"7","start":2}}</tool_call>"#;

    fn read(text: &str, messages: Vec<Message>) -> Reply {
        let parameters = json!({ "properties": { "path": { "type": "string" }, "start": { "type": "integer" } } });
        let tools = [ToolSpec { name: "read".into(), description: String::new(), parameters }];
        let mut reply = Reply { text: text.into(), ..Reply::default() };
        extract(&mut reply, &Request { tools: &tools, messages, ..Request::default() });
        reply
    }

    #[test]
    fn every_written_form_gives_the_same_call() {
        let xml = "<function=read>\n<parameter=path>\n7\n</parameter>\n<parameter=start>2</parameter>\n</function>";
        for text in [
            CALL,
            &format!("Let me look. {CALL}\n"),
            r#"<tool_call>[{"name":"read","arguments":{"path":"7","start":2}}]</tool_call>"#,
            r#"<tool_call>{"name":"read","arguments":"{\"path\":\"7\",\"start\":2}"}"#,
            xml,
            &format!("<tool_call>\n{xml}\n</tool_call>"),
        ] {
            let calls = read(text, vec![]).calls;
            assert_eq!(
                calls,
                [Call { id: "".into(), name: "read".into(), arguments: r#"{"path":"7","start":2}"#.into() }],
                "{text}"
            );
        }
    }

    #[test]
    fn quoted_markup_runs_nothing() {
        for text in [
            format!("```\n{CALL}\n```"),
            format!("```xml\n{CALL}"),
            format!("Write `{CALL}`"),
            format!("> {CALL}"),
            format!("For example:\n{CALL}"),
            format!("The file says {CALL}"),
            format!("{CALL}\nis how a call looks."),
            CALL.replace("read", "unknown"),
        ] {
            assert_eq!(read(&text, vec![]), Reply { text: text.clone(), ..Reply::default() });
        }
    }

    #[test]
    fn markup_copied_from_a_result_runs_nothing() {
        let result = Message::Tool { id: "a".into(), output: crate::tool::Output::text(format!("x {CALL} y")) };
        assert_eq!(read(CALL, vec![result]).calls, []);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_call_round_trips_and_no_part_of_one_runs(path in "(</tool_call>|```|\"|\n|한|a){0,8}") {
            let call = Call { id: String::new(), name: "read".into(), arguments: json!({ "path": path }).to_string() };
            let text = write(&call);
            prop_assert_eq!(read(&text, vec![]).calls, [call.clone()]);
            for (end, _) in text.char_indices() {
                for part in read(text.split_at(end).0, vec![]).calls {
                    prop_assert!(part == call || serde_json::from_str::<Value>(&part.arguments).is_err());
                }
            }
        }
    }
}
