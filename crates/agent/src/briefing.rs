//! What the model is told besides the user's words.

use std::io::{self, BufRead, Read};
use std::path::Path;

use prentice_core::dialect::shell::PREVIEWS;
use prentice_core::environment::{Access, Mode, Opened};
use prentice_core::history::Entry;
use prentice_core::protocol::Events;
use prentice_core::text::{decode, head, head_and_tail, paragraphs};
use prentice_core::tool::Captured;
use prentice_shell::{Capture, Setup};
use prentice_tools::text_reader;

use crate::workspace::Workspace;

const LARGEST_INPUT: u64 = 1 << 30;
const LISTED: usize = 30;

/// The fixed prefix. `AGENTS.md` files count from the repository's root down to the workspace.
pub fn start(workspace: &Workspace, root: &Path, limit: usize, events: &Events) -> Entry {
    let depth = root.ancestors().position(|folder| folder.join(".git").exists()).unwrap_or(0);
    let (mut orders, mut room) = (Vec::new(), limit);
    for folder in root.ancestors().take(depth + 1) {
        let mut names = prentice_shell::files::entries(folder)
            .filter(|path| path.file_name().is_some_and(|name| name.eq_ignore_ascii_case("AGENTS.md")));
        let Some((path, Some(Opened::File(file)))) = names.next().map(|path| (path.clone(), workspace.peek(&path)))
        else {
            continue;
        };
        let mut bytes = Vec::new();
        let _ = text_reader(file).take(1 << 20).read_to_end(&mut bytes);
        let text = decode(&bytes).replace("\r\n", "\n");
        let (shown, name) = (head(text.trim(), room), path.strip_prefix(root).unwrap_or(&path).display());
        let is_cut = shown.len() < text.trim().len();
        if is_cut {
            events.notice(format!(
                "{name} is over {limit} tokens. The model gets its start and is told to read the rest."
            ));
        }
        room -= prentice_core::text::tokens(shown).min(room);
        let rest = if is_cut { "\n[cut; read the rest of the file]" } else { "" };
        orders.extend(
            (!text.trim().is_empty()).then(|| format!("The user's standing orders, from {name}:\n{shown}{rest}")),
        );
    }
    Entry::Start {
        system: include_str!("prompts/solver.md").trim().into(),
        orders: paragraphs(orders.iter().rev().map(String::as_str)),
    }
}

/// What varies between tasks, and so is not in the prefix.
pub fn situation(root: &Path, mode: Mode, granted: &[Access]) -> String {
    let mode = match mode {
        Mode::ReadOnly => " The sandbox is read-only.",
        Mode::Workspace => "",
        Mode::Full => " The sandbox is off.",
    };
    let granted: Vec<_> = granted.iter().map(Access::to_string).collect();
    let granted = if granted.is_empty() { String::new() } else { format!(" Granted: {}.", granted.join(", ")) };
    format!(
        "[{}. {}, in {}.{mode}{granted}]",
        jiff::ZonedDateTime::now().strftime("%a %F %R %Z"),
        std::env::consts::OS,
        root.display()
    )
}

/// Keeps piped input for `recall`, and as a file for commands. Gives it with the words that present it.
pub fn attach(
    input: impl Read,
    setup: &Setup,
    number: u32,
    limit: usize,
    small: bool,
) -> io::Result<Option<(Captured, String)>> {
    let path = setup.temp.join("input");
    let _ = std::fs::remove_file(&path);
    match io::copy(&mut input.take(LARGEST_INPUT + 1), &mut std::fs::File::create_new(&path)?)? {
        0 => return Ok(None),
        ..=LARGEST_INPUT => {}
        _ => return Err(io::Error::other("it is over 1 GB; save it as a file and name that")),
    }
    let mut capture = Capture::new(setup.outputs.clone());
    io::copy(&mut text_reader(std::fs::File::open(&path)?), &mut capture)?;
    let body = capture.take(true);
    let shown = match small {
        true => preview("$TMPDIR/input", body.text.as_bytes()),
        false => {
            let text =
                head_and_tail(&body, limit, &format!("input:{number}")).replace("</attachment>", "<\\/attachment>");
            format!("<attachment file=\"$TMPDIR/input\">\n{}\n</attachment>", text.trim_end())
        }
    };
    Ok(Some((body, shown)))
}

/// For a small model, which guesses rather than looks: the workspace's files, and the start of those that `task` names.
pub fn survey(workspace: &Workspace, task: &str) -> String {
    let mut paths = vec![String::new()];
    let mut next = 0;
    while let Some(folder) = paths.get(next).cloned().filter(|_| paths.len() < 2000) {
        if let Some(Opened::Folder(names)) =
            (folder.is_empty() || folder.ends_with('/')).then(|| workspace.peek(Path::new(&folder))).flatten()
        {
            let is_noise = |name: &String| {
                [".git/", "node_modules/", "target/", "__pycache__/", ".venv/"].contains(&name.as_str())
            };
            paths.extend(names.into_iter().filter(|name| !is_noise(name)).map(|name| format!("{folder}{name}")));
        }
        next += 1;
    }
    paths.remove(0);
    let task = task.to_lowercase();
    let mentions = |word: &str| {
        let is_edge = |c: Option<char>| !c.is_some_and(|c| c.is_ascii_alphanumeric() || c == '_');
        task.match_indices(&word.to_lowercase()).any(|(at, found)| {
            is_edge(task.split_at(at).0.chars().next_back())
                && is_edge(task.split_at(at + found.len()).1.chars().next())
        })
    };
    let named_by = |part: fn(&Path) -> Option<&std::ffi::OsStr>, least: usize| -> Vec<&String> {
        paths
            .iter()
            .filter(|path| {
                part(Path::new(path))
                    .and_then(|part| part.to_str())
                    .is_some_and(|word| word.len() >= least && mentions(word))
            })
            .collect()
    };
    let named = Some(named_by(Path::file_name, 1))
        .filter(|named| !named.is_empty())
        .unwrap_or_else(|| named_by(Path::file_stem, 4));
    // What the task names comes first, then each folder's first few entries, shallow ones first.
    let mut listed: Vec<_> = named.iter().copied().take(LISTED / 3).collect();
    for path in &paths {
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
    let previews = named.iter().filter_map(|path| match workspace.peek(Path::new(path))? {
        Opened::File(file) => Some(preview(path, text_reader(file))),
        Opened::Folder(_) => None,
    });
    let files = format!("Files: {}", if names.is_empty() { "none".into() } else { names.join(", ") });
    [files].into_iter().chain(previews.take(2)).collect::<Vec<_>>().join("\n")
}

fn preview(name: &str, text: impl BufRead) -> String {
    let lines = text.take(64 << 10).split(b'\n').map_while(Result::ok).take(11);
    let lines: Vec<_> = lines
        .map(|line| if line.contains(&0) { "(binary)".into() } else { head(decode(&line).trim_end(), 30).to_owned() })
        .collect();
    let header = lines
        .first()
        .filter(|_| name.to_lowercase().ends_with(".csv"))
        .into_iter()
        .flat_map(|header| header.split(','));
    let columns: Vec<_> = header.zip(1..).map(|(column, number)| format!("{number}={column}")).collect();
    let columns = if columns.is_empty() { String::new() } else { format!("\nColumns: {}", columns.join(", ")) };
    match lines.len() {
        ..=10 => format!("{name}{}{}{columns}", PREVIEWS[0], lines.join("\n")),
        _ => format!("{name}{}{}\n...{columns}", PREVIEWS[1], lines[..3].join("\n")),
    }
}
