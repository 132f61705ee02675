//! Finding many strings in one pass. An automaton would have to be built at each start and again for each new
//! secret; this filter on three bytes is ready at once, and is faster too.

use std::ops::Range;

const BITS: u32 = 15;

#[derive(Default)]
pub struct Needles {
    /// Each has three bytes or more.
    pub all: Vec<String>,
    /// For each hash of three bytes, the number of the last needle that begins with them, or 0.
    last: Vec<u16>,
    /// For each needle, the same for the one before it.
    earlier: Vec<u16>,
}

/// The same in either case.
fn hash([first, second, third]: [u8; 3]) -> usize {
    ((u32::from_le_bytes([first, second, third, 0]) | 0x20_20_20).wrapping_mul(0x9e37_79b1) >> (32 - BITS)) as usize
}

impl Needles {
    fn alike(&self, hash: usize) -> impl Iterator<Item = usize> {
        let index = |number: u16| usize::from(number).checked_sub(1);
        std::iter::successors(index(self.last[hash]), move |at| index(self.earlier[*at]))
    }

    /// Unless `most` needles begin alike already, which would slow the search.
    pub fn add(&mut self, needle: String, most: usize) {
        let ([first, second, third, ..], Ok(number)) = (needle.as_bytes(), u16::try_from(self.all.len() + 1)) else {
            return;
        };
        let hash = hash([*first, *second, *third]);
        self.last.resize(1 << BITS, 0);
        if self.alike(hash).count() < most && self.alike(hash).all(|index| self.all[index] != needle) {
            self.earlier.push(std::mem::replace(&mut self.last[hash], number));
            self.all.push(needle);
        }
    }

    /// Calls `found` with the index and the place of each needle that `is_same` as a part of `bytes`, overlaps included.
    pub fn find(&self, bytes: &[u8], is_same: fn(&[u8], &[u8]) -> bool, found: &mut dyn FnMut(usize, Range<usize>)) {
        let Ok(last) = <&[u16; 1 << BITS]>::try_from(&*self.last) else { return };
        let mut rest = bytes;
        while let Some(skipped) = next_start(last, rest) {
            rest = &rest[skipped..];
            for index in self.alike(hash([rest[0], rest[1], rest[2]])) {
                let (needle, at) = (self.all[index].as_bytes(), bytes.len() - rest.len());
                if rest.get(..needle.len()).is_some_and(|part| is_same(part, needle)) {
                    found(index, at..at + needle.len());
                }
            }
            rest = &rest[1..];
        }
    }
}

/// Nearly all the time is spent here. By itself, the loop stays in registers.
#[inline(never)]
fn next_start(last: &[u16; 1 << BITS], bytes: &[u8]) -> Option<usize> {
    bytes.array_windows().position(|three| last[hash(*three)] != 0)
}
