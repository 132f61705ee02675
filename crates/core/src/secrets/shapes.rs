//! Finding what looks like a key or a password. One pass finds the telltale words, and only their
//! surroundings are looked at. Code that merely speaks of secrets must pass untouched.

use std::ops::Range;
use std::sync::LazyLock;

use self::Cue::*;
use super::needles::Needles;

#[derive(Clone, Copy, PartialEq)]
enum Cue {
    /// A vendor's mark, in just this case, and the fewest characters that follow it.
    Prefix(usize),
    Password,
    /// A name whose value is secret if it looks random.
    Name,
    /// An `Authorization` header's scheme.
    Scheme,
    Address,
    PrivateKey,
    Telegram,
}

const CUES: [(Cue, &str); 10] = [
    (Prefix(16), "sk- sk_ rk_live_ AKIA ASIA xoxb- xoxp- xoxa- xoxr- xoxs- xapp- whsec_ GOCSPX-"),
    (Prefix(20), "ghp_ gho_ ghu_ ghs_ ghr_ github_pat_ glpat- up_ tvly- ya29. shpat_ AGE-SECRET-KEY-"),
    (Prefix(30), "AIza hf_ npm_ gsk_ xai- pplx- nvapi- pypi- dop_v1_ SG. eyJ hooks.slack.com/services/"),
    (Password, "password passwd passphrase passcode _pass _pwd pin 비밀번호 암호 密码 パスワード"),
    (Name, "secret token key credential 토큰 密钥"),
    (Scheme, "bearer"),
    (Scheme, "basic"),
    (Address, "://"),
    (PrivateKey, "-----BEGIN -----END"),
    (Telegram, ":AA"),
];
/// With one of these as a word in it, a name is not that of a secret.
const HARMLESS: &str = "file path dir url uri name id type len length size count limit env header field label hash \
                        public pub page next continuation sync cursor cache sort partition primary foreign idempotency";
const KINDS_OF_KEY: [&str; 9] =
    ["api", "access", "private", "secret", "master", "account", "signing", "encryption", "license"];
const NOT_VALUES: [&str; 8] = ["undefined", "required", "optional", "disabled", "example", "your", "xxxx", "redacted"];
const LONGEST_NAME: usize = 64;
const LONGEST_VALUE: usize = super::LONGEST / 2;

static FINDER: LazyLock<(Vec<Cue>, Needles)> = LazyLock::new(|| {
    let (mut cues, mut words) = (Vec::new(), Needles::default());
    for (cue, word) in CUES.iter().flat_map(|(cue, words)| words.split(' ').map(|word| (*cue, word))) {
        cues.push(cue);
        words.add(word.into());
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
            Password | Name => named(bytes, start..end, cue),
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
fn run(bytes: &[u8], at: usize, fits: impl Fn(u8) -> bool) -> usize {
    at + bytes.get(at..).unwrap_or_default().iter().take(LONGEST_VALUE).take_while(|byte| fits(**byte)).count()
}

/// Where the bytes before `at` that `fit` begin.
fn back(bytes: &[u8], at: usize, fits: impl Fn(u8) -> bool) -> usize {
    at - bytes[..at].iter().rev().take(LONGEST_NAME).take_while(|byte| fits(**byte)).count()
}

fn has(bytes: &[u8], word: &str) -> bool {
    bytes.windows(word.len()).any(|part| part.eq_ignore_ascii_case(word.as_bytes()))
}

fn is_token(byte: u8) -> bool {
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

/// Such as `YOUR_API_KEY` or `spinner-fade-in`: words, where a key has none.
fn is_name(value: &[u8]) -> bool {
    let mut words = value.split(|byte| b"_-.".contains(byte));
    let is_word = |word: &[u8]| word.len() <= 14 && (word.len() <= 3 || !word.iter().any(u8::is_ascii_digit));
    value.iter().any(|byte| b"_-.".contains(byte)) && words.all(is_word)
}

fn is_random(value: &[u8]) -> bool {
    let is_mixed = value.iter().any(u8::is_ascii_alphabetic) && value.iter().any(is_odd);
    value.len() >= 8 && (is_mixed || value.len() >= 20) && !is_name(value)
}

fn is_odd(byte: &u8) -> bool {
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
    (rest.len() >= least && is_whole && !is_blank && !is_name(rest))
        .then_some(if is_hook { mark.end } else { mark.start }..end)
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
        let is_last =
            follows && text[line.end..].iter().take(24).collect::<Vec<_>>().windows(3).any(|part| part == [&b'-'; 3]);
        at = line.end + if text.get(line.end) == Some(&b'\\') { 2 } else { 1 };
        if line.len() >= 40
            || (line.len() >= 8 && (is_last || line.end == text.len() || text[line.end - 1] == b'='))
            || (line.len() >= 16 && lines.is_empty() && text[line.clone()].iter().any(u8::is_ascii_digit) && is_forward)
        {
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
fn is_reference(value: &[u8]) -> bool {
    let is_variable =
        |rest: &[u8]| rest.iter().all(|byte| is_token(*byte) || b"/.:".contains(byte)) || b"{(".contains(&rest[0]);
    match value {
        [b'$', rest @ ..] if !rest.is_empty() => is_variable(rest),
        [b'{' | b'<' | b'[' | b'(' | b'.' | b'~' | b'\\', ..] | [b'*', b'*', ..] | [b'%', b's' | b'(', ..] => true,
        [b'/', rest @ ..] => !rest.iter().any(u8::is_ascii_uppercase) || rest.contains(&b'.'),
        _ => ["${", "{{", "://", super::OPEN].iter().any(|mark| has(value, mark)),
    }
}

/// Whether the name around a cue, such as `DB_PASSWORD` or `apiKey`, is that of a secret.
fn names_secret(bytes: &[u8], name: Range<usize>, cue: Range<usize>) -> bool {
    let (text, word) = (&bytes[name.clone()], &bytes[cue.clone()]);
    let has_kind = |kind: &&str| has(&bytes[cue.start.saturating_sub(kind.len() + 1)..cue.start], kind);
    // `key` and `pin` have other meanings, so the one needs more of a name and the other must have none.
    let is_meant = match word.eq_ignore_ascii_case(b"key") {
        true if bytes.get(cue.start.wrapping_sub(1)).is_none_or(|before| !is_token(*before) && *before != b' ') => {
            false
        }
        true => {
            (cue.start > name.start && !text.iter().any(u8::is_ascii_lowercase)) || KINDS_OF_KEY.iter().any(has_kind)
        }
        false => word.len() > 3 || text.len() == 3,
    };
    if !is_meant {
        return false;
    }
    let is_break = |at: usize| {
        let (before, after) = (bytes[at - 1], bytes[at]);
        !before.is_ascii_alphabetic()
            || !after.is_ascii_alphabetic()
            || (before.is_ascii_lowercase() && after.is_ascii_uppercase())
    };
    let breaks: Vec<_> = [name.start]
        .into_iter()
        .chain((name.start + 1..name.end).filter(|at| is_break(*at)))
        .chain([name.end])
        .collect();
    let mut words = breaks.windows(2).map(|pair| &bytes[pair[0]..pair[1]]);
    breaks.contains(&cue.end)
        && !words.any(|word| HARMLESS.split(' ').any(|harmless| word.eq_ignore_ascii_case(harmless.as_bytes())))
}

#[derive(Clone, Copy, PartialEq)]
enum Link {
    /// `NAME=value`, as in an environment or an address.
    Tight,
    /// `name = value` or `name: value`, as in settings, but also in code.
    Loose,
    /// `the password is value`.
    Words,
}

/// How a value is tied to the name that ends at `at`, and where the value begins.
fn link(bytes: &[u8], name: &Range<usize>) -> Option<(Link, usize)> {
    let spaces = |at| run(bytes, at, |byte| byte == b' ' || byte == b'\t');
    let at = spaces(run(bytes, name.end, |byte| b"\\\"']".contains(&byte)));
    let rest = &bytes[at..];
    match rest {
        [b'=', b'=', ..] | [b':', b':', ..] => None,
        [b'=', b'>', ..] | [b':', b'=', ..] => Some((Link::Loose, spaces(at + 2))),
        [b'=', next, ..] if at == name.end && *next != b' ' => Some((Link::Tight, at + 1)),
        [b'=' | b':', ..] => Some((Link::Loose, spaces(at + 1))),
        _ if bytes[name.start..].starts_with(b"--") && at > name.end => Some((Link::Words, at)),
        [0x80..=0xff, ..] => {
            let particle =
                ["는", "은", "是", "は", "："].iter().find(|particle| rest.starts_with(particle.as_bytes()))?;
            Some((Link::Words, spaces(at + particle.len())))
        }
        _ if bytes.get(name.end) == Some(&b' ') => {
            let starts = std::iter::successors(Some(at), |at| {
                Some(spaces(run(bytes, *at, |byte| is_token(byte) || byte == b'.')))
            });
            let verb =
                starts.take(5).find(|at| bytes[*at..].starts_with(b"is ") || bytes[*at..].starts_with(b"is: "))?;
            Some((Link::Words, spaces(verb + 3)))
        }
        _ => None,
    }
}

/// The value that a name such as `password` or `API_KEY` is given.
fn named(bytes: &[u8], cue: Range<usize>, kind: Cue) -> Option<Range<usize>> {
    let name = back(bytes, cue.start, is_token)..run(bytes, cue.end, is_token).min(cue.end + LONGEST_NAME);
    let (link, at) =
        link(bytes, &name).filter(|_| !bytes[..cue.start].ends_with(b"[") || bytes.get(cue.end) != Some(&b':'))?;
    let opening = at + usize::from(bytes.get(at) == Some(&b'\\'));
    let quote = bytes.get(opening).copied().filter(|byte| b"\"'`".contains(byte));
    let (start, is_query) =
        (quote.map_or(at, |_| opening + 1), name.start > 0 && b"?&".contains(&bytes[name.start - 1]));
    let stop = match quote {
        Some(quote) => {
            run(bytes, start, |byte| byte != quote && !byte.is_ascii_control() && (byte != b'\\' || opening == at))
        }
        None => run(bytes, start, |byte| {
            byte.is_ascii_graphic() && !b"\"'`\\,;".contains(&byte) && !(is_query && byte == b'&')
        }),
    };
    let closers: &[u8] = if quote.is_some() {
        b""
    } else if link == Link::Words {
        b".!?)"
    } else {
        b".)}:"
    };
    let end = back(bytes, stop, |byte| closers.contains(&byte)).max(start);
    let value = &bytes[start..end];
    if value.len() < 4 || is_reference(value) || !names_secret(bytes, name.clone(), cue.clone()) {
        return None;
    }
    let is_setting = link == Link::Tight && !bytes[name].iter().any(u8::is_ascii_lowercase);
    let (is_literal, is_odd) = (quote.is_some() || is_setting, value.iter().any(is_odd));
    let repeats_name = ["pass", "pwd", "secret", "token", "key"].iter().any(|word| has(value, word));
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"_.".contains(byte);
    let is_code = value.iter().any(|byte| b"([<>|{".contains(byte))
        || b"&*!".contains(&value[0])
        || has(value, "::")
        || (value.iter().all(is_plain)
            && (is_name(value)
                || (repeats_name
                    && value.iter().filter(|byte| byte.is_ascii_digit()).count() < 2
                    && value.len() < 20)));
    let is_hint = !is_odd && NOT_VALUES.iter().any(|word| has(value, word));
    let ends_line = bytes.get(stop).is_none_or(|byte| b"\r\n".contains(byte)) && stop == end;
    let is_secret = match kind {
        _ if is_hint || (is_code && !is_literal) || str::from_utf8(value).is_err() => false,
        Password if cue.len() == 3 => value.iter().all(u8::is_ascii_digit),
        Password if bytes[cue.start] == b'_' && !is_literal && value.iter().all(u8::is_ascii_digit) => false,
        Password if is_odd => true,
        Password if is_literal => {
            value.is_ascii() && !repeats_name && !matches!(value, b"true" | b"false" | b"null" | b"none")
        }
        Password => link != Link::Words && ends_line && value.len() >= 8 && value[0].is_ascii_lowercase(),
        _ if value.contains(&b' ') => false,
        _ if is_setting => {
            is_random(value)
                || (value.len() >= 12 && value.iter().any(u8::is_ascii_lowercase) && (is_odd || !value.contains(&b'_')))
        }
        _ => is_random(value) && (is_odd || is_literal),
    };
    is_secret.then_some(start..end)
}
