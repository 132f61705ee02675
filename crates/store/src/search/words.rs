//! From text to the terms that it is indexed, searched and compared by.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

use icu_normalizer::{ComposingNormalizerBorrowed, DecomposingNormalizerBorrowed};
use rust_stemmers::{Algorithm, Stemmer};

const LONGEST_TERM: usize = 48;
/// Korean particles and verb endings, longest first.
const ENDINGS: &str = "했습니다 하세요 합니다 습니다 입니다 에서는 에서도 으로는 이라고 해야 했다 했어 한다 하는 하고 하기 해서 해줘 \
                       었다 았다 었어 았어 어요 아요 이다 에서 에게 한테 으로 부터 까지 처럼 보다 에는 을 를 은 는 에";
/// These end many nouns as well.
const DOUBTFUL_ENDINGS: &str = "이 가 의 도 만 로 와 과 랑 다 고 요 해 한 할";

/// How much a term says.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Weight {
    /// Searched for only when a query has nothing else.
    Common,
    /// Perhaps a word, perhaps a fragment.
    Minor,
    Key,
}

#[derive(Clone, Copy, PartialEq)]
enum Script {
    Spaced,
    Hangul,
    /// Chinese, Japanese, Thai, Lao, Khmer and Burmese.
    Unspaced,
    Emoji,
    None,
}

fn script(c: char) -> Script {
    match c {
        '\0'..='\u{7f}' if c.is_ascii_alphanumeric() || "._-/:@+#\\".contains(c) => Script::Spaced,
        '\0'..='\u{7f}' => Script::None,
        '가'..='힣' => Script::Hangul,
        '\u{e00}'..='\u{eff}' | '\u{1000}'..='\u{109f}' | '\u{1780}'..='\u{17ff}' => Script::Unspaced,
        // The vowel signs of Indic scripts are not all letters.
        '\u{900}'..='\u{963}' | '\u{966}'..='\u{dff}' => Script::Spaced,
        '\u{2600}'..='\u{27bf}' | '\u{1f300}'..='\u{1faff}' => Script::Emoji,
        _ if !c.is_alphanumeric() => Script::None,
        '\u{3005}'..='\u{9fff}' | '\u{f900}'..='\u{faff}' | '\u{20000}'.. => Script::Unspaced,
        _ => Script::Spaced,
    }
}

fn is_common(word: &str) -> bool {
    static WORDS: LazyLock<HashSet<&str>> =
        LazyLock::new(|| include_str!("common-words.txt").split_whitespace().collect());
    WORDS.contains(word)
}

/// In lower case, without accents, and stemmed.
fn reduce(word: &str) -> (String, Weight) {
    static IRREGULAR: LazyLock<HashMap<&str, &str>> = LazyLock::new(|| {
        let groups = include_str!("irregular-words.txt").split(',').filter_map(|group| group.trim().split_once(' '));
        groups.flat_map(|(base, forms)| forms.split(' ').map(move |form| (form, base))).collect()
    });
    let lower = word.split_at(word.floor_char_boundary(LONGEST_TERM)).0.to_lowercase();
    let stem = if lower.contains(|c| ('а'..='я').contains(&c)) {
        Stemmer::create(Algorithm::Russian).stem(&lower.replace('ё', "е")).into_owned()
    } else {
        let apart = DecomposingNormalizerBorrowed::new_nfd().normalize(&lower);
        let bare = apart.replace(|c| ('\u{300}'..='\u{36f}').contains(&c), "").replace('ß', "ss");
        Stemmer::create(Algorithm::English).stem(IRREGULAR.get(&*bare).unwrap_or(&&*bare)).into_owned()
    };
    (stem, if is_common(&lower) { Weight::Common } else { Weight::Key })
}

/// Remembers stems, which makes a large batch several times faster.
#[derive(Default)]
pub struct Analyzer {
    stems: foldhash::HashMap<String, (String, Weight)>,
}

type Emit<'a> = &'a mut dyn FnMut(&str, Weight);

impl Analyzer {
    pub fn scan(&mut self, text: &str, emit: Emit<'_>) {
        let text = match text.is_ascii() {
            true => Cow::Borrowed(text),
            false => ComposingNormalizerBorrowed::new_nfkc().normalize(text),
        };
        let mut rest = &*text;
        while let Some(kind) = rest.chars().next().map(script) {
            let run;
            (run, rest) = rest.split_at(rest.find(|c| script(c) != kind).unwrap_or(rest.len()));
            match kind {
                Script::Spaced => self.token(run, emit),
                Script::Hangul => hangul(run, emit),
                Script::Unspaced => unspaced(run, emit),
                Script::Emoji => grams(run, 1).for_each(|(emoji, _)| emit(emoji, Weight::Key)),
                Script::None => {}
            }
        }
    }

    fn word(&mut self, word: &str, emit: Emit<'_>) {
        match self.stems.get(word) {
            Some((stem, weight)) => emit(stem, *weight),
            None if word.is_empty() => {}
            None => {
                let (stem, weight) = self.stems.entry(word.into()).or_insert(reduce(word));
                emit(stem, *weight);
            }
        }
    }

    /// An identifier or a path is found by each part and by the whole, and `a_b` finds `aB`.
    fn token(&mut self, token: &str, emit: Emit<'_>) {
        let is_mark = |c: char| c.is_ascii_punctuation();
        let whole = token.trim_matches(is_mark);
        if whole.len() == 1 && ["++", "#"].iter().any(|sign| token.contains(&format!("{whole}{sign}"))) {
            return emit(&token.trim_matches(|c| is_mark(c) && !"+#".contains(c)).to_lowercase(), Weight::Key);
        }
        for segment in whole.split(['/', '\\', ':']).map(|segment| segment.trim_matches(is_mark)) {
            for part in segment.split(is_mark) {
                self.word(part, emit);
                let humps = Vec::from_iter(humps(part));
                humps.iter().filter(|_| humps.len() > 1).for_each(|hump| self.word(hump, emit));
            }
            self.compound(segment, emit);
        }
        if whole.contains(['/', '\\', ':']) {
            self.compound(whole, emit);
        }
    }

    fn compound(&mut self, text: &str, emit: Emit<'_>) {
        let is_mark = |c: char| c.is_ascii_punctuation();
        match text.contains(is_mark) {
            // 1.2 is not 12.
            true if text.contains(|c: char| c.is_ascii_digit()) => self.word(text, emit),
            true => self.word(&text.replace(is_mark, ""), emit),
            false => {}
        }
    }
}

/// The words of `parseHTTPHeader`.
fn humps(word: &str) -> impl Iterator<Item = &str> {
    let bytes = word.as_bytes();
    let is_start = move |at: &usize| {
        let (before, this, next) = (bytes[at - 1], bytes[*at], bytes.get(at + 1).unwrap_or(&0));
        let ends_capitals = before.is_ascii_uppercase() && next.is_ascii_lowercase() && at + 2 < bytes.len();
        this.is_ascii_uppercase() && (before.is_ascii_lowercase() || before.is_ascii_digit() || ends_capitals)
    };
    let ends = (1..bytes.len()).filter(is_start).chain([bytes.len()]);
    ends.scan(0, |start, end| word.get(std::mem::replace(start, end)..end))
}

/// Each character or pair of characters, with where it ends.
fn grams(run: &str, size: usize) -> impl Iterator<Item = (&str, usize)> {
    let ends = run.char_indices().map(|(at, c)| at + c.len_utf8()).skip(size - 1);
    run.char_indices().zip(ends).filter_map(|((start, _), end)| Some((run.get(start..end)?, end)))
}

/// Pairs of syllables, so that compounds match however they are spaced. Those that reach into a particle say little.
fn hangul(word: &str, emit: Emit<'_>) {
    let without = |endings: &str| endings.split(' ').find_map(|ending| word.strip_suffix(ending));
    let (sure, doubtful) = (without(ENDINGS), without(DOUBTFUL_ENDINGS));
    let stem = sure.or(doubtful).unwrap_or(word);
    let is_syllable = |text: &str| text.chars().count() == 1;
    let weigh = |term: &str, weight| if is_common(term) || stem.is_empty() { Weight::Common } else { weight };
    // A word of two syllables may well end like a particle: 회의 is no form of 회.
    let is_in_doubt = sure.is_none() && is_syllable(stem) && stem != word;
    if is_syllable(word) || is_syllable(stem) {
        let term = if is_syllable(word) { word } else { stem };
        emit(term, weigh(term, if is_in_doubt { Weight::Minor } else { Weight::Key }));
    }
    for (pair, end) in grams(word, 2) {
        let weight = match end <= stem.len() || (is_in_doubt && !is_common(stem)) {
            true => Weight::Key,
            false if sure.is_none() && !is_in_doubt => Weight::Minor,
            false => Weight::Common,
        };
        emit(pair, weigh(pair, weight));
    }
}

/// Pairs of characters, and each Chinese character, since one may be a word.
fn unspaced(run: &str, emit: Emit<'_>) {
    let (is_hiragana, is_han) = (|c: char| ('ぁ'..='ゖ').contains(&c), |c: char| c >= '\u{3400}');
    let length = run.chars().count();
    for (single, _) in grams(run, 1).filter(|(single, _)| length == 1 || single.starts_with(is_han)) {
        let is_empty = length == 2 || is_common(single) || single.starts_with(is_hiragana);
        emit(
            single,
            if is_empty {
                Weight::Common
            } else if length == 1 {
                Weight::Key
            } else {
                Weight::Minor
            },
        );
    }
    for (pair, _) in grams(run, 2) {
        let is_glue = length > 2 && (pair.contains(is_hiragana) || grams(pair, 1).any(|(single, _)| is_common(single)));
        emit(
            pair,
            if is_common(pair) {
                Weight::Common
            } else if is_glue {
                Weight::Minor
            } else {
                Weight::Key
            },
        );
    }
}

/// In order, with repeats.
pub fn terms(text: &str) -> Vec<(String, Weight)> {
    let mut terms = Vec::new();
    Analyzer::default().scan(text, &mut |term, weight| terms.push((term.to_owned(), weight)));
    terms
}

/// The terms that carry the meaning.
pub fn keywords(text: &str) -> HashSet<String> {
    terms(text).into_iter().filter(|(_, weight)| *weight == Weight::Key).map(|(term, _)| term).collect()
}

/// The stretch of `text` that has most of `query`'s words, on one line of about `limit` tokens.
pub fn excerpt(text: &str, query: &str, limit: usize) -> String {
    let (wanted, mut analyzer) = (keywords(query), Analyzer::default());
    let (mut best, mut at) = ((0, 0), 0);
    for sentence in text.split_inclusive(['\n', '.', '。']).flat_map(|piece| pieces(piece, limit / 2)) {
        let mut found = HashSet::new();
        analyzer.scan(sentence, &mut |term, _| found.extend(wanted.get(term)));
        best = if found.len() > best.0 { (found.len(), at) } else { best };
        at += sentence.len();
    }
    let (before, rest) = text.split_at(best.1);
    let lead = prentice_core::text::tail(before, limit / 3).len();
    let (skipped, shown) = text.split_at(text.len() - rest.len() - lead);
    format!("{}{}", if skipped.trim().is_empty() { "" } else { "…" }, prentice_core::text::one_line(shown, limit))
}

fn pieces(mut text: &str, limit: usize) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let start = prentice_core::text::head(text, limit.max(2));
        let end = if start.len() < text.len() { start.rfind(' ').map(|space| space + 1) } else { None };
        let piece;
        (piece, text) = text.split_at(end.unwrap_or(start.len()));
        Some(piece).filter(|piece| !piece.is_empty())
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_keywords_of_a_query_are_among_the_terms_of_what_it_should_find() {
        for (query, text) in [
            ("database", "Two DATABASES"),
            ("buy cafe", "bought at the Café"),
            ("서버를 재시작했다", "서버 재시작 완료"),
            ("회의 집", "주간회의는 집에서"),
            ("\u{1109}\u{1165}\u{110b}\u{116e}\u{11af}", "서울에서"),
            ("部署 nginx 猫", "部署ｎｇｉｎｘ服务的猫"),
            ("東京で会議", "明日は会議が東京であります"),
            ("parse_header http", "parseHeader(HTTPServer)"),
            ("main.rs", "src/bin/main.rs:40"),
            ("🎉", "party🎉🎈"),
            ("серверы", "Сервер"),
        ] {
            let found: HashSet<_> = terms(text).into_iter().map(|(term, _)| term).collect();
            let wanted = keywords(query);
            assert!(!wanted.is_empty() && wanted.is_subset(&found), "{wanted:?} in {found:?}");
        }
        assert!(keywords("C++ 1.2").is_disjoint(&keywords("C C# 12")));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_text_gives_proper_terms_and_an_excerpt(text in "([aB1 ./+#\n\u{1}é서울에는部のー😀]|\\PC){0,60}", limit in 0..30usize) {
            prop_assert!(terms(&text).iter().all(|(term, _)| !term.starts_with(char::is_control)));
            prop_assert!(!excerpt(&text, "서울 a1", limit).contains('\n'));
        }
    }
}
