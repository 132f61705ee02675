//! What no record may hold: secrets, and characters that a reader cannot see.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::LazyLock;

use icu_properties::CodePointSetData;
use icu_properties::props::DefaultIgnorableCodePoint;
use regex::Regex;

/// Keys that are known by their form, and passwords in addresses and headers.
const FORMS: &str = r"(?x-u)
    -----BEGIN[\ A-Z]*PRIVATE\ KEY(?u:(?s:.*?)(?:-----END|$))
  | \b(?: [sr]k[-_][\w-]{16,} | gh[pousr]_\w{20,} | github_pat_\w{20,} | glpat-[\w-]{20,} | xox[abprs]-[\w-]{10,}
        | A[KS]IA[0-9A-Z]{16} | AIza[\w-]{30,} | (?:hf|npm|gsk)_[[:alnum:]]{30,} | eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]+
        | \d{8,10}:[\w-]{35} )
  | ://[\w.%-]*:(?<inner>[\w.%!*+-]{3,})@
  | \bBearer\ (?<bearer>[\w.-]*\d[\w.-]{8,})";
/// A value that something calls a secret: `API_KEY=…`, `the staging password is …`.
const NAMED: &str = r#"(?x)
    (?: (?<password>(?i-u:pass(?:word|wd|phrase|code)|\bpin\b)|비밀번호|암호|密码|パスワード) | (?i-u:secret|token|(?:api|access|private)[\ _-]?key)|토큰|密钥 )
    (?: [A-Za-z_]*["']?\ ?[=:]\ * | (?:\ [^\ \n]+){0,4}?\ is:?\ | \ ?[는은是は：]\ ? )
    ["'`]?(?<value>[!\#%&*+\-.0-9?@A-Z^_a-z][!\#$%&*+\-./0-9=?@A-Z^_a-z~]{3,})"#;

/// A lock file is full of checksums that look like keys, and are found by that look anyway.
const MOST_NOTED: usize = 500;

/// Knows the values of the keys that are set on this machine, whatever their form.
#[derive(Default, Clone)]
pub struct Secrets(BTreeSet<String>);

impl Secrets {
    pub fn new(values: impl IntoIterator<Item = String>) -> Self {
        Self(values.into_iter().filter(|value| value.len() >= 8).collect())
    }

    /// Also knows those in `text`, even where they turn up later without their name.
    pub(crate) fn note_those_in(&mut self, text: &str) {
        let found = Self::default().find(text).into_iter().filter_map(|range| Some(text.get(range)?.to_owned()));
        self.0.extend(Self::new(found).0.into_iter().take(MOST_NOTED.saturating_sub(self.0.len())));
    }

    fn find(&self, text: &str) -> Vec<Range<usize>> {
        static PATTERNS: LazyLock<[Regex; 3]> = LazyLock::new(|| {
            [FORMS, NAMED, "[A-Za-z0-9+/_-]{32,}"].map(|pattern| Regex::new(pattern).expect("the patterns are valid"))
        });
        let [forms, named, long] = &*PATTERNS;
        let known = self.0.iter().flat_map(|value| text.match_indices(value).map(|(at, value)| at..at + value.len()));
        let formed = forms
            .captures_iter(text)
            .map(|found| found.name("inner").or(found.name("bearer")).unwrap_or(found.get_match()).range());
        let named = named.captures_iter(text).filter_map(|found| {
            let (value, is_password) = (found.name("value")?, found.name("password").is_some());
            let bare = value.as_str().trim_end_matches(['.', '!', '?']);
            let has = |kind: fn(&u8) -> bool| bare.as_bytes().iter().any(kind);
            let is_name = prentice_core::text::paths(bare).next().is_some() || bare.starts_with('.');
            let is_assigned = found.get_match().as_str().contains('=') && !bare.contains(['.', '_']) && bare.len() >= 8;
            let is_odd = has(u8::is_ascii_digit) || bare.contains(['!', '@', '#', '%', '&', '*']);
            let is_key =
                bare.len() >= 8 && has(u8::is_ascii_alphabetic) && (is_odd || bare.len() >= 20 && !bare.contains('_'));
            (!is_name && (is_key || (is_password && (is_odd || is_assigned))))
                .then(|| value.start()..value.start() + bare.len())
        });
        let random = long.find_iter(text).filter(|found| is_random(found.as_str())).map(|found| found.range());
        known.chain(formed).chain(named).chain(random).collect()
    }

    pub(crate) fn are_in(&self, text: &str) -> bool {
        !self.find(text).is_empty()
    }

    pub(crate) fn mask(&self, text: &str) -> String {
        let (mut ranges, mut masked, mut at) = (self.find(text), String::new(), 0);
        ranges.sort_by_key(|range| range.start);
        for range in ranges {
            masked.extend(text.get(at..range.start).into_iter().flat_map(|before| [before, "[secret]"]));
            at = at.max(range.end);
        }
        masked + text.split_at(at).1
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
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn secrets_are_masked_and_talk_of_them_is_not() {
        let mut secrets = Secrets::new(["plainwordsonly".into()]);
        (0..100).for_each(|_| secrets.note_those_in("DB_TOKEN=a1b2c3d4e5"));
        assert_eq!(secrets.0.len(), 2);
        for (text, masked) in [
            ("use sk-abcdefghij0123456789 there", "use [secret] there"),
            ("The password for staging is hunter2.", "The password for staging is [secret]."),
            ("PGPASSWORD=correcthorse psql", "PGPASSWORD=[secret] psql"),
            ("postgres://app:s3cret@db/x", "postgres://app:[secret]@db/x"),
            ("비밀번호는 1234야", "비밀번호는 [secret]야"),
            ("plainwordsonly and a1b2c3d4e5", "[secret] and [secret]"),
            ("wJalrXUtnF3MI/K7MDeNG/bPxRf1CYeXaMpLeKeY", "[secret]"),
        ] {
            assert_eq!(secrets.mask(text), masked);
        }
        for text in [
            "MAX_TOKENS=5 and Bearer ${KEY}",
            "The password is in .env; the token limit is 128000",
            "The API key is OPENAI_API_KEY, and password = $DB_PASSWORD",
            "commit 3f786850e387550fdab836ed7e6dc881de23001b in src/Main2/components/UserProfileSettings",
        ] {
            assert!(!secrets.are_in(text), "{}", secrets.mask(text));
        }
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

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_known_secret_survives_no_masking(before in "(password=|token is |\\PC){0,9}", after in "\\PC{0,9}") {
            let masked = Secrets::new(["zq9zq9zq9".into()]).mask(&format!("{before}zq9zq9zq9{after}"));
            prop_assert!(!masked.contains("zq9zq9zq9"));
        }
    }
}
