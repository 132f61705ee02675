//! A first look at the workspace for a small model, which would guess rather than look.

use std::ffi::OsStr;
use std::io::BufRead;
use std::path::Path;

use prentice_core::dialect::shell::{LISTING, MISSING, START, WHOLE};
use prentice_core::environment::Opened;
use prentice_core::text::text_reader;
use prentice_core::text::{decode, head};

use crate::workspace::Workspace;

const SEARCHED: usize = 2000;
const LISTED: usize = 30;
const NOISE: [&str; 5] = [".git/", "node_modules/", "target/", "__pycache__/", ".venv/"];
/// A word with one of these endings is taken for a file's name, not for a domain or a typo.
const EXTENSIONS: &str = "txt md csv tsv json yaml yml toml ini conf cfg log html xml css js py sh bak gz tgz tar zip";

/// Its files, the start of those that `task` names, and which of the names are new.
pub fn survey(workspace: &Workspace, task: &str) -> String {
    let mut paths = list(workspace);
    let words =
        task.split(|c: char| !c.is_alphanumeric() && !"._-/~".contains(c)).map(|word| word.trim_end_matches('.'));
    let is_file_name = |word: &&str| {
        word.rsplit_once('.')
            .is_some_and(|(stem, ending)| !stem.is_empty() && EXTENSIONS.split(' ').any(|known| known == ending))
    };
    let mut missing = Vec::new();
    for name in words.filter(|word| !word.starts_with("//")).filter(is_file_name) {
        if !paths.iter().any(|path| path.to_lowercase().ends_with(&name.trim_start_matches("./").to_lowercase())) {
            if workspace.peek(Path::new(name)).is_some() { &mut paths } else { &mut missing }.push(name.to_owned());
        }
    }
    let named_by = |part: fn(&Path) -> Option<&OsStr>, least: usize| -> Vec<&String> {
        let is_named = |path: &&String| {
            part(Path::new(path))
                .and_then(OsStr::to_str)
                .is_some_and(|word| word.len() >= least && mentions(task, word))
        };
        paths.iter().filter(is_named).collect()
    };
    let named = Some(named_by(Path::file_name, 1))
        .filter(|named| !named.is_empty())
        .unwrap_or_else(|| named_by(Path::file_stem, 4));
    let previews = named.iter().filter_map(|path| match workspace.peek(Path::new(path))? {
        Opened::File(file) => Some(preview(path, text_reader(file))),
        Opened::Folder(_) => None,
    });
    let lines = [listing(&paths, &named)]
        .into_iter()
        .chain(previews.take(2))
        .chain(missing.iter().map(|name| format!("{name}{MISSING}")));
    lines.collect::<Vec<_>>().join("\n")
}

/// Shallow paths first. Those of folders end in `/`.
fn list(workspace: &Workspace) -> Vec<String> {
    let (mut paths, mut next) = (vec![String::new()], 0);
    while let Some(folder) = paths.get(next).cloned().filter(|_| paths.len() < SEARCHED) {
        if (folder.is_empty() || folder.ends_with('/'))
            && let Some(Opened::Folder(names)) = workspace.peek(Path::new(&folder))
        {
            paths.extend(
                names.into_iter().filter(|name| !NOISE.contains(&name.as_str())).map(|name| format!("{folder}{name}")),
            );
        }
        next += 1;
    }
    paths.split_off(1)
}

fn mentions(task: &str, word: &str) -> bool {
    let (task, word) = (task.to_lowercase(), word.to_lowercase());
    let is_in_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
    task.match_indices(&word).any(|(at, _)| {
        !task.split_at(at).0.ends_with(is_in_word) && !task.split_at(at + word.len()).1.starts_with(is_in_word)
    })
}

/// What the task names, then the top folder's entries and the first few of each other folder.
fn listing(paths: &[String], named: &[&String]) -> String {
    let mut listed: Vec<_> = named.iter().copied().take(LISTED / 3).collect();
    for path in paths {
        let siblings = listed.iter().filter(|other| Path::new(other).parent() == Path::new(path).parent()).count();
        if listed.len() < LISTED
            && !listed.contains(&path)
            && (siblings < 4 || !path.trim_end_matches('/').contains('/'))
        {
            listed.push(path);
        }
    }
    listed.sort();
    let quote = |path: &&String| if path.contains(' ') { format!("'{path}'") } else { (*path).clone() };
    let names: Vec<_> = listed.iter().map(quote).chain((listed.len() < paths.len()).then(|| "...".into())).collect();
    format!("{LISTING}{}", if names.is_empty() { "none".into() } else { names.join(", ") })
}

/// A short file whole, or else its first lines. A table's columns are numbered, since the model miscounts them.
pub fn preview(name: &str, text: impl BufRead) -> String {
    let show = |line: Vec<u8>| {
        if line.contains(&0) { "(binary)".into() } else { head(decode(&line).trim_end(), 30).to_owned() }
    };
    let lines: Vec<_> = text.take(64 << 10).split(b'\n').map_while(Result::ok).take(11).map(show).collect();
    let header = lines
        .first()
        .filter(|_| name.to_lowercase().ends_with(".csv"))
        .into_iter()
        .flat_map(|header| header.split(','));
    let columns: Vec<_> = header.zip(1..).map(|(column, number)| format!("{number}={column}")).collect();
    let columns = if columns.is_empty() { String::new() } else { format!("\nColumns: {}", columns.join(", ")) };
    match lines.len() {
        ..=10 => format!("{name}{WHOLE}{}{columns}", lines.join("\n")),
        _ => format!("{name}{START}{}\n...{columns}", lines[..3].join("\n")),
    }
}
