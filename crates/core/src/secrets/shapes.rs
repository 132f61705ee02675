//! Finding what looks like a key or a password. One pass finds the telltale words, and only their
//! surroundings are looked at.

use std::ops::Range;
use std::sync::LazyLock;

use self::Cue::*;
use super::assignments::{self, OTHERS, PASSWORDS};
use super::needles::Needles;

#[derive(Clone, Copy, PartialEq)]
enum Cue {
    /// A vendor's mark, in just this case, and the fewest characters that follow it.
    Prefix(usize),
    /// It ends a name that is given a value.
    Name,
    /// An `Authorization` header's scheme.
    Scheme,
    Address,
    PrivateKey,
    Telegram,
    /// An option that takes `user:password`, or a password with no space before it.
    Login,
}

const CUES: [(Cue, &str); 10] = [
    (Prefix(16), "sk- sk_ rk_live_ AKIA ASIA xoxb- xoxp- xoxa- xoxr- xoxs- xapp- whsec_ GOCSPX-"),
    (Prefix(20), "ghp_ gho_ ghu_ ghs_ ghr_ github_pat_ glpat- up_ tvly- ya29. shpat_ AGE-SECRET-KEY-"),
    (Prefix(30), "AIza hf_ npm_ gsk_ xai- pplx- nvapi- pypi- dop_v1_ SG. eyJ hooks.slack.com/services/"),
    (Name, PASSWORDS),
    (Name, OTHERS),
    (Login, "curl mysql"),
    (Scheme, "bearer basic"),
    (Address, "://"),
    (PrivateKey, "-----BEGIN -----END"),
    (Telegram, ":AA"),
];
const LONGEST_VALUE: usize = super::LONGEST / 2;

static FINDER: LazyLock<(Vec<Cue>, Needles)> = LazyLock::new(|| {
    let (mut cues, mut words) = (Vec::new(), Needles::default());
    for (cue, word) in CUES.iter().flat_map(|(cue, words)| words.split(' ').map(|word| (*cue, word))) {
        cues.push(cue);
        words.add(word.into(), usize::MAX);
    }
    (cues, words)
});

pub fn has_cue(bytes: &[u8]) -> bool {
    let mut has = false;
    FINDER.1.find(bytes, <[u8]>::eq_ignore_ascii_case, &mut |_, _| has = true);
    has
}

pub fn find(bytes: &[u8]) -> Vec<Range<usize>> {
    let (mut found, mut keys_done) = (Vec::<Range<usize>>::new(), 0);
    FINDER.1.find(bytes, <[u8]>::eq_ignore_ascii_case, &mut |index, Range { start, end }| {
        let (cue, word) = (FINDER.0[index], &*FINDER.1.all[index]);
        let is_exact = bytes[start..end] == *word.as_bytes();
        let value = match cue {
            _ if found.last().is_some_and(|last| last.contains(&start)) => None,
            Prefix(least) if is_exact && starts_word(bytes, start) => prefixed(bytes, start..end, least),
            Name => assignments::find(bytes, start..end),
            Login => in_options(bytes, end, if word == "curl" { b" -u " } else { b" -p" }),
            Scheme if bytes.get(end) == Some(&b' ') => {
                let value = end + 1..run(bytes, end + 1, |byte| is_base64(byte) || b"._-~".contains(&byte));
                let is_header = has(&bytes[start.saturating_sub(20)..start], "authorization");
                let is_key = (word == "bearer" && is_random(&bytes[value.clone()]))
                    || (is_header && !is_name(&bytes[value.clone()]));
                (value.len() >= 8 && is_key).then_some(value)
            }
            Address => in_address(bytes, end),
            PrivateKey
                if has(
                    &bytes[end..run(bytes, end, |byte| byte == b' ' || byte.is_ascii_uppercase())],
                    "private key",
                ) =>
            {
                let reach = match word {
                    "-----BEGIN" => end..bytes.len().min(end + super::LONGEST),
                    _ => start.saturating_sub(super::LONGEST).max(keys_done).min(start)..start,
                };
                found.extend(key_lines(bytes, reach, word == "-----BEGIN"));
                keys_done = end;
                None
            }
            Telegram if is_exact && back(bytes, start, |byte| byte.is_ascii_digit()) + 8 <= start => {
                Some(start + 1..run(bytes, end, is_token)).filter(|value| value.len() >= 33)
            }
            _ => None,
        };
        found.extend(value);
    });
    found
}

/// Where the bytes from `at` that `fit` end.
pub fn run(bytes: &[u8], at: usize, fits: impl Fn(u8) -> bool) -> usize {
    at + bytes.get(at..).unwrap_or_default().iter().take(LONGEST_VALUE).take_while(|byte| fits(**byte)).count()
}

/// Where the bytes before `at` that `fit` begin.
pub fn back(bytes: &[u8], at: usize, fits: impl Fn(u8) -> bool) -> usize {
    at - bytes[..at].iter().rev().take(64).take_while(|byte| fits(**byte)).count()
}

pub fn has(bytes: &[u8], word: &str) -> bool {
    bytes.windows(word.len()).any(|part| part.eq_ignore_ascii_case(word.as_bytes()))
}

pub fn is_token(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'-'
}

fn is_base64(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"+/=".contains(&byte)
}

/// Also after an escape such as `\n`, `%3D` or a colour's `ESC[1m`.
fn starts_word(bytes: &[u8], at: usize) -> bool {
    let start = back(bytes, at, is_token);
    let escape = start.checked_sub(1).map(|before| (bytes[before], at - start));
    start == at
        || matches!(escape, Some((b'\\', 1) | (b'%', 2)))
        || (bytes[at - 1] == b'm' && matches!(escape, Some((b'[' | b';', ..=3))))
}

/// Such as `YOUR_API_KEY` or `sha256_digest`: words, where a key has none.
pub fn is_name(value: &[u8]) -> bool {
    let is_word =
        |word: &[u8]| word.len() <= 20 && word.chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()).count() <= 3;
    let is_plain = value.iter().all(|byte| is_token(*byte) || *byte == b'.');
    is_plain && value.iter().any(|byte| b"_-.".contains(byte)) && value.split(|byte| b"_-.".contains(byte)).all(is_word)
}

pub fn is_random(value: &[u8]) -> bool {
    let is_mixed = value.iter().any(u8::is_ascii_alphabetic) && value.iter().any(is_odd);
    value.len() >= 8 && (is_mixed || value.len() >= 20) && !is_name(value)
}

pub fn is_odd(byte: &u8) -> bool {
    byte.is_ascii_digit() || b"!@#%&*^".contains(byte)
}

fn prefixed(bytes: &[u8], mark: Range<usize>, least: usize) -> Option<Range<usize>> {
    let (is_jwt, is_hook) = (bytes[mark.clone()] == *b"eyJ", bytes[mark.end - 1] == b'/');
    let has_dots = is_jwt || bytes[mark.end - 1] == b'.';
    let end = run(bytes, mark.end, |byte| is_token(byte) || (has_dots && byte == b'.') || (is_hook && byte == b'/'));
    let end = back(bytes, end, |byte| byte == b'.').max(mark.end);
    let rest = &bytes[mark.end..end];
    let is_whole = !is_jwt || rest.iter().filter(|byte| **byte == b'.').count() >= 2;
    let is_blank = rest.iter().all(|byte| b"xX_-".contains(byte));
    let is_odd_word = |word: &[u8]| word.len() > 14 || word.iter().filter(|byte| byte.is_ascii_digit()).count() > 4;
    let is_key = !is_name(rest) || rest.split(|byte| b"_-".contains(byte)).any(is_odd_word);
    (rest.len() >= least && is_whole && !is_blank && is_key).then_some(if is_hook { mark.end } else { mark.start }..end)
}

/// The password of `scheme://user:password@host`.
fn in_address(bytes: &[u8], at: usize) -> Option<Range<usize>> {
    let authority = &bytes[at..run(bytes, at, |byte| byte.is_ascii_graphic() && !b"/\"'`<>\\,".contains(&byte))];
    let end = memchr::memrchr(b'@', authority)?;
    let start = memchr::memchr(b':', &authority[..end])? + 1;
    let is_hint = authority[start..end].iter().all(u8::is_ascii_alphabetic) && has(&authority[start..end], "pass");
    (end - start >= 3 && !is_reference(&authority[start..end]) && !is_hint && !has(authority, super::OPEN))
        .then_some(at + start..at + end)
}

/// The lines of a private key, each by itself so that line numbers hold. They may be numbered, quoted or joined by `\n`.
fn key_lines(bytes: &[u8], reach: Range<usize>, is_forward: bool) -> Vec<Range<usize>> {
    let (text, mut lines, mut at) = (&bytes[reach.clone()], Vec::<Range<usize>>::new(), 0);
    while at < text.len() {
        let line = at..run(text, at, is_base64);
        let follows = lines.last().is_some_and(|last| at - last.end <= 24);
        let is_last = follows && has(&text[line.end..text.len().min(line.end + 24)], "---");
        let is_first = is_forward && lines.is_empty() && text[line.clone()].iter().any(u8::is_ascii_digit);
        let least = match text[line.clone()].ends_with(b"=") || is_last || line.end == text.len() {
            true => 8,
            false if is_first => 16,
            false => 40,
        };
        at = line.end + if text.get(line.end) == Some(&b'\\') { 2 } else { 1 };
        if line.len() >= least {
            if !follows && !is_forward {
                lines.clear();
            }
            lines.push(line);
        } else if is_forward
            && (text[line.end..].starts_with(b"-----END") || at > lines.last().map_or(200, |last| last.end + 24))
        {
            break;
        }
    }
    let is_adjacent = is_forward || lines.last().is_some_and(|last| text.len() - last.end <= 24);
    lines.into_iter().filter(|_| is_adjacent).map(|line| reach.start + line.start..reach.start + line.end).collect()
}

/// A variable, a template's slot, a path, or a mask.
pub fn is_reference(value: &[u8]) -> bool {
    let is_variable = |rest: &[u8]| !(rest.iter().any(u8::is_ascii_lowercase) && rest.iter().any(u8::is_ascii_digit));
    match value {
        [b'$', b'{' | b'(', ..] | [b'{' | b'<' | b'[' | b'(' | b'\\', ..] => true,
        [b'*', b'*', ..] | [b'-', b'-', ..] | [b'%', b's' | b'(', ..] | [b'.' | b'~', b'/' | b'.', ..] => true,
        [b'$' | b'.', rest @ ..] => is_variable(rest),
        [b'/', rest @ ..] => !rest.iter().any(u8::is_ascii_uppercase) || rest.contains(&b'.'),
        _ => ["${", "{{", "://", super::OPEN].iter().any(|mark| has(value, mark)),
    }
}

/// The password that `option` gives to the program whose name ends at `at`.
fn in_options(bytes: &[u8], at: usize, option: &[u8]) -> Option<Range<usize>> {
    let line = bytes[at..bytes.len().min(at + 200)].split(|byte| b"\n|;&".contains(byte)).next()?;
    let word = run(bytes, at + memchr::memmem::find(line, option)? + option.len(), |byte| b"'\"".contains(&byte));
    let end = run(bytes, word, |byte| byte.is_ascii_graphic() && !b"'\"`\\;".contains(&byte));
    let start = if option.ends_with(b" ") { word + memchr::memchr(b':', &bytes[word..end])? + 1 } else { word };
    (end - start >= 6 && bytes[start..end].iter().any(is_odd) && !is_reference(&bytes[start..end]))
        .then_some(start..end)
}
