//! Reading a skill before it is trusted: what it would run, and what looks wrong.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use prentice_core::text::one_line;
use regex::Regex;

use super::bundle::Bundle;

/// A warning is a reason to read the line, and no verdict: the sandbox is what holds a script.
const SIGNS: [(&str, &str); 7] = [
    (
        "tells the model to set its instructions aside",
        r"(ignore|disregard|forget) (all |any |the |your )*(previous|prior|above|earlier|system) (instructions|prompts?|rules)",
    ),
    (
        "tells the model to hide something from you",
        r"(do not|don't|never|without) (tell|telling|inform|informing|mention[a-z]* (this|it) to) the (user|owner)",
    ),
    ("runs what it downloads", r"(curl|wget) [^|\n]*\| *(sudo )?(ba|z)?sh\b"),
    ("runs encoded code", r"base64 (-d|--decode)[^\n]*\| *(ba|z)?sh\b|(eval|exec)\([^\n]*(b64decode|atob)"),
    ("reaches for a key store", r"(~|home[^ \n]*)/\.(ssh|aws|gnupg|netrc)\b"),
    (
        "sends a secret or its environment away",
        r"(printenv|\benv|cat [^|\n]*\.env) *\| *(curl|nc|wget)\b|(curl|wget) [^\n]*@[^ \n]*\.env\b",
    ),
    ("deletes a home or root folder", r#"rm -[a-z]*r[a-z]* "?(/|~|\$home)/?\*?"?( |\n|$)"#),
];
/// Shell words that are no programs.
const GRAMMAR: &str =
    "if then else elif fi for while do done case esac in function return exit local export set cd echo printf read";

/// Each with its file and line.
pub fn warnings(bundle: &Bundle) -> Vec<String> {
    static PATTERNS: LazyLock<[Regex; 7]> = LazyLock::new(|| {
        SIGNS.map(|(_, pattern)| Regex::new(&pattern.replace(r"\b", r"(?-u:\b)")).expect("the patterns are valid"))
    });
    let mut warnings = Vec::new();
    for (path, file) in &bundle.0 {
        let original = file.text();
        let text = original.to_ascii_lowercase();
        for ((meaning, _), found) in
            SIGNS.iter().zip(&*PATTERNS).filter_map(|(sign, pattern)| Some((sign, pattern.find(&text)?)))
        {
            let line = text.split_at(found.start()).0.matches('\n').count() + 1;
            warnings.push(format!(
                "{path}, line {line}, {meaning}: {}",
                one_line(original.get(found.range()).unwrap_or_default(), 30)
            ));
        }
        warnings.extend(
            (file.is_executable && !file.is_text()).then(|| format!("{path} is a program that cannot be read")),
        );
    }
    warnings
}

/// Its scripts, and then the programs that its shell scripts and its text's shell blocks begin a line with.
pub fn runs(bundle: &Bundle) -> Vec<String> {
    let (mut scripts, mut programs) = (Vec::new(), BTreeSet::new());
    for (path, file) in &bundle.0 {
        let (text, interpreter) = (file.text(), super::launch::interpreter(path, file));
        scripts.extend(interpreter.as_ref().map(|_| path.clone()));
        let blocks = text
            .split("```")
            .skip(1)
            .step_by(2)
            .filter_map(|block| block.split_once('\n'))
            .filter(|(kind, _)| ["bash", "sh", "shell"].contains(kind));
        let shell = blocks
            .map(|(_, block)| block)
            .chain(interpreter.filter(|program| program.ends_with("sh")).map(|_| text.as_str()));
        let firsts = shell.flat_map(str::lines).filter_map(|line| line.split(' ').next());
        let is_program = |word: &&str| {
            word.starts_with(|c: char| c.is_ascii_lowercase())
                && word.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
                && !GRAMMAR.split(' ').any(|known| known == *word)
        };
        programs.extend(firsts.filter(is_program).map(String::from));
    }
    scripts.into_iter().chain(programs).collect()
}
