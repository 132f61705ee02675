//! Search by meaning: a vector for each document, compared with the query's.

use std::time::Duration;

use prentice_core::embedder::{Embedder, Purpose};
use prentice_core::text::head;
use rusqlite::{OptionalExtension, params};

use super::postings::{Posting, Postings};
use super::{Kind, Query, Search};
use crate::StoreError;

const BATCH: u32 = 64;
const PATIENCE: Duration = Duration::from_secs(5);
const MOST_TOKENS: usize = 500;
/// Below this likeness, texts have nothing to do with each other.
const LEAST_LIKENESS: f32 = 0.1;
/// With this many documents, one must also stand out from the rest.
const CROWD: usize = 50;
/// Some models give any two texts a cosine of 0.75, and others 0.05. These show which kind a model is.
const UNRELATED: [&str; 4] = [
    "How do I restart the web server?",
    "My sister's birthday is in March.",
    "The quarterly invoices are kept in a spreadsheet.",
    "Which trail is best for a day's hike?",
];

/// A query's vector.
pub struct Meaning {
    vector: Vec<i8>,
    baseline: f32,
}

pub fn key(kind: Kind, document: u32) -> i64 {
    (kind as i64) << 32 | i64::from(document)
}

fn quantise(vector: &[f32]) -> Vec<i8> {
    let largest = vector.iter().fold(f32::MIN_POSITIVE, |most, value| most.max(value.abs()));
    vector.iter().map(|value| (value / largest * 127.0).round() as i8).collect()
}

fn cosine(a: &[i8], b: impl Iterator<Item = i8>) -> f32 {
    let (mut ab, mut aa, mut bb) = (0, 0, 0);
    for (a, b) in a.iter().zip(b).map(|(a, b)| (i32::from(*a), i32::from(b))) {
        (ab, aa, bb) = (ab + a * b, aa + a * a, bb + b * b);
    }
    ab as f32 / (aa as f32 * bb as f32).sqrt().max(1.0)
}

impl Meaning {
    /// The documents that stand out, each with how far, and the likeness that this is counted from.
    pub(super) fn alike(&self, postings: Postings<'_>) -> rusqlite::Result<(Vec<Posting>, f32)> {
        let select = "SELECT key, vector FROM vectors WHERE key >= ? AND key < ? AND length(vector) = ?";
        let range = params![key(postings.kind, 0), key(postings.kind, postings.count), self.vector.len() as i64];
        let likeness = |row: &rusqlite::Row<'_>| {
            let cosine = cosine(&self.vector, row.get_ref(1)?.as_bytes()?.iter().map(|byte| *byte as i8));
            Ok((row.get::<_, i64>(0)? as u32, (cosine - self.baseline) / (1.0 - self.baseline)))
        };
        let mut all: Vec<Posting> =
            postings.db.prepare_cached(select)?.query_map(range, likeness)?.collect::<Result<_, _>>()?;
        let average = |of: &dyn Fn(f32) -> f32| all.iter().map(|(_, one)| of(*one)).sum::<f32>() / all.len() as f32;
        let mean = average(&|one| one);
        // Among messages, even a weak likeness would reach its neighbours.
        let margin = if postings.kind == Kind::Messages { average(&|one| (one - mean).powi(2)).sqrt() } else { 0.0 };
        let usual = if all.len() < CROWD { 0.0 } else { mean + margin };
        let least = usual.max(LEAST_LIKENESS);
        all.iter_mut().for_each(|(_, likeness)| *likeness -= least);
        all.retain(|(_, above)| *above > 0.0);
        Ok((all, least))
    }
}

impl Search {
    async fn vectors(
        &self,
        embedder: &dyn Embedder,
        texts: Vec<String>,
        purpose: Purpose,
    ) -> Result<Vec<Vec<i8>>, StoreError> {
        let embedded =
            embedder.embed(texts, purpose, &self.events).await.map_err(|error| StoreError(error.to_string()))?;
        Ok(embedded.vectors.iter().map(|vector| quantise(vector)).collect())
    }

    /// If the vectors in the index are this model's.
    fn baseline(&self, embedder: &dyn Embedder) -> Result<Option<f32>, StoreError> {
        let select = "SELECT baseline FROM embedder WHERE name = ?";
        self.with(|db| Ok(db.query_one(select, [embedder.name()], |row| row.get(0)).optional()?))
    }

    /// Adds the query's vector if one can be had soon. Without it, search still works by words.
    pub async fn with_meaning(&self, query: Query) -> Query {
        let late = |_| Err(StoreError(format!("the embedding model took over {} s.", PATIENCE.as_secs())));
        let meaning = tokio::time::timeout(PATIENCE, self.meaning(&query.text)).await.unwrap_or_else(late);
        let meaning = meaning.inspect_err(|error| self.events.notice(format!("Searching by words alone: {error}")));
        Query { meaning: meaning.unwrap_or_default(), ..query }
    }

    /// `None` if there is nothing to compare it with, so this never starts a download.
    async fn meaning(&self, text: &str) -> Result<Option<Meaning>, StoreError> {
        let Some(embedder) = self.embedder.as_deref().filter(|_| !text.trim().is_empty()) else { return Ok(None) };
        let Some(baseline) = self.baseline(embedder)? else { return Ok(None) };
        let vector = self.vectors(embedder, vec![head(text, MOST_TOKENS).into()], Purpose::Query).await?.pop();
        Ok(vector.map(|vector| Meaning { vector, baseline }))
    }

    async fn adopt(&self, embedder: &dyn Embedder) -> Result<(), StoreError> {
        let texts = UNRELATED.map(String::from).to_vec();
        let queries = self.vectors(embedder, texts.clone(), Purpose::Query).await?;
        let passages = self.vectors(embedder, texts, Purpose::Passage).await?;
        let others = queries.iter().enumerate().flat_map(|(index, query)| {
            let others = passages.iter().enumerate().filter(move |(other, _)| *other != index);
            others.map(|(_, passage)| cosine(query, passage.iter().copied()))
        });
        let baseline = others.sum::<f32>() / (UNRELATED.len() * (UNRELATED.len() - 1)) as f32;
        self.with(|db| {
            let turn = db.unchecked_transaction()?;
            db.execute_batch("DELETE FROM vectors; DELETE FROM embedder")?;
            db.execute("INSERT INTO embedder VALUES (?, ?)", params![embedder.name(), baseline.min(0.9)])?;
            Ok(turn.commit()?)
        })
    }

    /// Embeds the documents that have no vector yet, and says how many. What programs printed gets none.
    pub async fn embed(&self, kind: Kind) -> Result<usize, StoreError> {
        let (Some(embedder), mut done) = (self.embedder.as_deref(), 0) else { return Ok(0) };
        let total = self.update(kind)?;
        if self.baseline(embedder)?.is_none() {
            self.adopt(embedder).await?;
        }
        loop {
            let select = "SELECT number, source FROM documents WHERE kind = ?1 AND number > \
                          coalesce((SELECT max(key) FROM vectors WHERE key BETWEEN ?2 AND ?2 + 0xffffffff) - ?2, -1) \
                          ORDER BY number LIMIT ?3";
            let waiting: Vec<(u32, i64)> = self.with(|db| {
                let mut select = db.prepare_cached(select)?;
                let rows = select.query_map(params![kind, key(kind, 0), BATCH], |row| row.try_into())?;
                Ok(rows.collect::<Result<_, _>>()?)
            })?;
            let Some((first, _)) = waiting.first() else { return Ok(done) };
            self.events.progress("Embedding", *first as usize, total as usize);
            let mut texts = Vec::new();
            for (_, source) in &waiting {
                texts.push(self.store.document(kind, *source)?.filter(|document| !document.is_output).map(
                    |document| {
                        let speaker = document.speaker.map(|name| format!("{name}: ")).unwrap_or_default();
                        speaker + head(document.text.trim(), MOST_TOKENS)
                    },
                ));
            }
            let wanted: Vec<_> = texts.iter().flatten().cloned().collect();
            let vectors =
                if wanted.is_empty() { Vec::new() } else { self.vectors(embedder, wanted, Purpose::Passage).await? };
            done += vectors.len();
            self.with(|db| {
                let (turn, mut vectors) = (db.unchecked_transaction()?, vectors.iter());
                // A document may have been erased meanwhile, or the index given to another model.
                let insert = "INSERT OR REPLACE INTO vectors SELECT ?, iif(name = ?, ?, x'') FROM documents, embedder \
                              WHERE kind = ? AND number = ?";
                for ((number, _), text) in waiting.iter().zip(&texts) {
                    let bytes =
                        text.as_ref().and_then(|_| vectors.next()).into_iter().flatten().map(|value| *value as u8);
                    db.prepare_cached(insert)?.execute(params![
                        key(kind, *number),
                        embedder.name(),
                        Vec::from_iter(bytes),
                        kind,
                        number
                    ])?;
                }
                Ok(turn.commit()?)
            })?;
            if self.baseline(embedder)?.is_none() {
                return Ok(done);
            }
        }
    }
}
