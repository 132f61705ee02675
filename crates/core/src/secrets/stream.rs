//! Masking text that comes in pieces, which may end in the middle of a secret.

use std::io::{self, BufRead, Cursor, Read};

use super::{Secrets, shapes};
use crate::lock;

/// The most bytes that a secret can have and still be found across pieces.
pub const LONGEST: usize = 16 << 10;
/// So much is masked at once, since the two ends of a batch are searched twice.
const BATCH: usize = 256 << 10;

/// For the output of a command, or a file.
#[derive(Default)]
pub struct Sieve {
    secrets: Secrets,
    held: Vec<u8>,
    /// How much of `held` is out already, and is kept as context.
    released: usize,
}

impl Sieve {
    /// Takes more, and gives what can no longer turn out to be part of a secret.
    pub fn push(&mut self, bytes: &[u8]) -> Vec<u8> {
        self.held.extend_from_slice(bytes);
        if self.held.len() < BATCH { Vec::new() } else { self.release(self.held.len() - LONGEST) }
    }

    /// Gives the rest. Unless this is the `last` of it, a word that may grow into a secret waits.
    pub fn flush(&mut self, last: bool) -> Vec<u8> {
        let after = |is_end: fn(&u8) -> bool| self.held.iter().rposition(is_end).map_or(0, |at| at + 1);
        let end = match last {
            true => self.held.len(),
            false if shapes::has_cue(&self.held[after(|byte| *byte == b'\n')..]) => after(u8::is_ascii_whitespace),
            false => self.held.len(),
        };
        self.release(if last { end } else { end.min(self.secrets.unfinished(&self.held)) })
    }

    fn release(&mut self, end: usize) -> Vec<u8> {
        let mut known = lock(&self.secrets.0);
        let ranges = known.find(&self.held, end);
        let end = ranges.iter().find(|range| range.start < end && end < range.end).map_or(end, |range| range.start);
        let end = end.max(self.released);
        let masked = known.replace(&self.held, &ranges, self.released..end);
        self.held.drain(..end.saturating_sub(LONGEST));
        self.released = end.min(LONGEST);
        masked
    }
}

/// For the words of a model, which are shown as they come.
pub struct Veil {
    secrets: Secrets,
    held: String,
}

impl Veil {
    pub fn push(&mut self, text: &str) -> String {
        self.held.push_str(text);
        let end = self.secrets.unfinished(self.held.as_bytes());
        let is_whole = |range: &std::ops::Range<usize>| range.start < end && end < range.end;
        let ranges = lock(&self.secrets.0).locate(self.held.as_bytes(), Vec::new());
        let rest = self.held.split_off(ranges.into_iter().find(is_whole).map_or(end, |range| range.start));
        self.secrets.mask_known(&std::mem::replace(&mut self.held, rest))
    }

    pub fn flush(&mut self) -> String {
        self.secrets.mask_known(&std::mem::take(&mut self.held))
    }
}

struct Masked<R> {
    source: R,
    sieve: Sieve,
    ready: Cursor<Vec<u8>>,
}

impl<R: BufRead> Read for Masked<R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        while self.ready.fill_buf()?.is_empty() {
            let bytes = self.source.fill_buf()?;
            let length = bytes.len();
            self.ready = Cursor::new(if length == 0 { self.sieve.flush(true) } else { self.sieve.push(bytes) });
            self.source.consume(length);
            if length == 0 {
                break;
            }
        }
        self.ready.read(into)
    }
}

impl Secrets {
    pub fn sieve(&self) -> Sieve {
        Sieve { secrets: self.clone(), ..Sieve::default() }
    }

    pub fn veil(&self) -> Veil {
        Veil { secrets: self.clone(), held: String::new() }
    }

    pub fn reader<R: BufRead>(&self, source: R) -> impl BufRead + use<R> {
        io::BufReader::new(Masked { source, sieve: self.sieve(), ready: Cursor::default() })
    }

    /// Where the end of `bytes` begins that is the start of a known value.
    fn unfinished(&self, bytes: &[u8]) -> usize {
        let start = |value: &String| {
            let earliest = (bytes.len() + 1).saturating_sub(value.len());
            let starts = memchr::memchr_iter(*value.as_bytes().first()?, &bytes[earliest..]);
            starts.map(|at| earliest + at).find(|at| value.as_bytes().starts_with(&bytes[*at..]))
        };
        lock(&self.0).sought.all.iter().filter_map(start).min().unwrap_or(bytes.len())
    }
}
