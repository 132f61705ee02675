//! Collecting output of any length in bounded memory, with its secrets masked before any of it is kept.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::path::PathBuf;

use encoding_rs::{Encoding, UTF_8};
use prentice_core::secrets::{Secrets, Sieve};
use prentice_core::tool::{Captured, Spill};
use tempfile::NamedTempFile;

/// What memory holds of each end.
const END: usize = 32 << 10;
/// What the file holds of the start. It also gets the last `TAIL` bytes.
const MOST_KEPT: u64 = 64 << 20;
const TAIL: usize = 256 << 10;

const GLIMPSE: usize = 2000;

pub struct Capture {
    sieve: Sieve,
    folder: PathBuf,
    encoding: &'static Encoding,
    head: Vec<u8>,
    tail: VecDeque<u8>,
    file: Option<NamedTempFile>,
    total: u64,
    kept: u64,
    newlines: usize,
    /// The disk refused more.
    broken: bool,
}

impl Capture {
    /// Long output goes to a file in `folder`.
    pub fn new(folder: PathBuf, secrets: &Secrets) -> Self {
        Self::encoded(folder, secrets.sieve(), UTF_8)
    }

    pub(crate) fn encoded(folder: PathBuf, sieve: Sieve, encoding: &'static Encoding) -> Self {
        let (head, tail, file) = Default::default();
        Self { sieve, folder, encoding, head, tail, file, total: 0, kept: 0, newlines: 0, broken: false }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        let masked = self.sieve.push(bytes);
        self.collect(&masked);
    }

    fn collect(&mut self, bytes: &[u8]) {
        let (head, rest) = bytes.split_at(bytes.len().min(2 * END - self.head.len()));
        self.head.extend(head);
        self.total += bytes.len() as u64;
        if rest.is_empty() {
            return;
        }
        if self.file.is_none() && !self.broken {
            self.file = std::fs::create_dir_all(&self.folder)
                .and_then(|()| NamedTempFile::with_prefix_in("", &self.folder))
                .ok();
            self.tail.extend(&self.head);
            self.keep(&self.head.clone());
        }
        if self.kept < MOST_KEPT {
            self.keep(rest);
        }
        self.tail.extend(rest);
        self.tail.drain(..self.tail.len().saturating_sub(TAIL));
    }

    fn keep(&mut self, bytes: &[u8]) {
        self.broken = self.broken || self.file.as_mut().is_none_or(|file| file.write_all(bytes).is_err());
        if !self.broken {
            self.kept += bytes.len() as u64;
            self.newlines += memchr::memchr_iter(b'\n', bytes).count();
        }
    }

    /// The last of what has come, which stays to be taken.
    pub fn glimpse(&mut self) -> String {
        let masked = self.sieve.flush(false);
        self.collect(&masked);
        let end = if self.tail.is_empty() { &self.head[..] } else { self.tail.make_contiguous() };
        let end = end[end.len().saturating_sub(GLIMPSE)..].to_vec();
        let start = memchr::memchr(b'\n', &end).filter(|_| end.len() == GLIMPSE).map_or(0, |at| at + 1);
        self.decode(&end[start..])
    }

    /// All that came since the last call. Unless this is the `last`, half a character waits for its rest.
    pub fn take(&mut self, last: bool) -> Captured {
        let mut sieve = std::mem::take(&mut self.sieve);
        self.collect(&sieve.flush(last));
        let mut taken = std::mem::replace(self, Self::encoded(self.folder.clone(), sieve, self.encoding));
        if taken.tail.is_empty() {
            let unfinished = taken.head.utf8_chunks().last().filter(|_| !last).map_or(0, |chunk| chunk.invalid().len());
            self.collect(&taken.head.split_off(taken.head.len() - unfinished));
            return self.decode(&taken.head).into();
        }
        let tail = Vec::from(std::mem::take(&mut taken.tail));
        let missing = taken.total - taken.kept;
        if missing > TAIL as u64 {
            let gap = missing - TAIL as u64;
            taken.keep(
                format!("\n[{gap} bytes are missing here: an output is kept up to {} MB]\n", MOST_KEPT >> 20)
                    .as_bytes(),
            );
        }
        taken.keep(&tail[tail.len().saturating_sub(missing as usize)..]);
        let lines = taken.newlines + usize::from(tail.last() != Some(&b'\n'));
        let path = taken.file.filter(|_| !taken.broken).and_then(|file| file.keep().ok()).map(|(_, path)| path);
        let middle =
            if path.is_some() { "…" } else { "[the middle could not be saved: the disk is full or read-only]" };
        let text = format!("{}\n{middle}\n{}", self.decode(&taken.head[..END]), self.decode(&tail[tail.len() - END..]));
        Captured { text, spill: path.map(|path| Spill { path, lines }) }
    }

    fn decode(&self, bytes: &[u8]) -> String {
        if self.encoding == UTF_8 {
            prentice_core::text::decode(bytes)
        } else {
            self.encoding.decode(bytes).0.into_owned()
        }
    }
}

impl Write for Capture {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.push(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn half_a_character_waits_for_its_rest() {
        let mut capture = Capture::new(PathBuf::new(), &Secrets::default());
        capture.push(&"a한".as_bytes()[..2]);
        assert_eq!(capture.take(false).text, "a");
        capture.push(&"a한".as_bytes()[2..]);
        capture.push(b"\xff");
        assert_eq!(capture.take(true).text, "한\\xff");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), cases: 24, ..Default::default() })]

        #[test]
        fn nothing_is_lost_however_it_arrives(lines in 0..60_000usize, size in 100..100_000usize) {
            let folder = tempfile::tempdir().unwrap();
            let text: String = (0..lines).map(|n| format!("한{n}\n")).collect();
            let mut capture = Capture::new(folder.path().into(), &Secrets::default());
            text.as_bytes().chunks(size).for_each(|chunk| capture.push(chunk));
            let captured = capture.take(true);
            match captured.spill {
                Some(spill) => prop_assert!(std::fs::read_to_string(spill.path).unwrap() == text && spill.lines == lines),
                None => prop_assert!(captured.text == text),
            }
        }
    }
}
