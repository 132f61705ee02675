//! A small model knows the common commands but not when to use which. Like a person with a cheat
//! sheet, it does much better with the few entries that bear on the request in front of it.

use std::collections::HashSet;

use super::shell::Kind;

const SHOWN: usize = 2;
const COMMON: &str = "a an the of to in at by it its and that one with file every all here my me is s on for from as";

/// Of a file's name, only the extension says anything about the job; of a figure, only that it is one.
fn words(text: &str) -> HashSet<String> {
    let text = text.to_lowercase();
    let plain =
        text.split_whitespace().filter_map(|word| word.trim_matches(|c: char| !c.is_alphanumeric()).rsplit('.').next());
    let stem = |word: &str| match word.strip_suffix("ies") {
        _ if word.parse::<u64>().is_ok() => "0".into(),
        Some(stem) => format!("{stem}y"),
        None => word.trim_end_matches('s').to_owned(),
    };
    let stems = plain.flat_map(|word| word.split(|c: char| !c.is_alphanumeric())).map(stem);
    stems.filter(|word| !word.is_empty() && !COMMON.split(' ').any(|common| common == word)).collect()
}

/// The entries of these kinds that share the most, and the rarest, words with `request`.
pub fn for_request(request: &str, kinds: &[Kind]) -> Vec<String> {
    let mut entries = Vec::new();
    for section in include_str!("../prompts/recipes.md").split("\n## ").skip(1) {
        let is_wanted = kinds.iter().any(|kind| section.starts_with(&format!("{kind:?}")));
        for line in section.lines().filter_map(|line| line.strip_prefix("- ")) {
            if let [purpose, synonyms, command] = line.splitn(3, " | ").collect::<Vec<_>>()[..] {
                entries.push((
                    words(&format!("{purpose} {synonyms}")),
                    is_wanted.then(|| format!("{purpose}: {command}")),
                ));
            }
        }
    }
    let wanted = words(request);
    // Whole numbers, so that a tie does not depend on the order of a sum.
    let rarity = |word| {
        let users = entries.iter().filter(|(words, _)| words.contains(word)).count();
        (entries.len() as f32 / users as f32).ln().powi(2) as u32
    };
    let score = |words: &HashSet<String>| wanted.iter().filter(|word| words.contains(*word)).map(rarity).sum::<u32>();
    let mut scored: Vec<_> = entries.iter().filter_map(|(words, text)| Some((score(words), text.clone()?))).collect();
    scored.sort_by_key(|(score, _)| std::cmp::Reverse(*score));
    let best = scored.first().map_or(0, |(score, _)| *score);
    scored
        .into_iter()
        .take(SHOWN)
        .filter(|(score, _)| *score > 0 && score * 4 >= best * 3)
        .map(|(_, text)| text)
        .collect()
}
