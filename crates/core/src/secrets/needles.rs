//! Finding many strings in one pass. An automaton would have to be built at each start and again for each new
//! secret; this filter on three bytes is ready at once, and is faster too.

use std::collections::BTreeMap;
use std::ops::Range;

const BITS: u32 = 14;

#[derive(Default)]
pub struct Needles {
    /// Each has three bytes or more.
    pub all: Vec<String>,
    /// For each hash of three bytes, whether a needle begins with them.
    filter: Vec<bool>,
    by_hash: BTreeMap<usize, Vec<usize>>,
}

/// Of the low three bytes, in either case.
fn hash(bytes: u32) -> usize {
    (((bytes | 0x20_20_20) << 8).wrapping_mul(0x9e37_79b1) >> (32 - BITS)) as usize
}

impl Needles {
    pub fn add(&mut self, needle: String) {
        let [first, second, third, ..] = *needle.as_bytes() else { return };
        let hash = hash(u32::from_be_bytes([0, first, second, third]));
        let alike = self.by_hash.entry(hash).or_default();
        if alike.iter().all(|index| self.all[*index] != needle) {
            alike.push(self.all.len());
            self.all.push(needle);
            self.filter.resize(1 << BITS, false);
            self.filter[hash] = true;
        }
    }

    /// Calls `found` with the index and the place of each needle that `is_same` as a part of `bytes`, overlaps included.
    pub fn find(&self, bytes: &[u8], is_same: fn(&[u8], &[u8]) -> bool, found: &mut dyn FnMut(usize, Range<usize>)) {
        let Ok(filter) = <&[bool; 1 << BITS]>::try_from(&*self.filter) else { return };
        let mut last = 0;
        for (at, byte) in bytes.iter().enumerate() {
            last = last << 8 | u32::from(*byte);
            if filter[hash(last)] && at >= 2 {
                for index in &self.by_hash[&hash(last)] {
                    let (needle, place) = (self.all[*index].as_bytes(), at - 2..at - 2 + self.all[*index].len());
                    if bytes.get(place.clone()).is_some_and(|part| is_same(part, needle)) {
                        found(*index, place);
                    }
                }
            }
        }
    }
}
