//! One page of a text of any length, read in bounded memory.

use std::io::{self, BufRead, Read};

use prentice_core::text::{decode, head, tokens};
use prentice_core::tool::Output;

/// Lines count from 1. `offset` is in bytes, and serves to go on inside a line longer than a page.
pub struct Wanted {
    pub start: Option<usize>,
    pub offset: Option<u64>,
    pub count: Option<usize>,
}

/// Whole lines within `limit` tokens, with a footer that says how to go on.
pub fn page(mut reader: impl BufRead, wanted: &Wanted, limit: usize) -> io::Result<Output> {
    let start = wanted.start.unwrap_or(1).max(1);
    let mut passed = 0;
    while passed < start - 1 && reader.skip_until(b'\n')? > 0 {
        passed += 1;
    }
    let offset = io::copy(&mut reader.by_ref().take(wanted.offset.unwrap_or(0)), &mut io::sink())?;
    let (mut text, mut room, mut shown) = (String::new(), limit, 0);
    // The line that did not fit, and how much of it was shown.
    let mut unfinished = None;
    while shown < wanted.count.filter(|count| *count > 0).unwrap_or(usize::MAX) {
        let mut bytes = Vec::new();
        // No token is longer than this, so a line that is cut here does not fit anyway.
        if reader.by_ref().take(limit as u64 * 8).read_until(b'\n', &mut bytes)? == 0 {
            break;
        }
        let line = decode(&bytes);
        let Some(left) = room.checked_sub(tokens(&line)) else {
            let mut used = 0;
            if shown == 0 {
                used = fitting(&bytes, limit);
                text = decode(&bytes[..used]);
            }
            if !bytes.ends_with(b"\n") {
                reader.skip_until(b'\n')?;
            }
            unfinished = Some(used as u64);
            break;
        };
        text.push_str(&line);
        (room, shown) = (left, shown + 1);
    }
    let next = passed + shown + 1;
    let total = next - 1 + usize::from(unfinished.is_some()) + count_lines(reader)?;
    let footer = match unfinished {
        Some(used @ 1..) => format!("part of line {next} of {total}; go on with start={next} offset={}", offset + used),
        _ if total == 0 => "empty".into(),
        _ if start > total => format!("there are only {total} lines"),
        _ if next <= total => format!("lines {start}-{} of {total}; go on with start={next}", next - 1),
        _ if start > 1 => format!("lines {start}-{total} of {total}"),
        _ => prentice_core::text::count(total, "line"),
    };
    Ok(Output { footer: vec![footer], ..Output::text(text) })
}

/// How many of `bytes` fit in `limit` tokens once decoded.
fn fitting(bytes: &[u8], limit: usize) -> usize {
    let (mut used, mut room) = (0, limit);
    for chunk in bytes.utf8_chunks() {
        let Some(left) = room.checked_sub(tokens(chunk.valid()) + tokens(&decode(chunk.invalid()))) else {
            return used + head(chunk.valid(), room).len();
        };
        (used, room) = (used + chunk.valid().len() + chunk.invalid().len(), left);
    }
    used
}

fn count_lines(mut reader: impl BufRead) -> io::Result<usize> {
    let (mut lines, mut open) = (0, false);
    while let bytes @ [.., last] = reader.fill_buf()? {
        let length = bytes.len();
        (lines, open) = (lines + memchr::memchr_iter(b'\n', bytes).count(), *last != b'\n');
        reader.consume(length);
    }
    Ok(lines + usize::from(open))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn following_the_footers_gives_back_the_whole_text(text in "([a 한😀]{0,60}\n?){0,12}", limit in 4..60usize) {
            let (mut wanted, mut whole) = (Wanted { start: None, offset: None, count: None }, String::new());
            loop {
                let output = page(text.as_bytes(), &wanted, limit).unwrap();
                prop_assert!(tokens(&output.body.text) <= limit);
                whole += &output.body.text;
                let number = |key: &str| output.footer[0].split(' ').find_map(|word| word.strip_prefix(key)?.parse::<usize>().ok());
                wanted = Wanted { start: number("start="), offset: number("offset=").map(|offset| offset as u64), count: None };
                if wanted.start.is_none() {
                    break;
                }
            }
            prop_assert_eq!(whole, text);
        }
    }
}
