//! Values that something calls a secret: `API_KEY=…`, `<password>…`, `the password is …`. The name is
//! judged, then what ties a value to it, and then the value. Code that only speaks of secrets must pass.

use std::ops::Range;

use super::shapes::{back, has, is_name, is_odd, is_random, is_reference, is_token, run};

/// The words that such names end in. A password can be anything, while the others look random.
pub const PASSWORDS: &str =
    "password passwd passphrase passcode pass pwd psk pin 비밀번호 비번 패스워드 암호 密码 パスワード";
pub const OTHERS: &str = "secret token key apikey credential auth sessionid 토큰 키 密钥";

/// With one of these words, a name is not that of a secret.
const HARMLESS: &str = "file path dir url uri name id type len length size count limit env header field label hash \
                        encoding expiry algorithm version public pub page next continuation sync cursor cache sort \
                        partition primary foreign idempotency";
/// What may follow the telling word.
const ENDINGS: &str = "base data value b prod production staging dev test live old new";
const BEFORE_KEY: &str =
    "api access private secret master account signing encryption license preshared client tls ssh app";
const BEFORE_PASS: &str = "db user admin root smtp mail ftp mysql redis wifi wpa require";
const NOT_VALUES: &str = "undefined required optional disabled example your xxxx redacted";
const LONGEST_NAME: usize = 64;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Password,
    Pin,
    Key,
    /// The name only hints at a secret, so the value must leave no doubt.
    Doubtful,
}

#[derive(Clone, Copy, PartialEq)]
enum Link {
    /// `NAME=value`, as in an environment.
    Setting,
    /// `name = value` or `name: value`, as in settings, but also in code.
    Loose,
    /// `<name>value<`.
    Markup,
    /// `the password is value`.
    Verb,
    /// `password value`, `("password", "value")`: it takes a look at the value to tell.
    Weak,
}

struct Value<'a> {
    text: &'a [u8],
    link: Link,
    is_quoted: bool,
    ends_line: bool,
}

/// For lists this short, `str::split` spends its time starting up.
fn listed(list: &str) -> impl Iterator<Item = &[u8]> {
    list.as_bytes().split(|byte| *byte == b' ')
}

fn is_one_of(word: &[u8], list: &str) -> bool {
    listed(list).any(|listed| word.len() == listed.len() && word.eq_ignore_ascii_case(listed))
}

fn has_one_of(text: &[u8], list: &str) -> bool {
    list.split(' ').any(|word| has(text, word))
}

/// The words of `DB_PASSWORD` or `apiKey2`, without their digits.
fn words(name: &[u8]) -> impl Iterator<Item = &[u8]> {
    let parts = name.split(|byte| !byte.is_ascii_alphabetic());
    parts.flat_map(|part| part.chunk_by(|a, b| !a.is_ascii_lowercase() || b.is_ascii_lowercase()))
}

/// What the name around the telling word `cue` says.
fn kind(bytes: &[u8], name: Range<usize>, cue: Range<usize>) -> Option<Kind> {
    let (word, before, after) = (&bytes[cue.clone()], &bytes[name.start..cue.start], &bytes[cue.end..name.end]);
    let is_capitals = !bytes[name.clone()].iter().any(u8::is_ascii_lowercase);
    let follows = |list: &str| {
        let end = back(bytes, cue.start, |byte| b"_-. ".contains(&byte));
        bytes[..end].last().is_some_and(u8::is_ascii_alphabetic)
            && listed(list).any(|lead| bytes[end.saturating_sub(lead.len())..end].eq_ignore_ascii_case(lead))
    };
    let is_plural = matches!(after, b"s" | b"S");
    let goes_on =
        after.first().is_some_and(|next| next.is_ascii_lowercase() || (next.is_ascii_uppercase() && is_capitals));
    let kind = match &*word.to_ascii_lowercase() {
        _ if goes_on && !is_plural => return None,
        b"key" => (follows(BEFORE_KEY) || (is_capitals && !before.is_empty())).then_some(Kind::Key)?,
        b"pin" => (name == cue).then_some(Kind::Pin)?,
        b"auth" => words(before).next().is_none().then_some(Kind::Doubtful)?,
        b"pass" | b"pwd" if before.is_empty() => Kind::Doubtful,
        b"pass" | b"pwd" => {
            (follows(BEFORE_PASS) || (is_capitals && before.ends_with(b"_"))).then_some(Kind::Password)?
        }
        word if word == "키".as_bytes() => follows("api").then_some(Kind::Key)?,
        _ if is_one_of(word, PASSWORDS) => Kind::Password,
        _ => Kind::Key,
    };
    match words(after).all(|word| is_one_of(word, ENDINGS)) {
        _ if words(before).chain(words(after)).any(|word| is_one_of(word, HARMLESS)) => None,
        true => Some(kind),
        false => (is_capitals || is_plural).then_some(Kind::Doubtful),
    }
}

/// Whether a variable or a header of this name holds a secret.
pub fn is_secret_name(name: &str) -> bool {
    let name = name.to_ascii_uppercase();
    let mut cues = PASSWORDS
        .split(' ')
        .chain(OTHERS.split(' '))
        .filter_map(|word| name.rfind(&word.to_ascii_uppercase()).map(|at| at..at + word.len()));
    name == "AUTHORIZATION"
        || cues.any(|cue| kind(name.as_bytes(), 0..name.len(), cue).is_some_and(|kind| kind != Kind::Pin))
}

/// Past the bytes of `skipped`, and a terminal's colour codes.
fn skip(bytes: &[u8], mut at: usize, skipped: &[u8]) -> usize {
    loop {
        at = run(bytes, at, |byte| skipped.contains(&byte));
        if !bytes[at..].starts_with(b"\x1b[") {
            return at;
        }
        at = bytes.len().min(run(bytes, at + 2, |byte| byte.is_ascii_digit() || byte == b';') + 1);
    }
}

/// How a value is tied to the name that ends at `end`, and where the value begins.
fn link(bytes: &[u8], name: &Range<usize>) -> Option<(Link, usize)> {
    let spaces = |at| skip(bytes, at, b" \t");
    let past = |at: usize, words: &[&str]| {
        words.iter().find(|word| bytes[at..].starts_with(word.as_bytes())).map(|word| at + word.len())
    };
    let closed = skip(bytes, name.end, b"\\\"']*");
    let (at, is_quoted_name) =
        (spaces(closed), bytes[..name.start].ends_with(b"('") || bytes[..name.start].ends_with(b"(\""));
    // The name and the value are two fields, as in Kubernetes and in much XML.
    let next = skip(bytes, at, b" \t\r\n,\"");
    if let Some(field) =
        past(next, &["value"]).map(|end| skip(bytes, end, b"\"")).and_then(|end| past(end, &["=", ":"]))
    {
        return Some((Link::Loose, spaces(field)));
    }
    Some(match &bytes[at..] {
        [b'=', b'=', ..] | [b':', b':', ..] => return None,
        [b'=', b'>', ..] | [b':', b'=', ..] => (Link::Loose, spaces(at + 2)),
        [b'=', next, ..]
            if at == closed && *next != b' ' && !bytes[name.clone()].iter().any(u8::is_ascii_lowercase) =>
        {
            (Link::Setting, at + 1)
        }
        [b'=' | b':', ..] => {
            let start = spaces(past(at + 1, &["** "]).unwrap_or(at + 1));
            let word = spaces(run(bytes, start, |byte| byte.is_ascii_graphic()));
            let below = skip(bytes, start, b"|>-\r");
            match past(word, &["= "]) {
                // After a type, after a YAML anchor, and on YAML's next line.
                Some(typed) => (Link::Loose, past(typed, &["\"", "'"])? - 1),
                None if bytes[start..].starts_with(b"&") && word > start + 1 && bytes[word - 1] == b' ' => {
                    (Link::Weak, word)
                }
                None if bytes[below..].starts_with(b"\n ") => (Link::Weak, spaces(below + 1)),
                None => (Link::Loose, past(start, &["[\"", "['", "\"\"\""]).map_or(start, |end| end - 1)),
            }
        }
        [b'>', ..] => (Link::Markup, past(at + 1, &["<![CDATA["]).unwrap_or(at + 1)),
        [b'<', ..] => (Link::Markup, past(skip(bytes, past(at, &["</key>"])?, b" \t\r\n"), &["<string>"])?),
        [b',', ..] if is_quoted_name => (Link::Weak, spaces(at + 1)),
        [b'(', b'"' | b'\'', ..] => (Link::Weak, at + 1),
        [0x80..=0xff, ..] => (Link::Verb, spaces(past(at, &["는", "은", "를", "을", "是", "は", "："])?)),
        _ if at > name.end && closed == name.end => {
            let starts = std::iter::successors(Some(at), |at| {
                Some(spaces(run(bytes, *at, |byte| is_token(byte) || byte == b'.')))
            });
            let is_plain = |at: &usize| !bytes[*at..run(bytes, *at, is_token)].iter().any(u8::is_ascii_digit);
            let verb = starts.take(5).take_while(is_plain).find_map(|at| past(at, &["is ", "is: ", "to "]));
            verb.map_or((Link::Weak, at), |verb| (Link::Verb, spaces(verb)))
        }
        _ => return None,
    })
}

/// Where the value at `at` lies, and whether it is in quotes.
fn extent(bytes: &[u8], at: usize, link: Link, is_query: bool) -> Option<(Range<usize>, bool)> {
    let opening = at + usize::from(bytes.get(at) == Some(&b'\\'));
    let Some(quote) = bytes.get(opening).copied().filter(|byte| b"\"'`".contains(byte)) else {
        let (ends, closers): (&[u8], &[u8]) = match link {
            Link::Setting => (b"\"'`\\", b",;"),
            Link::Markup => (b"<]", b""),
            Link::Loose => (b"\"'`\\,;", b".)}:"),
            Link::Verb | Link::Weak => (b"\"'`\\,;", b".!?)"),
        };
        let takes_any_script = matches!(link, Link::Setting | Link::Markup) || bytes[at - 1] == b'=';
        let fits =
            |byte: u8| (byte.is_ascii_graphic() || (takes_any_script && !byte.is_ascii())) && !ends.contains(&byte);
        let end = run(bytes, at, |byte| fits(byte) && !(is_query && byte == b'&'));
        return Some((at..back(bytes, end, |byte| closers.contains(&byte)).max(at), false));
    };
    let mut end = opening + 1;
    loop {
        end = run(bytes, end, |byte| byte != quote && byte != b'\\' && !byte.is_ascii_control());
        match bytes.get(end)? {
            b'\\' if opening == at && end - at < super::LONGEST / 2 => end += 2,
            // Otherwise the quote closed a text such as "Password: ", and code follows.
            byte => {
                return (!byte.is_ascii_control() && !b"),;.+ ".contains(&bytes[opening + 1]))
                    .then_some((opening + 1..end, true));
            }
        }
    }
}

impl Value<'_> {
    fn is_code(&self) -> bool {
        let Self { text, .. } = self;
        let numbers = text
            .chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit())
            .filter(|run| run[0].is_ascii_digit())
            .count();
        let is_like_name = self.repeats_name() && numbers <= 1 && !text.iter().rev().take(2).all(u8::is_ascii_digit);
        let is_identifier = text.iter().all(|byte| byte.is_ascii_alphanumeric() || b"_.".contains(byte))
            && (is_name(text) || is_like_name);
        is_identifier
            || text.iter().any(|byte| b"([<>|{".contains(byte))
            || b"&*!".contains(&text[0])
            || has(text, "::")
    }

    fn repeats_name(&self) -> bool {
        has_one_of(self.text, "pass pwd secret token key credential")
    }

    fn is_secret(&self, kind: Kind) -> bool {
        let Self { text, link, is_quoted, ends_line } = *self;
        let is_literal = is_quoted || matches!(link, Link::Setting | Link::Markup);
        let (is_odd, is_number) = (text.iter().any(is_odd), text.iter().all(u8::is_ascii_digit));
        let is_hint = (!is_odd && has_one_of(text, NOT_VALUES))
            || is_one_of(text, "true false null none")
            || has(text, "required|");
        if is_reference(text) || is_hint || (!is_literal && self.is_code()) {
            return false;
        }
        let is_mixed = is_odd && text.iter().any(u8::is_ascii_alphabetic) && !text.contains(&b' ');
        match (kind, link) {
            (Kind::Pin, _) => is_number && link != Link::Weak,
            (Kind::Doubtful, _) => {
                link != Link::Verb && is_mixed && text.len() >= 10 && is_random(text) && !self.repeats_name()
            }
            (Kind::Password, Link::Verb) => is_number || (is_mixed && !is_name(text)),
            (Kind::Password, Link::Weak) => is_mixed && text.len() >= 6 && !is_name(text),
            (Kind::Key, Link::Verb | Link::Weak) => is_mixed && text.len() >= 10 && is_random(text),
            (Kind::Password, _) if is_odd => true,
            // Such as a form's label.
            (Kind::Password, _) if is_literal => {
                text.is_ascii()
                    && (!self.repeats_name() || (text.len() >= 14 && !text.iter().any(|byte| b" _-".contains(byte))))
            }
            (Kind::Password, _) => ends_line && text.len() >= 8,
            (Kind::Key, _) if is_mixed => text.len() >= 8,
            (Kind::Key, Link::Setting) => {
                text.len() >= 12 && text.iter().any(u8::is_ascii_lowercase) && !text.contains(&b'_')
            }
            (Kind::Key, _) => {
                text.len() >= 16
                    && (is_quoted || ends_line)
                    && !text.contains(&b' ')
                    && !is_name(text)
                    && !self.repeats_name()
            }
        }
    }
}

/// The value that is given to the name around `cue`, if both say that it is a secret.
pub fn find(bytes: &[u8], cue: Range<usize>) -> Option<Range<usize>> {
    let after = bytes[cue.end..].iter().take(LONGEST_NAME).take_while(|byte| is_token(**byte)).count();
    let name = back(bytes, cue.start, is_token)..cue.end + after;
    let is_placeholder = bytes[cue.start.saturating_sub(1)..].starts_with(super::OPEN.as_bytes());
    let kind = (name.len() < LONGEST_NAME && !is_placeholder).then(|| kind(bytes, name.clone(), cue))??;
    let (link, at) = link(bytes, &name)?;
    let (place, is_quoted) =
        extent(bytes, at, link, bytes[..name.start].ends_with(b"?") || bytes[..name.start].ends_with(b"&"))?;
    let (text, ends_line) = (&bytes[place.clone()], bytes.get(place.end).is_none_or(|byte| b"\r\n".contains(byte)));
    let is_closed =
        link != Link::Markup || bytes[place.end..].starts_with(b"</") || bytes[place.end..].starts_with(b"]]");
    (text.len() >= 4
        && is_closed
        && str::from_utf8(text).is_ok()
        && Value { text, link, is_quoted, ends_line }.is_secret(kind))
    .then_some(place)
}
