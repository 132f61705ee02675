//! `file_patch` and `file_write`. A patch works on bytes, so all outside it stays exactly as it was.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use prentice_core::environment::Environment;
use prentice_core::secrets::Secrets;
use prentice_core::text::{decode, head, some_of};
use prentice_core::tool::{Context, Output, Tool, ToolError, ToolSpec};
use serde::Deserialize;

use crate::{fail, parse, spec};

const NOT_UTF8: &str =
    "the file is not UTF-8, and this edit could corrupt it. Edit it with code_run, naming its encoding";

pub struct FilePatch(pub Arc<dyn Environment>);

#[async_trait]
impl Tool for FilePatch {
    fn spec(&self) -> ToolSpec {
        spec("file_patch")
    }

    async fn call(&self, arguments: &str, context: &Context<'_>) -> Result<Output, ToolError> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Arguments {
            path: String,
            old: String,
            new: String,
        }
        let Arguments { path, old, new } = parse(arguments)?;
        let secrets = &context.history.secrets;
        let edit = |bytes: Option<&[u8]>| {
            let Some(bytes) = bytes else { return fail(format!("{path} does not exist")) };
            let [old, new] = [&old, &new].map(|text| secrets.reveal(text, bytes).map_err(ToolError::Failed));
            patch(bytes, &old?, &new?, secrets)
        };
        self.0.write(&path, &edit).await
    }
}

pub struct FileWrite(pub Arc<dyn Environment>);

#[async_trait]
impl Tool for FileWrite {
    fn spec(&self) -> ToolSpec {
        spec("file_write")
    }

    async fn call(&self, arguments: &str, context: &Context<'_>) -> Result<Output, ToolError> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Arguments {
            path: String,
            content: String,
            append: Option<bool>,
        }
        let Arguments { path, content, append } = parse(arguments)?;
        let edit = |bytes: Option<&[u8]>| {
            let content =
                context.history.secrets.reveal(&content, bytes.unwrap_or_default()).map_err(ToolError::Failed)?;
            match bytes.filter(|_| append == Some(true)) {
                Some(bytes) if !can_take(bytes, &content) => fail(NOT_UTF8),
                Some(bytes) => Ok([bytes, content.as_bytes()].concat()),
                // That is how `file_read` shows the bytes of a legacy encoding.
                None if content.contains(r"\x") && bytes.is_some_and(|bytes| str::from_utf8(bytes).is_err()) => {
                    fail(NOT_UTF8)
                }
                None => Ok(content.into()),
            }
        };
        self.0.write(&path, &edit).await
    }
}

/// ASCII means the same in UTF-8 and in the legacy encodings, but not in UTF-16.
fn can_take(bytes: &[u8], text: &str) -> bool {
    str::from_utf8(bytes).is_ok() || (text.is_ascii() && !bytes.contains(&0))
}

fn patch(bytes: &[u8], old: &str, new: &str, secrets: &Secrets) -> Result<Vec<u8>, ToolError> {
    if old.is_empty() {
        return fail("old is empty. Quote the text to replace, or use file_write");
    } else if !can_take(bytes, old) || !can_take(bytes, new) {
        return fail(NOT_UTF8);
    }
    // The model cannot have meant a part of what it was not shown.
    let (mut found, hidden) = (find(bytes, old), secrets.places(bytes));
    found.retain(|range| {
        !hidden.iter().any(|secret| [range.start, range.end].iter().any(|at| secret.start < *at && *at < secret.end))
    });
    let [range] = found.as_slice() else { return fail(explain(bytes, old, &found, secrets)) };
    // In a legacy encoding, the second byte of a character can look like ASCII.
    if str::from_utf8(bytes).is_err()
        && bytes[..range.start].last().is_some_and(|byte| !byte.is_ascii())
        && bytes[range.start] >= b'0'
    {
        return fail(NOT_UTF8);
    }
    // The new lines end as the line that is patched does, or else the one before it.
    let newline =
        memchr::memchr(b'\n', &bytes[range.start..]).map(|at| range.start + at).or(memchr::memrchr(b'\n', bytes));
    let is_crlf = newline.is_some_and(|at| bytes[..at].ends_with(b"\r"));
    let (was, lines): (Vec<_>, Vec<_>) =
        (bytes[range.clone()].split_inclusive(|byte| *byte == b'\n').collect(), new.split_inclusive('\n').collect());
    let end = |(index, line): (usize, &&str)| {
        let crlf = line.replace("\r\n", "\n").replace('\n', "\r\n");
        // A line that is only quoted keeps its own ending.
        let counterparts =
            [was.get(index), (index + was.len()).checked_sub(lines.len()).and_then(|index| was.get(index))];
        let same =
            [(*line).to_owned(), crlf.clone()].into_iter().find(|form| counterparts.contains(&Some(&form.as_bytes())));
        same.unwrap_or_else(|| if is_crlf { crlf } else { (*line).into() })
    };
    let new: String = if old.contains('\r') { new.into() } else { lines.iter().enumerate().map(end).collect() };
    Ok([&bytes[..range.start], new.as_bytes(), &bytes[range.end..]].concat())
}

/// Where `old` occurs, overlaps included. Its LF also matches CRLF.
fn find(bytes: &[u8], old: &str) -> Vec<Range<usize>> {
    let (mut plain, mut dropped) = (Vec::with_capacity(bytes.len()), Vec::new());
    for (at, byte) in bytes.iter().enumerate() {
        if *byte == b'\r' && bytes.get(at + 1) == Some(&b'\n') && !old.contains('\r') {
            dropped.push(plain.len());
        } else {
            plain.push(*byte);
        }
    }
    let original = |at: usize| at + dropped.partition_point(|position| *position < at);
    let finder = memchr::memmem::Finder::new(old);
    let starts = std::iter::successors(finder.find(&plain), |at| Some(at + 1 + finder.find(&plain[at + 1..])?));
    starts.take(100).map(|at| original(at)..original(at + old.len())).collect()
}

fn explain(bytes: &[u8], old: &str, found: &[Range<usize>], secrets: &Secrets) -> String {
    if !found.is_empty() {
        let lines: Vec<_> = found
            .iter()
            .map(|range| (1 + memchr::memchr_iter(b'\n', &bytes[..range.start]).count()).to_string())
            .collect();
        return format!(
            "old occurs more than once, at lines {}. Quote more of the text around it. Nothing was changed",
            some_of(&lines, 8)
        );
    }
    let loose = |line: &str| line.split_whitespace().collect::<String>().to_lowercase();
    let first = old.lines().map(loose).find(|line| !line.is_empty()).unwrap_or_default();
    let hint =
        match decode(bytes).lines().enumerate().find(|(_, line)| !first.is_empty() && loose(line).contains(&first)) {
            Some((index, line)) => format!(
                "Line {} is alike but for spaces or case: {:?}. Quote from there exactly",
                index + 1,
                head(&secrets.mask(line), 40)
            ),
            None => "Read the file and quote it exactly".into(),
        };
    format!("old is not in the file, so nothing was changed. {hint}")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn patch(bytes: &[u8], old: &str, new: &str) -> Result<Vec<u8>, ToolError> {
        super::patch(bytes, old, new, &Secrets::default())
    }

    #[test]
    fn a_legacy_encoding_round_trips_or_is_refused() {
        let file = b"name=old\r\n\xc7\xd1\x81A\r\n";
        assert_eq!(patch(file, "old", "new").unwrap(), b"name=new\r\n\xc7\xd1\x81A\r\n");
        for (old, new) in [("old", "한"), ("한", "x"), ("A", "B")] {
            assert_eq!(patch(file, old, new).unwrap_err().to_string(), NOT_UTF8);
        }
    }

    #[test]
    fn a_patch_never_lands_inside_a_secret() {
        assert_eq!(patch(b"PASSWORD=Zq8080k\nPORT=8080", "8080", "1").unwrap(), b"PASSWORD=Zq8080k\nPORT=1");
    }

    #[test]
    fn quoted_lines_keep_their_own_endings() {
        assert_eq!(patch(b"a\r\nb\nc\r\nd\n", "a\nb\nc\nd", "A\nB\nb\nc\nd").unwrap(), b"A\r\nB\r\nb\nc\r\nd\n");
    }

    #[test]
    fn an_ambiguous_or_missing_text_says_where_to_look() {
        assert!(patch(b"aaa\n", "aa", "b").unwrap_err().to_string().contains("lines 1, 1"));
        assert!(
            patch(b"x\n\tfoo( 1 )\n", "  foo(1)", "b")
                .unwrap_err()
                .to_string()
                .contains(r#"Line 2 is alike but for spaces or case: "\tfoo( 1 )""#)
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn all_outside_a_patch_keeps_its_bytes(before in "\u{feff}?(a|한|\r\n|\n){0,9}", after in "(a|한|\r\n|\n){0,9}") {
            let patched = patch(format!("{before}X\r\nY{after}").as_bytes(), "X\nY", "1\n2\n3").unwrap();
            prop_assert_eq!(String::from_utf8(patched).unwrap(), format!("{before}1\r\n2\r\n3{after}"));
        }
    }
}
