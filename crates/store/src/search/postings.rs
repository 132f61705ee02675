//! Which documents have a term, and how strongly.
//!
//! Documents are numbered from 0 and grouped in blocks of 4,096. A row lists one term's documents in one
//! block, two bytes each: 12 bits of number and 4 of strength. Rows sort by block, so adding documents
//! touches only the last, and a query reads whole lists with no work for each document.

use foldhash::HashMap;
use rusqlite::{Connection, Result, params};

use super::Kind;

pub const BLOCK: u32 = 1 << 12;
const STRONGEST: f32 = 15.0;

/// A document, and the term's strength in it, up to 1.
pub type Posting = (u32, f32);

/// Documents of one block that are not written yet.
#[derive(Default)]
pub struct Batch(HashMap<String, Vec<u8>>);

impl Batch {
    /// Documents come in order.
    pub fn add(&mut self, term: &str, document: u32, strength: f32) {
        let packed = ((document % BLOCK) << 4) as u16 | (strength * STRONGEST).round().clamp(1.0, STRONGEST) as u16;
        match self.0.get_mut(term) {
            Some(list) => list.extend(packed.to_le_bytes()),
            None => drop(self.0.insert(term.into(), packed.to_le_bytes().into())),
        }
    }

    pub fn write(self, db: &Connection, kind: Kind, block: u32) -> Result<()> {
        let mut lists = Vec::from_iter(self.0);
        lists.sort_unstable();
        let mut append = db.prepare(
            "INSERT INTO postings VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE SET list = CAST(list || excluded.list AS BLOB)",
        )?;
        lists.into_iter().try_for_each(|(term, list)| append.execute(params![kind, block, term, list]).map(drop))
    }
}

fn unpack(list: &[u8], block: u32) -> impl Iterator<Item = Posting> {
    let packed = list.as_chunks().0.iter().map(|bytes| u16::from_le_bytes(*bytes));
    packed.map(move |packed| (block * BLOCK + u32::from(packed >> 4), f32::from(packed & 15) / STRONGEST))
}

/// The lists of one kind that has `count` documents.
#[derive(Clone, Copy)]
pub struct Postings<'a> {
    pub db: &'a Connection,
    pub kind: Kind,
    pub count: u32,
}

impl Postings<'_> {
    /// Visits the list of each term from `first` to `last`, block by block.
    pub fn between(
        self,
        first: &str,
        last: &str,
        mut visit: impl FnMut(&str, &mut dyn Iterator<Item = Posting>),
    ) -> Result<()> {
        let select = "SELECT term, list FROM postings WHERE kind = ? AND block = ? AND term BETWEEN ? AND ?";
        let mut select = self.db.prepare_cached(select)?;
        for block in 0..self.count.div_ceil(BLOCK) {
            let mut rows = select.query(params![self.kind, block, first, last])?;
            while let Some(row) = rows.next()? {
                let list = unpack(row.get_ref(1)?.as_bytes()?, block);
                visit(row.get_ref(0)?.as_str()?, &mut list.filter(|(document, _)| *document < self.count));
            }
        }
        Ok(())
    }

    /// In order.
    pub fn of(self, term: &str) -> Result<Vec<Posting>> {
        let mut all = Vec::new();
        self.between(term, term, |_, list| all.extend(list))?;
        Ok(all)
    }

    /// Those of every term that begins with `start`, in order.
    pub fn starting(self, start: &str) -> Result<Vec<Posting>> {
        let mut all = Vec::new();
        self.between(start, &format!("{start}{}", char::MAX), |_, list| all.extend(list))?;
        all.sort_by_key(|(document, _)| *document);
        all.dedup_by_key(|(document, _)| *document);
        Ok(all)
    }
}

/// `documents` are sorted. A term that only they had is gone too.
pub fn remove(db: &Connection, kind: Kind, documents: &[u32]) -> Result<()> {
    for gone in documents.chunk_by(|a, b| a / BLOCK == b / BLOCK) {
        let (block, mut changed) = (gone[0] / BLOCK, Vec::new());
        let mut select = db.prepare_cached("SELECT term, list FROM postings WHERE kind = ? AND block = ?")?;
        let mut rows = select.query(params![kind, block])?;
        while let Some(row) = rows.next()? {
            let list = row.get_ref(1)?.as_bytes()?;
            let kept = list.chunks(2).zip(unpack(list, block)).filter(|(_, (at, _))| gone.binary_search(at).is_err());
            let kept: Vec<u8> = kept.flat_map(|(bytes, _)| bytes).copied().collect();
            if kept.len() < list.len() {
                changed.push((row.get::<_, String>(0)?, kept));
            }
        }
        for (term, list) in changed {
            let delete = "DELETE FROM postings WHERE kind = ? AND block = ? AND term = ?";
            db.prepare_cached(delete)?.execute(params![kind, block, term])?;
            if !list.is_empty() {
                db.prepare_cached("INSERT INTO postings VALUES (?, ?, ?, ?)")?
                    .execute(params![kind, block, term, list])?;
            }
        }
    }
    Ok(())
}
