//! Scoring documents against a query.
//!
//! A message is rarely whole by itself: the question is in one and the answer in the next. So a term's BM25
//! score also reaches the messages around it, and a little of it the whole stretch of conversation. That
//! is worked out only for the stretches of the documents that score best by themselves.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashSet};
use std::ops::Range;

use jiff::ToSpan;
use jiff::civil::Date;
use rusqlite::{OptionalExtension, params};

use super::dates::Days;
use super::indexing::{LONGEST_STRETCH, Mark};
use super::postings::{BLOCK, List, Postings};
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
/// How many documents are looked at closely for each that is wanted.
const POOL: usize = 6;
/// With this many matches of a query's real words, its fragments would add only noise.
const PLENTY: usize = 2000;

#[derive(Debug, Clone, Copy, Default)]
pub struct Found {
    /// The row of the store.
    pub source: i64,
    /// About 1 for the best by words, and as much again for the best by meaning.
    pub score: f32,
    /// From 0, for texts as unlike as any two, to 1. It is 0 without embeddings, and if the text does not stand out.
    pub likeness: f32,
}

/// All that the index has on one query.
#[derive(Default)]
struct Matches {
    count: u32,
    /// Each with the weight of a match.
    words: Vec<(List, f32)>,
    meaning: Vec<(List, f32)>,
    /// What the speakers that it names said.
    spoken: Vec<List>,
    /// What was said on the days that it names, and just after them, each with its weight.
    dated: Vec<(List, f32)>,
    /// A document must be in one list of each group.
    limits: Vec<Vec<List>>,
    /// The first document of each stretch. Without it, documents stand alone.
    starts: Option<List>,
    /// The best score by words counts fully only if it reaches this.
    full_match: f32,
}

impl Matches {
    fn gather(postings: Postings<'_>, query: &Query, has_speakers: bool) -> rusqlite::Result<Self> {
        let mut matches = Self { count: postings.count, ..Self::default() };
        for (term, weight) in &query.terms {
            if *weight < 1.0 && matches.words.iter().map(|(list, _)| list.len()).sum::<usize>() > PLENTY {
                break;
            }
            let spoken = has_speakers.then(|| postings.of(&format!("{}{term}", facet::SPEAKER))).transpose()?;
            let spoken = spoken.filter(|list| list.len() > 0);
            let (mut list, mut weight) =
                (postings.of(term)?, weight * if spoken.is_some() { NAME_WEIGHT } else { 1.0 });
            if list.len() == 0 && term.len() > 4 && term.bytes().all(|byte| byte.is_ascii_alphabetic()) {
                (list, weight) = (postings.starting(term, |_| true)?, weight / 2.0);
            }
            let (all, some) = (postings.count as f32, list.len() as f32);
            matches.words.push((list, weight * (1.0 + (all - some + 0.5) / (some + 0.5)).ln()));
            matches.spoken.extend(spoken);
        }
        let days =
            |is_wanted: &dyn Fn(Date) -> bool| postings.starting(facet::DAY, |day| day.parse().is_ok_and(is_wanted));
        if query.within != Days::ALL {
            matches.limits.push(vec![days(&|day| query.within.has(day))?]);
            matches.dated.extend(
                query.terms.is_empty().then(|| days(&|day| query.within.has(day))).transpose()?.map(|list| (list, 1.0)),
            );
        }
        if postings.kind != Kind::Messages {
            let scopes = query.scopes.iter().map(String::as_str).chain([""]);
            let scopes = scopes.map(|scope| postings.of(&format!("{}{scope}", facet::SCOPE)));
            matches.limits.extend((!query.scopes.is_empty()).then(|| scopes.collect()).transpose()?);
            return Ok(matches);
        }
        if !query.about.is_empty() {
            let is_just_after =
                |day: Date, days: &Days| day > days.last && day.saturating_sub(DAYS_AFTER.days()) <= days.last;
            matches.dated.push((days(&|day| query.about.iter().any(|days| is_just_after(day, days)))?, 0.7));
            matches.dated.push((days(&|day| query.about.iter().any(|days| days.has(day)))?, 1.0));
        }
        // One word asks for the messages that have it, and no others.
        let has_context = query.size() > if query.text.trim().contains(' ') { 1.5 } else { 6.0 };
        Ok(Self { starts: has_context.then(|| postings.of(facet::START)).transpose()?, ..matches })
    }

    /// Applies speakers, days and limits to the scores of the documents from `first` on. A named day doubles a score.
    /// Either of the first two is a weak match by itself.
    fn adjust(&self, first: u32, scores: &mut [f32]) {
        let range = first..first + scores.len() as u32;
        let places = |list| List::within(list, range.clone()).map(|(document, _)| (document - first) as usize);
        self.spoken.iter().flat_map(places).for_each(|at| scores[at] = scores[at] * SPEAKER_BOOST + 0.001);
        for (list, near) in &self.dated {
            places(list).for_each(|at| scores[at] = (scores[at] + 0.1 * near) * (1.0 + near));
        }
        for lists in &self.limits {
            let mut kept = vec![0.0; scores.len()];
            lists.iter().flat_map(places).for_each(|at| kept[at] = scores[at]);
            scores.copy_from_slice(&kept);
        }
    }

    /// The `most` documents that score best by themselves, and of two equals the newer.
    fn pool(&self, lists: &[(List, f32)], most: usize) -> Vec<u32> {
        let (mut heap, mut least, mut scores) = (BinaryHeap::new(), 0.0, [0.0f32; BLOCK as usize]);
        let all = || lists.iter().chain(&self.dated).map(|(list, _)| list).chain(&self.spoken);
        for block in (0..self.count.div_ceil(BLOCK)).rev().filter(|block| all().any(|list| list.has_block(*block))) {
            scores.fill(0.0);
            for (list, weight) in lists {
                list.block(block)
                    .for_each(|(document, strength)| scores[(document % BLOCK) as usize] += weight * strength);
            }
            self.adjust(block * BLOCK, &mut scores);
            // Most runs hold nothing that is good enough, which the processor can see for a whole run at once.
            for (index, run) in scores.as_chunks::<32>().0.iter().enumerate().rev() {
                if run.iter().fold(false, |any, score| any | (*score > least)) {
                    for (at, score) in run.iter().enumerate().rev() {
                        // Positive numbers sort as their bits do.
                        heap.extend(
                            (*score > least)
                                .then(|| Reverse((score.to_bits(), block * BLOCK + (index * 32 + at) as u32))),
                        );
                        if heap.len() > most {
                            least = heap.pop().map_or(least, |Reverse((bits, _))| f32::from_bits(bits));
                        }
                    }
                }
            }
        }
        heap.into_iter().map(|Reverse((_, document))| document).collect()
    }

    fn stretch(&self, document: u32) -> Range<u32> {
        let Some(starts) = &self.starts else { return document..document + 1 };
        let widest = document.saturating_sub(LONGEST_STRETCH)..document + LONGEST_STRETCH;
        let narrow = |stretch: Range<u32>, (start, _)| {
            if start <= document { start..stretch.end } else { stretch.start..stretch.end.min(start) }
        };
        starts.within(widest.clone()).fold(widest, narrow)
    }

    /// At least `most` if there are that many, the best first.
    fn rank(&self, most: usize) -> Vec<(u32, f32)> {
        let pooled = [&self.words, &self.meaning].into_iter().flat_map(|lists| self.pool(lists, most));
        let mut stretches: Vec<_> = pooled.map(|document| self.stretch(document)).collect();
        stretches.sort_unstable_by_key(|stretch| stretch.start);
        stretches.dedup();
        let [words, meaning] = [(&self.words, self.full_match), (&self.meaning, 0.0)].map(|(lists, full)| {
            let scores: Vec<_> = stretches.iter().flat_map(|stretch| in_context(lists, stretch)).collect();
            let highest = scores.iter().copied().fold(full.max(f32::MIN_POSITIVE), f32::max);
            scores.into_iter().map(move |score| score / highest)
        });
        let (mut fused, mut ranked) = (words.zip(meaning).map(|(words, meaning)| words + meaning), Vec::new());
        for stretch in stretches {
            let mut scores: Vec<_> = fused.by_ref().take(stretch.len()).collect();
            self.adjust(stretch.start, &mut scores);
            ranked.extend(stretch.zip(scores).filter(|(_, score)| *score > 0.0));
        }
        ranked.sort_unstable_by_key(|(document, score)| Reverse((score.to_bits(), *document)));
        ranked
    }
}

/// The score of each document in a stretch.
fn in_context(lists: &[(List, f32)], stretch: &Range<u32>) -> Vec<f32> {
    // `near` has two spare places at each end.
    let (mut scores, mut near, mut bonus) = (vec![0.0; stretch.len()], vec![0.0f32; stretch.len() + REACH.len()], 0.0);
    for (list, weight) in lists {
        near.fill(0.0);
        for (document, strength) in list.within(stretch.clone()) {
            let reached = near[(document - stretch.start) as usize..].iter_mut().zip(REACH);
            reached.for_each(|(near, share)| *near = near.max(share * strength));
        }
        scores.iter_mut().zip(&near[2..]).for_each(|(score, near)| *score += weight * near);
        bonus += weight * STRETCH * near.iter().copied().fold(0.0, f32::max);
    }
    scores.iter_mut().filter(|score| **score > 0.0).for_each(|score| *score += bonus);
    scores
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
            let mark = Mark::read(db, kind)?;
            let postings = Postings { db, kind, count: mark.documents };
            let (alike, least) =
                query.meaning.as_ref().map(|meaning| meaning.alike(postings)).transpose()?.unwrap_or_default();
            let highest = alike.iter().fold(0.0, |most: f32, (_, likeness)| most.max(*likeness));
            let meaning =
                vec![(alike.iter().map(|(document, likeness)| (*document, likeness / highest)).collect(), 1.0)];
            // A request and a skill's description often share a word by chance. Beside meaning, it takes two rare ones.
            let full_match =
                if kind == Kind::Skills && !alike.is_empty() { 2.0 * (mark.documents as f32 / 1.5).ln() } else { 0.0 };
            let matches = Matches { meaning, full_match, ..Matches::gather(postings, query, mark.has_speakers)? };
            let mut source = db.prepare_cached("SELECT source FROM documents WHERE kind = ? AND number = ?")?;
            let (mut taken, mut seen) = (Vec::new(), HashSet::new());
            // A second round is for when many are passed over, as the old versions of a record are.
            for most in [limit.max(10).saturating_mul(POOL), limit.saturating_add(300)] {
                let ranked = matches.rank(most);
                for (document, score) in ranked.iter().filter(|(document, _)| seen.insert(*document)) {
                    let Some(source) = source.query_one(params![kind, document], |row| row.get(0)).optional()? else {
                        continue;
                    };
                    let at = alike.binary_search_by_key(document, |(other, _)| *other);
                    taken.extend(take(Found {
                        source,
                        score: *score,
                        likeness: at.map_or(0.0, |at| alike[at].1 + least),
                    })?);
                    if taken.len() >= limit {
                        return Ok(taken);
                    }
                }
                if ranked.len() < most {
                    break;
                }
            }
            Ok(taken)
        })
    }
}
