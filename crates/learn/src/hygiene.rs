//! What no record may hold: secrets, and characters that a reader cannot see.

use std::collections::BTreeSet;

use icu_properties::CodePointSetData;
use icu_properties::props::DefaultIgnorableCodePoint;
use prentice_core::secrets::{Secrets, placeholders};

/// Stricter than the masking of a task's outputs: memory has no use for anything that only looks random.
pub(crate) struct Censor {
    secrets: Secrets,
    /// Of the values that were masked in the evidence, where they may also stand bare.
    tags: BTreeSet<String>,
}

impl Censor {
    pub fn new(secrets: &Secrets) -> Self {
        Self { secrets: secrets.clone(), tags: BTreeSet::new() }
    }

    pub fn note_those_in(&mut self, text: &str) {
        self.tags.extend(placeholders(text).map(|(_, tag)| tag.into()));
    }

    fn suspects<'a>(&self, text: &'a str) -> impl Iterator<Item = &'a str> {
        let runs = text.split(|c: char| !c.is_ascii_alphanumeric() && !"+/_-".contains(c));
        let words = text
            .split(|c: char| !c.is_ascii_graphic() || "\"'`=:,;()".contains(c))
            .map(|word| word.trim_end_matches('.'));
        let was_masked =
            |word: &&str| word.len() >= 8 && !self.tags.is_empty() && self.tags.contains(&self.secrets.tag(word));
        runs.filter(|run| run.len() >= 32 && is_random(run)).chain(words.filter(was_masked))
    }

    pub fn finds_any(&self, text: &str) -> bool {
        self.secrets.are_in(text) || self.suspects(text).next().is_some()
    }

    pub fn mask(&self, text: &str) -> String {
        let masked = self.secrets.mask(text);
        BTreeSet::from_iter(self.suspects(&masked))
            .iter()
            .fold(masked.clone(), |text, value| text.replace(value, "[secret]"))
    }
}

/// Names and paths keep to one case for a while, and hashes have only one. A key changes all the time.
fn is_random(text: &str) -> bool {
    let class = |byte: &u8| (byte.is_ascii_uppercase(), byte.is_ascii_digit());
    let changes = text.as_bytes().windows(2).filter(|pair| class(&pair[0]) != class(&pair[1])).count();
    let kinds = [u8::is_ascii_uppercase, u8::is_ascii_lowercase, u8::is_ascii_digit];
    kinds.iter().all(|kind| text.as_bytes().iter().any(kind)) && changes * 5 > text.len() * 2
}

/// The first one. Persian, Indic scripts and emoji need a joiner or a variation mark, one at a time.
pub(crate) fn invisible(text: &str) -> Option<char> {
    let (ignorable, chars) = (CodePointSetData::new::<DefaultIgnorableCodePoint>(), Vec::from_iter(text.chars()));
    let is_needed = |at: usize| {
        let before = at.checked_sub(1).map_or(' ', |before| chars[before]);
        let joins = matches!(before, '\u{600}'..='\u{dff}' | '\u{2000}'..='\u{2bff}' | '\u{1f000}'..='\u{1faff}')
            && !ignorable.contains(before);
        matches!(chars[at], '\u{200c}' | '\u{200d}' | '\u{fe0f}')
            && (joins
                || (before, chars[at]) == ('\u{fe0f}', '\u{200d}')
                || (chars[at] == '\u{fe0f}' && "0123456789#*©®".contains(before)))
    };
    let is_unseen = |c: char| ignorable.contains(c) || (c.is_control() && !matches!(c, '\n' | '\r' | '\t'));
    (0..chars.len()).find(|at| is_unseen(chars[*at]) && !is_needed(*at)).map(|at| chars[at])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_random_or_was_masked_elsewhere_is_masked() {
        let secrets = Secrets::default();
        let mut censor = Censor::new(&secrets);
        censor.note_those_in(&format!("[secret:{}]", secrets.tag("a1b2c3d4e5")));
        assert_eq!(censor.mask("a1b2c3d4e5. wJalrXUtnF3MI/K7MDeNG/bPxRf1CYeXaMpLeKeY"), "[secret]. [secret]");
        assert!(
            !censor.finds_any(
                "commit 3f786850e387550fdab836ed7e6dc881de23001b in src/Main2/components/UserProfileSettings"
            )
        );
    }

    #[test]
    fn only_the_invisible_characters_that_writing_needs_pass() {
        for text in
            ["a\u{200b}b", "a\u{200d}b", "\u{202e}x", "x\u{e0041}", "\u{3164}", "\u{1b}[2J", "😀\u{200d}\u{200d}"]
        {
            assert!(invisible(text).is_some(), "{text:?}");
        }
        assert_eq!(invisible("👩\u{200d}💻 ❤\u{fe0f} می\u{200c}خواهم\r\n"), None);
    }
}
