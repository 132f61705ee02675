//! `SKILL.md`: reading those that anybody wrote, and writing ones that the specification accepts.

use prentice_core::cues::has;
use prentice_core::text::{head, one_line, quoted};
use serde::Deserialize;
use serde_json::Value;

use super::Skill;
use super::bundle::{Bundle, MANIFEST};
use crate::hygiene::invisible;

pub(super) const LONGEST_NAME: usize = 64;
pub(super) const LONGEST_DESCRIPTION: usize = 1024;
/// Where a learned skill's script is.
pub(super) const SCRIPT: &str = "scripts/run";

#[derive(Deserialize)]
struct Front {
    name: Option<String>,
    description: Option<String>,
    #[serde(default)]
    category: Value,
    #[serde(default)]
    metadata: Value,
}

/// Lower case, with one hyphen between words.
pub(super) fn tidy(name: &str) -> String {
    let lower = name.to_lowercase();
    Vec::from_iter(lower.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty())).join("-")
}

/// The front matter, with a line break for each line before it so that its errors name the right one, and the rest.
fn split(text: &str) -> Result<(String, &str), String> {
    let start = text.trim_start();
    let rest = start.strip_prefix("---").ok_or("line 1: it must begin with front matter between two `---` lines")?;
    let end = rest
        .match_indices("\n---")
        .map(|(at, _)| rest.split_at(at))
        .find(|(_, after)| after.lines().nth(1).map(str::trim) == Some("---"));
    let (front, after) = end.ok_or("line 1: the front matter has no closing `---` line")?;
    let skipped = text.strip_suffix(start).unwrap_or_default().replace(|c| c != '\n', "");
    Ok((skipped + front, after.trim_start().trim_start_matches('-').trim()))
}

/// What follows the front matter.
pub(super) fn body(bundle: &Bundle) -> String {
    let text = bundle.manifest().map(|(_, file)| file.text()).unwrap_or_default();
    split(&text).map(|(_, body)| body.into()).unwrap_or_default()
}

/// The lines under a heading on errors, and those that speak of one.
fn troubles(body: &str) -> String {
    let mut is_under = false;
    let lines = body.lines().filter(|line| {
        let is_heading = line.starts_with('#');
        is_under = if is_heading { has(line, "trouble") } else { is_under };
        !is_heading && (is_under || (line.len() < 400 && has(line, "trouble")))
    });
    head(&Vec::from_iter(lines.take(40)).join("\n"), 400).trim().into()
}

/// `scripts/run` with any ending, or else the only script.
fn script(bundle: &Bundle) -> Option<String> {
    let is_script = |path: &&String| {
        path.strip_prefix("scripts/").is_some_and(|name| !name.contains('/'))
            && super::launch::interpreter(path, &bundle.0[*path]).is_some()
    };
    let scripts = Vec::from_iter(bundle.0.keys().filter(is_script));
    let named = scripts.iter().find(|path| path.split('.').next() == Some(SCRIPT));
    named.or(scripts.first().filter(|_| scripts.len() == 1)).map(|path| (*path).clone())
}

/// `base` with all that its files say. An error begins with the file and line. `fallback` names a skill that has no name.
pub(super) fn describe(bundle: &Bundle, fallback: &str, base: Skill) -> Result<Skill, String> {
    for (path, text) in bundle
        .0
        .iter()
        .filter(|(_, file)| str::from_utf8(&file.bytes).is_ok() || file.bytes.starts_with(b"\xff\xfe"))
        .map(|(path, file)| (path, file.text()))
    {
        if let Some((unseen, line)) = text
            .lines()
            .zip(1..)
            .filter(|_| !text.contains('\0'))
            .find_map(|(text, line)| Some((invisible(&text.replace(['\u{c}', '\u{1b}'], ""))?, line)))
        {
            return Err(format!("{path}, line {line}: it holds the invisible character U+{:04X}", u32::from(unseen)));
        }
    }
    let (path, file) = bundle.manifest().ok_or(format!("{MANIFEST}: it is missing or cannot be read"))?;
    let text = file.text();
    let (front, body) = split(&text).map_err(|why| format!("{path}, {why}"))?;
    let Front { name, description, category, metadata } = serde_saphyr::from_str(&front).map_err(|error| {
        let line = error.location().map_or(2, |place| place.line());
        format!(
            "{path}, line {line}: it is not valid YAML; a value with a colon needs quotes ({})",
            one_line(error.without_snippet().to_string().lines().next().unwrap_or_default(), 40)
        )
    })?;
    let description = description.map(|text| one_line(&text, 1000)).filter(|text| !text.is_empty());
    let description = description.ok_or(format!("{path}, line 2: it has no description"))?;
    let name = name.filter(|name| !name.trim().is_empty()).unwrap_or(fallback.into());
    let is_fine = name.starts_with(char::is_alphanumeric)
        && name.chars().all(|c| !c.is_uppercase() && (c.is_alphanumeric() || "-_.".contains(c)));
    let name = if is_fine { name } else { tidy(&name) };
    if name.is_empty() || name.len() > 200 {
        return Err(format!("{path}, line 2: its name must have 1 to {LONGEST_NAME} letters, digits and hyphens"));
    }
    let category = metadata["category"].as_str().or(category.as_str()).map_or(base.category, tidy);
    Ok(Skill {
        name,
        description,
        category,
        files: bundle.files(),
        script: script(bundle),
        troubles: troubles(body),
        ..base
    })
}

pub(super) fn write(name: &str, description: &str, category: &str, procedure: &str) -> String {
    // The reference parser ends the front matter at any three hyphens, and YAML allows fewer characters than JSON.
    let description = quoted(
        &Vec::from_iter(description.split_whitespace())
            .join(" ")
            .replace("---", "—")
            .replace(['\u{fffe}', '\u{ffff}'], ""),
    );
    let (name, category) = (quoted(name), quoted(category));
    format!(
        "---\nname: {name}\ndescription: {description}\nmetadata:\n  author: prentice\n  category: {category}\n---\n\n{}\n",
        procedure.trim()
    )
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn read(text: &str) -> Result<Skill, String> {
        describe(&Bundle([("skill.md".into(), text.into())].into()), "Fall back", Skill::default())
    }

    #[test]
    fn front_matter_is_read_however_it_was_saved_and_an_error_names_its_line() {
        let skill = read("\u{feff}\r\n--- \r\ndescription: >\r\n  보고서\r\n  --- too\r\nversion: 1.0\r\ntags: [a]\r\n---\r\n## Pitfalls\r\nMind it").unwrap();
        assert_eq!([skill.name, skill.description, skill.troubles], ["fall-back", "보고서 --- too", "Mind it"]);
        for (text, error) in [
            ("# Title", "skill.md, line 1"),
            ("---\nname: a", "no closing"),
            ("---\nname: a\n---", "no description"),
            ("---\nname: a\ndescription: b\nbad: a: b\n---", "line 4"),
            ("---\ndescription: b\n---\n\na\u{200b}b", "line 5: it holds the invisible"),
        ] {
            assert!(read(text).unwrap_err().contains(error), "{:?}", read(text));
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn what_is_written_is_read_back(name in "[a-z0-9한]{1,5}", description in r#"[a:#'"\\{\[한😀|>&*!]{1,12}"#) {
            let skill = read(&write(&name, &description, "no", "---\nbody")).unwrap();
            prop_assert_eq!([skill.name, skill.description, skill.category], [name, description, "no".into()]);
        }
    }
}
