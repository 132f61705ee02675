//! Which documents have a term, and how strongly.
//!
//! Documents are numbered from 0 and grouped in blocks of 4,096. A row lists one term's documents in one
//! block, two bytes each: 12 bits of number and 4 of strength. Rows sort by shelf (eight blocks) and then by
//! term, so adding documents touches only the last shelf, and a query seeks once in each.

use std::ops::Range;

use foldhash::HashMap;
use rusqlite::{Connection, Result, params};

use super::Kind;

pub const BLOCK: u32 = 1 << 12;
const SHELF: u32 = 8;
const STRONGEST: f32 = 15.0;

/// A document, and the term's strength in it, up to 1.
pub type Posting = (u32, f32);
type Packed = [u8; 2];

fn pack((document, strength): Posting) -> Packed {
    (((document % BLOCK) << 4) as u16 | (strength * STRONGEST).round().clamp(1.0, STRONGEST) as u16).to_le_bytes()
}

fn unpack(packed: Packed, block: u32) -> Posting {
    let packed = u16::from_le_bytes(packed);
    (block * BLOCK + u32::from(packed >> 4), f32::from(packed & 15) * (1.0 / STRONGEST))
}

/// Postings in order, by block, as they are stored.
#[derive(Default)]
pub struct List(Vec<Vec<Packed>>);

impl List {
    fn part(&mut self, block: u32) -> &mut Vec<Packed> {
        self.0.resize_with(self.0.len().max(block as usize + 1), Vec::new);
        &mut self.0[block as usize]
    }

    /// The part may have documents already, from another term.
    pub fn merge(&mut self, block: u32, more: &[Packed]) {
        let part = self.part(block);
        part.extend_from_slice(more);
        if part.len() > more.len() {
            part.sort_by_key(|packed| u16::from_le_bytes(*packed));
            part.dedup_by_key(|packed| unpack(*packed, 0).0);
        }
    }

    pub fn len(&self) -> usize {
        self.0.iter().map(Vec::len).sum()
    }

    pub fn block(&self, block: u32) -> impl DoubleEndedIterator<Item = Posting> {
        self.0.get(block as usize).into_iter().flatten().map(move |packed| unpack(*packed, block))
    }

    pub fn has_block(&self, block: u32) -> bool {
        self.0.get(block as usize).is_some_and(|part| !part.is_empty())
    }

    pub fn within(&self, documents: Range<u32>) -> impl Iterator<Item = Posting> {
        let parts = self.0.iter().zip(0..documents.end.div_ceil(BLOCK)).skip((documents.start / BLOCK) as usize);
        let from_start = parts.flat_map(move |(part, block)| {
            let start = part.partition_point(|packed| unpack(*packed, block).0 < documents.start);
            part[start..].iter().map(move |packed| unpack(*packed, block))
        });
        from_start.take_while(move |(document, _)| *document < documents.end)
    }
}

impl FromIterator<Posting> for List {
    fn from_iter<I: IntoIterator<Item = Posting>>(postings: I) -> Self {
        let mut list = Self::default();
        postings.into_iter().for_each(|posting| list.part(posting.0 / BLOCK).push(pack(posting)));
        list
    }
}

/// Documents of one block that are not written yet.
#[derive(Default)]
pub struct Batch(HashMap<String, Vec<Packed>>);

impl Batch {
    /// Documents come in order.
    pub fn add(&mut self, term: &str, posting: Posting) {
        match self.0.get_mut(term) {
            Some(list) => list.push(pack(posting)),
            None => drop(self.0.insert(term.into(), vec![pack(posting)])),
        }
    }

    pub fn write(self, db: &Connection, kind: Kind, block: u32) -> Result<()> {
        let mut lists = Vec::from_iter(self.0);
        lists.sort_unstable();
        let append = "INSERT INTO postings VALUES (?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET list = CAST(list || excluded.list AS BLOB)";
        let mut append = db.prepare_cached(append)?;
        lists.iter().try_for_each(|(term, list)| {
            append.execute(params![kind, block / SHELF, term, block, list.as_flattened()]).map(drop)
        })
    }
}

/// The lists of one kind that has `count` documents.
#[derive(Clone, Copy)]
pub struct Postings<'a> {
    pub db: &'a Connection,
    pub kind: Kind,
    pub count: u32,
}

impl Postings<'_> {
    /// Visits each block's part of the list of each term from `first` to `last`.
    fn between(self, first: &str, last: &str, mut visit: impl FnMut(&str, u32, &[Packed])) -> Result<()> {
        let select = "SELECT term, block, list FROM postings WHERE kind = ? AND shelf = ? AND term BETWEEN ? AND ? AND block < ?";
        let (mut select, blocks) = (self.db.prepare_cached(select)?, self.count.div_ceil(BLOCK));
        for shelf in 0..blocks.div_ceil(SHELF) {
            let mut rows = select.query(params![self.kind, shelf, first, last, blocks])?;
            while let Some(row) = rows.next()? {
                visit(row.get_ref(0)?.as_str()?, row.get(1)?, row.get_ref(2)?.as_bytes()?.as_chunks().0);
            }
        }
        Ok(())
    }

    pub fn of(self, term: &str) -> Result<List> {
        let mut list = List::default();
        self.between(term, term, |_, block, part| list.merge(block, part)).map(|()| list)
    }

    /// Of every term that begins with `start` and whose rest is wanted.
    pub fn starting(self, start: &str, is_wanted: impl Fn(&str) -> bool) -> Result<List> {
        let mut list = List::default();
        let visit = |term: &str, block, part: &[Packed]| {
            if term.strip_prefix(start).is_some_and(&is_wanted) {
                list.merge(block, part);
            }
        };
        self.between(start, &format!("{start}{}", char::MAX), visit).map(|()| list)
    }
}

/// `documents` are sorted. A term that only they had is gone too.
pub fn remove(db: &Connection, kind: Kind, documents: &[u32]) -> Result<()> {
    for gone in documents.chunk_by(|a, b| a / BLOCK == b / BLOCK) {
        let (block, mut changed) = (gone[0] / BLOCK, Batch::default());
        let mut select =
            db.prepare_cached("SELECT term, list FROM postings WHERE kind = ? AND shelf = ? AND block = ?")?;
        let mut rows = select.query(params![kind, block / SHELF, block])?;
        while let Some(row) = rows.next()? {
            let list: &[Packed] = row.get_ref(1)?.as_bytes()?.as_chunks().0;
            let kept: Vec<_> =
                list.iter().copied().filter(|packed| gone.binary_search(&unpack(*packed, block).0).is_err()).collect();
            if kept.len() < list.len() {
                changed.0.insert(row.get(0)?, kept);
            }
        }
        let mut delete =
            db.prepare_cached("DELETE FROM postings WHERE kind = ? AND shelf = ? AND term = ? AND block = ?")?;
        changed.0.keys().try_for_each(|term| delete.execute(params![kind, block / SHELF, term, block]).map(drop))?;
        changed.0.retain(|_, kept| !kept.is_empty());
        changed.write(db, kind, block)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 32, rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn what_is_added_and_not_removed_is_read_back_in_order(
            added in prop::collection::btree_map(0..BLOCK * 20, any::<bool>(), 0..60),
            start in 0..BLOCK * 10,
        ) {
            let (db, kind) = (&Connection::open_in_memory().unwrap(), Kind::Messages);
            db.execute_batch(include_str!("index.sql")).unwrap();
            for document in added.keys() {
                let mut batch = Batch::default();
                batch.add("term", (*document, 0.0));
                batch.write(db, kind, document / BLOCK).unwrap();
            }
            let having = |wanted: bool| Vec::from_iter(added.iter().filter(|(_, stays)| **stays == wanted).map(|(document, _)| *document));
            remove(db, kind, &having(false)).unwrap();
            let (range, list) = (start..start * 2, Postings { db, kind, count: BLOCK * 20 }.of("term").unwrap());
            let read: Vec<_> = list.within(range.clone()).map(|(document, _)| document).collect();
            prop_assert_eq!(read, Vec::from_iter(having(true).into_iter().filter(|document| range.contains(document))));
        }
    }
}
