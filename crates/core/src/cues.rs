//! Telling what a sentence is for without a model, by the phrases in `cues.txt`.

/// The phrases under `name`.
fn phrases(name: &str) -> impl Iterator<Item = &'static str> {
    let lines = include_str!("cues.txt").lines().filter_map(move |line| line.strip_prefix(name)?.strip_prefix(": "));
    lines.flat_map(|line| line.split(", "))
}

fn is_in_word(c: char) -> bool {
    c.is_alphanumeric() || matches!(c, '\'' | '’')
}

/// Words in lower case, a space between each two.
fn plain(text: &str) -> String {
    let words = text.split(|c| !is_in_word(c)).map(|word| word.trim_matches('\'')).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join(" ").to_lowercase().replace('’', "'")
}

/// Korean, Chinese and Japanese phrases are found inside words.
fn is_unspaced(phrase: &str) -> bool {
    phrase.chars().any(|c| c >= '\u{2e80}')
}

/// Each with its closing mark. A full stop inside a word or after an abbreviation ends nothing.
pub fn sentences(text: &str) -> impl Iterator<Item = &str> {
    let mut word = String::new();
    let ends = move |c: char| {
        let is_short = || {
            ["Dr.", "Mr.", "Mrs.", "Ms.", "Prof.", "St.", "vs.", "a.m.", "p.m.", "e.g.", "i.e."]
                .contains(&word.as_str())
        };
        let is_end =
            matches!(c, '\n' | '。' | '！' | '？') || (c == ' ' && word.ends_with(['.', '!', '?']) && !is_short());
        if c.is_whitespace() {
            word.clear()
        } else {
            word.push(c)
        }
        is_end
    };
    text.split_inclusive(ends).map(str::trim).filter(|sentence| !sentence.is_empty())
}

/// Whether any sentence of `text` has a phrase listed under `name`.
pub fn has(text: &str, name: &str) -> bool {
    let phrases: Vec<_> = phrases(name)
        .map(|phrase| if is_unspaced(phrase) { phrase.into() } else { format!(" {phrase} ") })
        .map(|phrase: String| phrase.replace('^', "^ ").replace('$', " $"))
        .collect();
    sentences(text)
        .map(|sentence| format!(" ^ {} $ ", plain(sentence)))
        .any(|sentence| phrases.iter().any(|phrase| sentence.contains(phrase)))
}

/// What follows the longest phrase of `name` that `sentence` begins with.
pub fn after<'a>(sentence: &'a str, name: &str) -> Option<&'a str> {
    let splits =
        sentence.char_indices().map(|(at, _)| at).chain([sentence.len()]).take(40).map(|at| sentence.split_at(at));
    let is_spaced = |c: char| is_in_word(c) && !('\u{2e80}'..'가').contains(&c);
    let is_whole = |start: &str, rest: &str| !(start.ends_with(is_spaced) && rest.starts_with(is_spaced));
    let rest = splits.filter(|(start, rest)| is_whole(start, rest) && is_listed(start, name)).last()?.1;
    Some(rest.trim_start_matches([' ', ':', ',', '：', '，', '、']))
}

/// What precedes the longest phrase of `name` that `sentence` ends with.
pub fn before<'a>(sentence: &'a str, name: &str) -> Option<&'a str> {
    let splits = sentence.char_indices().rev().take(40).map(|(at, _)| sentence.split_at(at));
    let is_apart = |start: &str, end: &str| is_unspaced(end) || start.trim_end().ends_with([',', ';', '—', '-']);
    let start = splits.filter(|(start, end)| is_apart(start, end) && is_listed(end, name)).last()?.0;
    Some(start.trim_end_matches([' ', ',', ';', '—', '-', '、', '，']))
}

fn is_listed(text: &str, name: &str) -> bool {
    let text = plain(text);
    phrases(name).any(|phrase| phrase == text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_phrase_is_whole_words_unless_its_script_has_no_spaces() {
        assert!(has("Thanks. No, that’s WRONG!", "correction") && has("그거 틀렸어", "correction"));
        assert!(!has("Note that there is no file.", "correction"));
        assert_eq!(Vec::from_iter(sentences("See a.txt. Then? 好。了")), ["See a.txt.", "Then?", "好。", "了"]);
    }

    #[test]
    fn the_longest_phrase_is_taken_off_either_end() {
        assert_eq!(after("Remember that: I like tea.", "remember-before"), Some("I like tea."));
        assert_eq!(after("Remembering is hard", "remember-bare"), None);
        assert_eq!(after("记住我住在北京", "remember-bare"), Some("我住在北京"));
        assert_eq!(before("나는 부산에 산다는 걸 기억해 줘.", "remember-after"), Some("나는 부산에 산다는 걸"));
        assert_eq!(before("I can't remember that.", "remember-after"), None);
    }
}
