//! A check for a statement, found without a model: the one line of a file that says the same.

use std::io::Read;
use std::path::Path;

use prentice_core::cues::has;
use prentice_core::environment::Opened;
use prentice_core::text::{paths, shell_quote};
use prentice_store::search::words::keywords;

use crate::Memory;

const MOST_FILES: usize = 200;
const MOST_BYTES: u64 = 64 << 10;
/// A longer line is prose, which changes in ways that leave the statement true.
const LONGEST_LINE: usize = 100;

impl Memory {
    /// Of the settings in the files that it names, or else in the workspace's top folder, the one whose name it
    /// says most of must have the value that it says.
    pub(crate) fn anchor(&self, statement: &str) -> Option<String> {
        let named: Vec<String> = paths(statement).filter(|path| self.text_of(path).is_some()).map(Into::into).collect();
        let said = keywords(&named.iter().fold(statement.to_owned(), |text, path| text.replace(path, " ")));
        let files = match self.prober.open(&self.workspace) {
            Some(Opened::Folder(names)) if named.is_empty() => names,
            _ => named,
        };
        let mut settings = Vec::new();
        for (file, text) in files.iter().take(MOST_FILES).filter_map(|file| Some((file, self.text_of(file)?))) {
            for line in text
                .split('\n')
                .filter(|line| line.len() <= LONGEST_LINE && !line.trim_start().starts_with(['#', ';', '/']))
            {
                let Some((name, value)) = line.split_once(['=', ':']) else { continue };
                // A compound such as max_retries is said as its parts.
                let name = keywords(&name.replace(['_', '-', '.'], " "));
                settings.extend(
                    (!name.is_empty() && name.is_subset(&said))
                        .then(|| (name.len(), keywords(value), file, line.to_owned())),
                );
            }
        }
        settings.sort_by_key(|(size, ..)| *size);
        let (size, value, file, line) = settings.pop()?;
        let mut figures = said.iter().filter(|word| word.contains(|c: char| c.is_ascii_digit()));
        let is_said =
            !value.is_empty() && value.is_subset(&said) && figures.all(|figure| keywords(&line).contains(figure));
        // A byte-order mark or a carriage return is no part of what a line says.
        let bare = line.trim_matches(['\u{feff}', '\r']);
        let check =
            format!("grep -q{}F -- {} {}", if bare == line { 'x' } else { 'w' }, shell_quote(bare), shell_quote(file));
        Some(check)
            .filter(|_| is_said && !has(statement, "negation") && settings.last().is_none_or(|(next, ..)| *next < size))
    }

    fn text_of(&self, path: &str) -> Option<String> {
        let Opened::File(file) = self.prober.open(&self.workspace.join(Path::new(path)))? else { return None };
        std::io::read_to_string(file.take(MOST_BYTES)).ok()
    }
}
