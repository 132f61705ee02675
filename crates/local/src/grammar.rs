//! Whether a reply's tagged calls are well formed so far: a known tool, its own arguments with
//! their types, the required ones present. Decoding takes only tokens that keep it so.

use prentice_core::dialect::Fit;
use prentice_core::dialect::tagged::{CLOSE, OPEN};
use prentice_core::tool::ToolSpec;
use serde_json::Value;

/// What is left after a part that matched, or else how the text stands.
type Parsed<'a> = Result<&'a str, Fit>;

pub fn fit(text: &str, tools: &[ToolSpec]) -> Fit {
    let Some(start) = text.find(OPEN) else { return Fit::Open };
    let mut rest = text.split_at(start).1;
    loop {
        rest = match call(rest, tools) {
            Ok("") => return Fit::Open,
            Ok(more) => more,
            Err(fit) => return fit,
        };
    }
}

/// `word`, after at most one space or line break.
fn literal<'a>(text: &'a str, word: &str) -> Parsed<'a> {
    let text = text.strip_prefix([' ', '\n']).unwrap_or(text);
    text.strip_prefix(word).ok_or(if word.starts_with(text) { Fit::Part } else { Fit::No })
}

fn literals<'a>(text: &'a str, words: &[&str]) -> Parsed<'a> {
    words.iter().try_fold(text, |text, word| literal(text, word))
}

/// One of `names` as a JSON string.
fn one_of<'a, 'n>(text: &'a str, names: impl Iterator<Item = &'n str>) -> Result<(&'n str, &'a str), Fit> {
    let mut best = Fit::No;
    for name in names {
        match literal(text, &format!("\"{name}\"")) {
            Ok(rest) => return Ok((name, rest)),
            Err(Fit::Part) => best = Fit::Part,
            Err(_) => {}
        }
    }
    Err(best)
}

fn call<'a>(text: &'a str, tools: &[ToolSpec]) -> Parsed<'a> {
    let (name, rest) =
        one_of(literals(text, &[OPEN, "{", "\"name\"", ":"])?, tools.iter().map(|tool| tool.name.as_str()))?;
    let schema = &tools.iter().find(|tool| tool.name == name).ok_or(Fit::No)?.parameters;
    literals(arguments(literals(rest, &[",", "\"arguments\"", ":", "{"])?, schema)?, &["}", CLOSE])
}

fn arguments<'a>(mut text: &'a str, schema: &Value) -> Parsed<'a> {
    let mut left: Vec<_> =
        schema["properties"].as_object().into_iter().flat_map(|all| all.keys()).map(String::as_str).collect();
    let mut separator: &[&str] = &[];
    loop {
        let is_complete =
            schema["required"].as_array().into_iter().flatten().all(|key| left.iter().all(|missing| key != missing));
        match literal(text, "}") {
            Ok(rest) if is_complete => return Ok(rest),
            Err(Fit::Part) => return Err(Fit::Part),
            _ if left.is_empty() => return Err(Fit::No),
            _ => {}
        }
        let (key, rest) = one_of(literals(text, separator)?, left.iter().copied())?;
        text = value(literal(rest, ":")?, &schema["properties"][key])?;
        left.retain(|other| *other != key);
        separator = &[","];
    }
}

fn value<'a>(text: &'a str, schema: &Value) -> Parsed<'a> {
    if let Some(choices) = schema["enum"].as_array() {
        return Ok(one_of(text, choices.iter().filter_map(Value::as_str))?.1);
    }
    let text = text.strip_prefix(' ').unwrap_or(text);
    match (schema["type"].as_str().unwrap_or_default(), text.chars().next().ok_or(Fit::Part)?) {
        ("integer", '0') => literal(text, "0"),
        ("integer", '1'..='9') => Ok(text.trim_start_matches(|c: char| c.is_ascii_digit()))
            .and_then(|rest| if text.len() - rest.len() > 9 { Err(Fit::No) } else { Ok(rest) }),
        ("string", '"') | ("boolean", 't' | 'f') | ("array", '[') | ("object", '{') => json(text),
        _ => Err(Fit::No),
    }
}

fn json(text: &str) -> Parsed<'_> {
    // serde_json judges an escape only once all of it is there, when it may be too late to mend.
    let is_bad_escape = |(before, digits): (&str, &str)| {
        (before.len() - before.trim_end_matches('\\').len()) % 2 == 0
            && (digits.starts_with(['d', 'D']) || !digits.chars().take(4).all(|c| c.is_ascii_hexdigit()))
    };
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<Value>();
    match values.next() {
        Some(Ok(_)) => Ok(text.split_at(values.byte_offset()).1),
        Some(Err(error)) if error.is_eof() && !text.rsplit_once("\\u").is_some_and(is_bad_escape) => Err(Fit::Part),
        _ => Err(Fit::No),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tests::tools;

    const CALL: &str = "<tool_call>\n{\"name\": \"read\", \"arguments\": {\"start\": 10, \"path\": \"한\\\"\\u00e9\", \"all\": true}}\n</tool_call>";

    #[test]
    fn every_start_of_a_good_call_can_go_on_and_only_the_whole_can_end() {
        let text = format!("{CALL}\n{CALL}");
        for (end, _) in text.char_indices().skip(OPEN.len()).filter(|(end, _)| *end != CALL.len()) {
            assert_eq!(fit(text.split_at(end).0, &tools()), Fit::Part, "{}", text.split_at(end).0);
        }
        assert_eq!(fit(&text, &tools()), Fit::Open);
    }

    #[test]
    fn each_kind_of_mistake_is_refused_at_once() {
        let start = "<tool_call>{\"name\":\"read\",\"arguments\":{";
        for rest in [
            "}",
            "\"x",
            "\"path\":1",
            "\"path\":\"a\n",
            "\"path\":\"\\uz",
            "\"path\":\"a\",\"p",
            "\"start\":\"",
            "\"start\":1}",
        ] {
            assert_eq!(fit(&format!("{start}{rest}"), &tools()), Fit::No, "{rest}");
        }
        assert_eq!(fit("<tool_call>{\"name\":\"w", &tools()), Fit::No);
    }
}
