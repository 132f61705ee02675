//! Scoring every document against a query.
//!
//! A message is rarely whole by itself: the question is in one and the answer in the next. So each term's
//! BM25 score also reaches the messages around it, and a little of it the whole stretch of conversation.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use jiff::ToSpan;
use jiff::civil::Date;
use rusqlite::{OptionalExtension, params};

use super::dates::Days;
use super::postings::{Posting, Postings};
use super::{Kind, Query, Search, facet};
use crate::StoreError;

/// The share of a match that goes to each message from two before it to two after it.
const REACH: [f32; 5] = [0.25, 0.3, 1.0, 0.5, 0.25];
/// The share of a stretch's best match that goes to its other messages.
const STRETCH: f32 = 0.3;
const SPEAKER_BOOST: f32 = 1.5;
/// A speaker's name is mostly said by others, in passing.
const NAME_WEIGHT: f32 = 0.2;
/// People tell of a day within this many after it.
const DAYS_AFTER: i32 = 7;
/// How many of the best documents are offered for each that is wanted, since the caller may pass some over.
const SPARE: usize = 4;

#[derive(Debug, Clone, Copy)]
pub struct Found {
    /// The row of the store.
    pub source: i64,
    pub score: f32,
    /// From 0, for texts as unlike as any two, to 1. It is 0 without embeddings, and if the text does not stand out.
    pub likeness: f32,
}

struct Scores {
    of: Vec<f32>,
    /// Where each stretch starts, and where the last ends. Empty if documents stand alone.
    starts: Vec<u32>,
    of_stretch: Vec<f32>,
}

impl Scores {
    fn new(count: u32, starts: Vec<u32>) -> Self {
        Self { of: vec![0.0; count as usize], of_stretch: vec![0.0; starts.len()], starts }
    }

    fn add(&mut self, mut postings: &[Posting], weight: f32) {
        if self.starts.is_empty() {
            return postings.iter().for_each(|(document, strength)| self.of[*document as usize] += weight * strength);
        }
        let (mut stretch, mut best) = (0, Vec::new());
        while let Some((first, _)) = postings.first() {
            stretch += self.starts[stretch + 1..].iter().take_while(|start| *start <= first).count();
            let (start, end) = (self.starts[stretch], self.starts[stretch + 1]);
            let inside;
            (inside, postings) =
                postings.split_at(postings.iter().take_while(|(at, _)| (start..end).contains(at)).count().max(1));
            // It has two spare places at each end.
            best.clear();
            best.resize((end - start) as usize + REACH.len(), 0.0f32);
            for (document, strength) in inside {
                let near = best[document.saturating_sub(start) as usize..].iter_mut().zip(REACH);
                near.for_each(|(best, share)| *best = best.max(share * strength));
            }
            let scores = self.of[start as usize..end as usize].iter_mut();
            scores.zip(&best[2..]).for_each(|(score, best)| *score += weight * best);
            self.of_stretch[stretch] += weight * STRETCH * inside.iter().fold(0.0f32, |most, (_, one)| most.max(*one));
        }
    }

    /// From 0 to 1.
    fn finish(mut self) -> Vec<f32> {
        for (ends, bonus) in self.starts.windows(2).zip(self.of_stretch).filter(|(_, bonus)| *bonus > 0.0) {
            let scores = &mut self.of[ends[0] as usize..ends[1] as usize];
            scores.iter_mut().for_each(|score| *score += if *score > 0.0 { bonus } else { 0.0 });
        }
        let most = self.of.iter().copied().fold(f32::MIN_POSITIVE, f32::max);
        self.of.iter_mut().for_each(|score| *score /= most);
        self.of
    }
}

fn starts(postings: Postings<'_>) -> rusqlite::Result<Vec<u32>> {
    let mut starts = vec![0];
    starts.extend(postings.of(facet::START)?.into_iter().map(|(document, _)| document).chain([postings.count]));
    starts.sort_unstable();
    starts.dedup();
    Ok(starts)
}

fn score(postings: Postings<'_>, query: &Query, alike: &[Posting]) -> rusqlite::Result<Vec<f32>> {
    // One word asks for the messages that have it, and no others.
    let has_context = postings.kind == Kind::Messages
        && (query.text.trim().contains(' ') || query.size() > 3.5)
        && query.size() > 1.5;
    let starts = if has_context { starts(postings)? } else { Vec::new() };
    let (mut by_words, mut speakers) = (Scores::new(postings.count, starts.clone()), Vec::new());
    for (term, weight) in &query.terms {
        let (spoken, mut list) = (postings.of(&format!("{}{term}", facet::SPEAKER))?, postings.of(term)?);
        let mut weight = weight * if spoken.is_empty() { 1.0 } else { NAME_WEIGHT };
        if list.is_empty() && term.len() > 4 && term.bytes().all(|byte| byte.is_ascii_alphabetic()) {
            (list, weight) = (postings.starting(term)?, weight / 2.0);
        }
        let (all, some) = (postings.count as f32, list.len() as f32);
        by_words.add(&list, weight * (1.0 + (all - some + 0.5) / (some + 0.5)).ln());
        speakers.extend(spoken.into_iter().map(|(document, _)| document as usize));
    }
    let mut scores = by_words.finish();
    if !alike.is_empty() {
        let mut by_meaning = Scores::new(postings.count, starts);
        by_meaning.add(alike, 1.0);
        scores.iter_mut().zip(by_meaning.finish()).for_each(|(score, more)| *score += more);
    }
    speakers.sort_unstable();
    speakers.dedup();
    speakers.into_iter().for_each(|document| scores[document] = scores[document] * SPEAKER_BOOST + 0.001);
    weigh_days(postings, query, &mut scores)?;
    if postings.kind == Kind::Records && !query.scopes.is_empty() {
        let mut kept = vec![0.0; scores.len()];
        for scope in query.scopes.iter().map(String::as_str).chain([""]) {
            let inside = postings.of(&format!("{}{scope}", facet::SCOPE))?;
            inside.into_iter().for_each(|(document, _)| kept[document as usize] = scores[document as usize]);
        }
        scores = kept;
    }
    Ok(scores)
}

/// A day that the query names doubles a score, and is a weak match by itself.
fn weigh_days(postings: Postings<'_>, query: &Query, scores: &mut [f32]) -> rusqlite::Result<()> {
    let is_limited = query.within != Days::ALL;
    if !is_limited && (query.about.is_empty() || postings.kind != Kind::Messages) {
        return Ok(());
    }
    postings.between(facet::DAY, &format!("{}~", facet::DAY), |term, list| {
        let day = term.trim_start_matches(facet::DAY).parse().unwrap_or(Date::MIN);
        let nearness = |days: &Days| match day {
            _ if days.has(day) => 1.0,
            _ if day > days.last && day.saturating_sub(DAYS_AFTER.days()) <= days.last => 0.7,
            _ => 0.0,
        };
        let near = query.about.iter().map(nearness).fold(f32::from(query.terms.is_empty()), f32::max);
        let factor = if query.within.has(day) { 1.0 + near } else { 0.0 };
        if factor != 1.0 {
            list.for_each(|(document, _)| {
                scores[document as usize] = (scores[document as usize] + 0.1 * near) * factor
            });
        }
    })
}

/// The best `most` documents, the best first, and the newer of two equals.
fn best(scores: &[f32], most: usize) -> Vec<u32> {
    let (mut heap, mut least) = (BinaryHeap::new(), 0.0);
    for (document, score) in scores.iter().enumerate().rev() {
        if *score > least {
            // Positive numbers sort as their bits do.
            heap.push(Reverse((score.to_bits(), document as u32)));
            if heap.len() > most {
                least = heap.pop().map_or(least, |Reverse((bits, _))| f32::from_bits(bits));
            }
        }
    }
    heap.into_sorted_vec().into_iter().map(|Reverse((_, document))| document).collect()
}

impl Search {
    /// The best `limit` documents that `take` makes something of.
    pub fn find<T>(
        &self,
        kind: Kind,
        query: &Query,
        limit: usize,
        mut take: impl FnMut(Found) -> Result<Option<T>, StoreError>,
    ) -> Result<Vec<T>, StoreError> {
        self.with(|db| {
            self.catch_up(db, kind)?;
            let _snapshot = rusqlite::Transaction::new_unchecked(db, rusqlite::TransactionBehavior::Deferred)?;
            let postings = Postings { db, kind, count: super::indexing::Mark::read(db, kind)?.documents };
            let (alike, least) =
                query.meaning.as_ref().map(|meaning| meaning.alike(postings)).transpose()?.unwrap_or_default();
            let scores = score(postings, query, &alike)?;
            let mut source = db.prepare_cached("SELECT source FROM documents WHERE kind = ? AND number = ?")?;
            let (mut taken, mut seen) = (Vec::new(), 0);
            // A second round is for when many are passed over, as the old versions of a record are.
            for most in [limit.saturating_mul(SPARE), limit.saturating_add(2000)] {
                let round = if taken.len() < limit { best(&scores, most) } else { Vec::new() };
                for document in round.iter().skip(seen) {
                    if taken.len() < limit
                        && let Some(source) = source.query_one(params![kind, document], |row| row.get(0)).optional()?
                    {
                        let at = alike.binary_search_by_key(document, |(other, _)| *other);
                        let likeness = at.map_or(0.0, |at| alike[at].1 + least);
                        taken.extend(take(Found { source, score: scores[*document as usize], likeness })?);
                    }
                }
                seen = round.len();
            }
            Ok(taken)
        })
    }
}
