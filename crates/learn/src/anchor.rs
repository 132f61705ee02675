//! A check for a statement, found without a model: the one line of a file that says the same.

use std::io::Read;
use std::path::Path;

use prentice_core::environment::Opened;
use prentice_core::text::paths;
use prentice_store::search::words::keywords;

use crate::Memory;

const MOST_FILES: usize = 200;
const MOST_BYTES: u64 = 64 << 10;
/// A longer line is prose, which changes in ways that leave the statement true.
const LONGEST_LINE: usize = 100;

fn shell_quote(text: &str) -> String {
    let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "._/-".contains(c));
    if is_plain { text.into() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}

impl Memory {
    /// In the files that it names, most of a line's words must be the statement's; in the workspace's other files, all.
    pub(crate) fn anchor(&self, statement: &str) -> Option<String> {
        let named: Vec<String> = paths(statement).filter(|path| self.text_of(path).is_some()).map(Into::into).collect();
        let said = keywords(&named.iter().fold(statement.to_owned(), |text, path| text.replace(path, " ")));
        let (least_share, files) = match self.prober.open(&self.workspace) {
            Some(Opened::Folder(names)) if named.is_empty() => (1.0, names),
            _ => (0.6, named),
        };
        let has_digit = |word: &&String| word.contains(|c: char| c.is_ascii_digit());
        let mut fitting = Vec::new();
        for (file, text) in files.iter().take(MOST_FILES).filter_map(|file| Some((file, self.text_of(file)?))) {
            for line in text.split('\n').filter(|line| line.len() <= LONGEST_LINE) {
                // A compound such as max_retries is said as its parts.
                let (words, whole) = (keywords(&line.replace(['_', '-'], " ")), keywords(line));
                let shared = words.intersection(&said).count();
                let has_figures = said.iter().filter(has_digit).all(|figure| whole.contains(figure));
                let value = line.rsplit_once(['=', ':']).map(|(_, value)| keywords(value));
                let has_value = value.is_none_or(|value| !value.is_empty() && value.is_subset(&said));
                if shared >= 2 && shared as f32 >= least_share * words.len() as f32 && has_figures && has_value {
                    fitting.push((shared, file, line.to_owned()));
                }
            }
        }
        fitting.sort();
        let (shared, file, line) = fitting.pop()?;
        // A byte-order mark or a carriage return is no part of what a line says.
        let bare = line.trim_matches(['\u{feff}', '\r']);
        let check =
            format!("grep -q{}F -- {} {}", if bare == line { 'x' } else { 'w' }, shell_quote(bare), shell_quote(file));
        Some(check).filter(|_| fitting.last().is_none_or(|(next, ..)| *next < shared))
    }

    fn text_of(&self, path: &str) -> Option<String> {
        let Opened::File(file) = self.prober.open(&self.workspace.join(Path::new(path)))? else { return None };
        std::io::read_to_string(file.take(MOST_BYTES)).ok()
    }
}
