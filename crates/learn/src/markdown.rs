//! Memory as a Markdown file that a person can read, edit and bring back.

use prentice_core::text::quoted;

use crate::gate::{Admitted, Draft, Grounds};
use crate::record::{Category, Origin, Record, Source, Status};
use crate::{Memory, Result};

const EVERYWHERE: &str = "Everywhere";

/// Superseded records are left out.
pub fn write(records: &[Record]) -> String {
    let mut records: Vec<_> = records.iter().filter(|record| record.status != Status::Superseded).collect();
    records.sort_by_key(|record| (record.scope(), Category::ALL.iter().position(|other| *other == record.category)));
    let mut text = String::from("# Memory\n");
    for scope in records.chunk_by(|a, b| a.scope() == b.scope()) {
        text += &format!("\n## {}\n", scope[0].scope().unwrap_or(EVERYWHERE));
        for group in scope.chunk_by(|a, b| a.category == b.category) {
            let name = group[0].category.to_string();
            text += &format!("\n### {}{}s\n\n", name.split_at(1).0.to_uppercase(), name.split_at(1).1);
            for record in group {
                text += &format!("- {}\n", record.lemma);
                let check = record
                    .check
                    .as_ref()
                    .map(|check| if check.contains(['\n', '`']) { quoted(check) } else { format!("`{check}`") });
                let observed = (record.origin == Origin::Observed).then(|| record.attribution());
                let place = (record.everywhere && check.is_some()).then(|| record.workspace.clone());
                let applies_to = Some(record.applies_to.clone()).filter(|text| !text.is_empty());
                for (key, value) in [("for", applies_to), ("check", check), ("checked in", place), ("source", observed)]
                {
                    text.extend(value.map(|value| format!("  - {key}: {value}\n")));
                }
            }
        }
    }
    text
}

#[derive(Debug, PartialEq)]
pub struct Listed {
    pub line: usize,
    pub draft: Draft,
    is_observed: bool,
}

/// Each list item or paragraph is a record, with the items under it. A heading may name a category, a folder, or
/// `Everywhere`. Also gives the first line of each code block, table and to-do, which are no statements.
pub fn read(text: &str) -> (Vec<Listed>, Vec<usize>) {
    let (mut listed, mut skipped, mut blank) = (Vec::<Listed>::new(), Vec::new(), Draft::default());
    let (mut is_open, mut is_code, mut was_other) = (false, false, false);
    for (raw, line) in text.replace("\r\n", "\n").replace('\u{a0}', " ").split(['\n', '\r']).zip(1..) {
        let (bare, is_indented) = (raw.trim(), raw.starts_with([' ', '\t']));
        let numbered = bare.split_once(". ").filter(|(number, _)| number.parse::<u32>().is_ok()).map(|(_, rest)| rest);
        let item = ["- ", "* ", "+ "].iter().find_map(|mark| bare.strip_prefix(mark)).or(numbered);
        let is_to_do = item.is_some_and(|item| item.starts_with("[ ] ") || item.starts_with("[x] "));
        let is_other = is_code || bare.starts_with("```") || bare.starts_with('|') || is_to_do;
        skipped.extend((is_other && !was_other).then_some(line));
        (is_code, was_other) = (is_code != bare.starts_with("```"), is_other);
        let heading = bare.trim_start_matches('#').strip_prefix(' ').filter(|_| bare.starts_with('#')).map(str::trim);
        let detail = item
            .filter(|_| is_indented)
            .and_then(|item| item.split_once(": "))
            .map(|(key, value)| (key.to_lowercase(), value.trim()));
        match (
            heading,
            detail.as_ref().map(|(key, value)| (key.as_str(), *value)),
            listed.last_mut().filter(|_| is_open),
        ) {
            _ if is_other || !bare.contains(|c: char| !c.is_ascii_punctuation() && c != '§') => is_open = false,
            (Some(heading), ..) => {
                let names = |category: &Category| {
                    heading.to_lowercase().split(' ').any(|word| word.trim_end_matches('s') == category.to_string())
                };
                blank.category =
                    Category::ALL.into_iter().find(names).filter(|_| !heading.starts_with('/')).unwrap_or_default();
                if heading.starts_with('/') || heading.eq_ignore_ascii_case(EVERYWHERE) {
                    blank.workspace = heading.starts_with('/').then(|| heading.into());
                    blank.everywhere = Some(blank.workspace.is_none());
                }
                is_open = false;
            }
            (_, Some(("for", value)), Some(last)) => last.draft.applies_to = value.into(),
            (_, Some(("check", value)), Some(last)) => {
                last.draft.check = Some(serde_json::from_str(value).unwrap_or_else(|_| value.trim_matches('`').into()))
            }
            (_, Some(("checked in", value)), Some(last)) => last.draft.workspace = Some(value.into()),
            (_, Some(("source", _)), Some(last)) => last.is_observed = true,
            (.., Some(last)) if item.is_none() || is_indented => {
                last.draft.lemma += &item.map_or(format!(" {bare}"), |item| format!("; {item}"))
            }
            _ => {
                listed.push(Listed {
                    line,
                    draft: Draft { lemma: item.unwrap_or(bare).trim().into(), ..blank.clone() },
                    is_observed: false,
                });
                is_open = true;
            }
        }
    }
    (listed, skipped)
}

impl Memory {
    /// What was an observation stays one.
    pub async fn import(&self, listed: &Listed, file: &str) -> Result<Admitted> {
        let origin =
            if listed.is_observed && !listed.draft.category.is_order() { Origin::Observed } else { Origin::Imported };
        self.create(listed.draft.clone(), Grounds::of(Source::new("import", None, file, ""), origin)).await
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    #[test]
    fn notes_as_people_write_them_are_read() {
        let (listed, skipped) = read(
            "# Notes\r\rThe VPN is\rblue.\r\n§\n## My PREFERENCES\n1. Tabs\n  * Check: `true`\n```\n# a\n```\n*\u{a0}차\n  - 녹차\n| a |",
        );
        assert_eq!(skipped, [9, 14]);
        let read: Vec<_> =
            listed.iter().map(|one| (one.draft.category, &*one.draft.lemma, one.draft.check.is_some())).collect();
        assert_eq!(
            read,
            [
                (Category::Fact, "The VPN is blue.", false),
                (Category::Preference, "Tabs", true),
                (Category::Preference, "차; 녹차", false)
            ]
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn what_is_written_is_read_back(lemma in "[-#`*a한]([-#`*:a한] ?){0,9}a", check in "[a\"]([a`\"\n#-] ?){0,9}[a\"]", category in 0..4usize, everywhere: bool) {
            let record: Record = serde_json::from_value(json!({
                "id": "m", "category": Category::ALL[category], "applies_to": lemma, "lemma": lemma, "confidence": 0, "status": "stale",
                "provenance": [], "check": check, "workspace": "/my facts", "everywhere": everywhere, "origin": "written",
                "created": "2020-01-01T00:00:00Z", "is_proven": false, "is_demoted": false, "needs_review": false,
            })).unwrap();
            let drafts: Vec<_> = read(&write(&[record.clone(), record.clone()])).0.into_iter().map(|listed| listed.draft).collect();
            prop_assert_eq!(drafts, vec![crate::gate::Revision::default().of(&record); 2]);
        }
    }
}
