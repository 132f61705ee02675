//! A small model knows the common commands but not when to use which. Like a person with a cheat
//! sheet, it does much better with the few entries that bear on the request in front of it.

use std::collections::HashSet;

const SHOWN: usize = 3;
const COMMON: [&str; 12] = ["a", "an", "the", "of", "to", "in", "at", "by", "it", "and", "that", "one"];

/// Of a file's name, only the extension says anything about the job.
fn words(text: &str) -> HashSet<String> {
    let text = text.to_lowercase();
    let plain = text
        .split_whitespace()
        .map(|word| word.trim_matches(|c: char| !c.is_alphanumeric()))
        .filter_map(|word| word.rsplit('.').next());
    let stem = |word: &str| {
        word.strip_suffix("ies").map_or_else(|| word.trim_end_matches('s').into(), |stem| format!("{stem}y"))
    };
    plain
        .flat_map(|word| word.split(|c: char| !c.is_alphanumeric()))
        .map(stem)
        .filter(|word| !word.is_empty() && !COMMON.contains(&word.as_str()))
        .collect()
}

/// The entries that share the most, and the rarest, words with `request`.
pub fn for_request(request: &str) -> Vec<String> {
    let entry = |line: &str| {
        let (purpose, rest) = line.strip_prefix("- ")?.split_once(" | ")?;
        let (synonyms, command) = rest.split_once(" | ")?;
        Some((words(&format!("{purpose} {synonyms}")), format!("{purpose}: {command}")))
    };
    let (entries, wanted): (Vec<_>, _) =
        (include_str!("../prompts/recipes.md").lines().filter_map(entry).collect(), words(request));
    let rarity = |word: &String| {
        (entries.len() as f32 / entries.iter().filter(|(words, _)| words.contains(word)).count() as f32).ln()
    };
    // Whole numbers, so that a tie does not depend on the order of a sum.
    let score =
        |words: &HashSet<String>| words.intersection(&wanted).map(|word| (rarity(word) * 100.0) as u32).sum::<u32>();
    let mut scored: Vec<_> = entries.iter().map(|(words, text)| (score(words), text)).collect();
    scored.sort_by_key(|(score, _)| std::cmp::Reverse(*score));
    let best = scored.first().map_or(0, |(score, _)| *score);
    scored
        .into_iter()
        .take(SHOWN)
        .filter(|(score, _)| *score > 0 && score * 3 >= best * 2)
        .map(|(_, text)| text.clone())
        .collect()
}
