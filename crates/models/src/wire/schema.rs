//! Tool schemas that every server takes. Some compile them to a grammar, and some know few keywords.

use serde_json::{Map, Value, json};

/// A grammar repeats its rule this often for a bound.
const LARGEST_BOUND: u64 = 64;
/// With `is_plain`, it has no bounds at all, and an object of any shape becomes its JSON text.
pub fn simplify(schema: &Value, is_plain: bool) -> Value {
    walk(schema, schema, is_plain, &["#"])
}

/// `open` has the references that lead here, which are not followed again.
fn walk(schema: &Value, root: &Value, is_plain: bool, open: &[&str]) -> Value {
    let (mut fields, mut open) = (schema.as_object().cloned().unwrap_or_default(), open.to_vec());
    let path = schema["$ref"].as_str().or(schema["allOf"][0]["$ref"].as_str());
    let referred = path
        .filter(|path| !open.contains(path) && open.len() < 5)
        .and_then(|path| root.pointer(path.strip_prefix('#')?));
    for (key, value) in referred.unwrap_or(&schema["allOf"][0]).as_object().into_iter().flatten() {
        fields.entry(key).or_insert_with(|| value.clone());
    }
    open.extend(path);
    let inner = |schema: &Value| walk(schema, root, is_plain, &open);
    let kept = fields.iter().filter_map(|(key, value)| {
        Some(match key.as_str() {
            "type" | "description" | "required" | "enum" => (key.clone(), value.clone()),
            "const" => ("enum".into(), json!([value])),
            "items" => (key.clone(), inner(value)),
            "anyOf" | "oneOf" => ("anyOf".into(), value.as_array()?.iter().map(inner).collect()),
            "properties" => {
                let properties = value.as_object()?.iter().map(|(name, schema)| (name.clone(), inner(schema)));
                (key.clone(), Value::Object(properties.collect()))
            }
            "minItems" | "maxItems" | "minLength" | "maxLength" if !is_plain && value.as_u64()? <= LARGEST_BOUND => {
                (key.clone(), value.clone())
            }
            _ => return None,
        })
    });
    let mut simple = Value::Object(Map::from_iter(kept));
    if is_plain && !std::ptr::eq(schema, root) && simple["type"] == "object" && simple.get("properties").is_none() {
        let description = format!("JSON text. {}", super::text(&simple["description"]));
        simple = json!({ "type": "string", "description": description.trim_end() });
    }
    simple
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_bounds_references_and_rare_keywords_are_left_out() {
        let schema = json!({
            "$schema": "x", "type": "object", "additionalProperties": false, "$defs": { "tag": { "const": "a" } },
            "properties": {
                "lines": { "type": "array", "maxItems": 5, "items": { "type": "string", "maxLength": 100_000 } },
                "maxLength": { "allOf": [{ "$ref": "#/$defs/tag" }], "description": "d" },
                "args": { "type": "object" },
            },
        });
        let lines = json!({ "type": "array", "maxItems": 5, "items": { "type": "string" } });
        let properties =
            json!({ "lines": lines, "maxLength": { "description": "d", "enum": ["a"] }, "args": { "type": "object" } });
        assert_eq!(simplify(&schema, false), json!({ "type": "object", "properties": properties }));
        assert_eq!(simplify(&schema, true)["properties"]["args"]["type"], "string");
        assert!(simplify(&json!({ "properties": { "self": { "$ref": "#" } } }), false).to_string().len() < 400);
    }
}
