//! A small model knows the common commands but not when to use which. Like a person with a cheat
//! sheet, it does much better with the entry that bears on the request in front of it.

use std::path::Path;

use super::shell::{Kind, LISTING, MISSING, START, WHOLE};

const SHEET: &str = include_str!("../prompts/recipes.md");
const PLACEHOLDERS: &str = "ADDRESS COLUMN DIR ENDING EXT FILE FIRST KEY NEW OLD OTHER SOURCE SUM TARGET TEXT WORD";
const SHOWN: usize = 2;

/// What a request names, in the order in which it names them.
struct Named<'a> {
    files: Vec<&'a str>,
    new: Option<&'a str>,
    folder: Option<&'a str>,
    /// An extension, and the folder of the first file that has it.
    extension: Option<(&'a str, &'a str)>,
}

/// In lower case, singular, between spaces, with figures, quotations and file names reduced.
fn normalise(text: &str) -> String {
    let text = text
        .to_lowercase()
        .replace(['“', '”'], "\"")
        .replace(" '", " \"")
        .replace("' ", "\" ")
        .replace('%', " percent")
        .replace("add up", "addup");
    let unquoted: Vec<_> =
        text.split('"').enumerate().map(|(index, part)| if index % 2 == 0 { part } else { "@quote" }).collect();
    let mut words = String::from(" ");
    for word in unquoted
        .join(" ")
        .split_whitespace()
        .filter_map(|word| word.trim_end_matches(|c: char| !c.is_alphanumeric()).rsplit('.').next())
    {
        for part in word.split(|c: char| !c.is_alphanumeric() && c != '@').filter(|part| !part.is_empty()) {
            let singular = part.strip_suffix("ies").map(|stem| format!("{stem}y"));
            let singular =
                singular.unwrap_or_else(|| part.strip_suffix('s').filter(|stem| stem.len() > 2).unwrap_or(part).into());
            words += if singular.parse::<u64>().is_ok() { "@number" } else { &singular };
            words.push(' ');
        }
    }
    words
}

impl<'a> Named<'a> {
    fn find(request: &str, words: &str, context: &'a str) -> Self {
        let marked = |mark: &'static str| context.lines().filter_map(move |line| line.strip_suffix(mark.trim_end()));
        let place = |path: &&str| {
            request.to_lowercase().find(&path.trim_end_matches('/').rsplit('/').next().unwrap_or(path).to_lowercase())
        };
        let mut files: Vec<_> = marked(WHOLE).chain(marked(START)).collect();
        files.sort_by_key(place);
        let listed: Vec<_> = context
            .lines()
            .next()
            .and_then(|line| line.strip_prefix(LISTING))
            .unwrap_or_default()
            .split(", ")
            .collect();
        let is_named = |path: &&str| {
            Path::new(path).file_name().is_some_and(|name| words.contains(&normalise(&name.to_string_lossy())))
        };
        let folder = listed.iter().copied().filter(|path| path.ends_with('/')).filter(is_named).min_by_key(place);
        let new = marked(MISSING).next();
        let extension = listed.iter().map(|path| Path::new(path.trim_matches('\''))).find_map(|path| {
            let extension = path.extension()?.to_str().filter(|extension| words.contains(&normalise(extension)))?;
            Some((extension, path.parent()?.to_str()?)).filter(|_| files.is_empty() && new.is_none())
        });
        Self { files, new, folder: folder.map(|folder| folder.trim_end_matches('/')), extension }
    }

    fn cues(&self) -> String {
        let present = [
            !self.files.is_empty(),
            self.files.len() > 1,
            self.new.is_some(),
            self.folder.is_some(),
            self.extension.is_some(),
        ];
        ["@file ", "@files ", "@new ", "@folder ", "@type "]
            .iter()
            .zip(present)
            .filter(|(_, present)| *present)
            .map(|(cue, _)| *cue)
            .collect()
    }

    /// Puts in the names that are known. The rest stay in capitals, for the model.
    fn fill(&self, command: &str) -> String {
        let quote = |name: &str| {
            if name.chars().all(|c| c.is_alphanumeric() || "._-/$".contains(c)) {
                name.into()
            } else {
                format!("'{}'", name.replace('\'', r"'\''"))
            }
        };
        let (file, other) = (self.files.first().copied(), self.files.get(1).copied());
        let source =
            self.extension.map(|(_, folder)| if folder.is_empty() { String::new() } else { quote(folder) + "/" });
        let target = self.folder.filter(|folder| {
            self.extension.is_none_or(|(_, source)| source != *folder)
                && file.is_none_or(|file| !Path::new(file).starts_with(folder))
        });
        let names = [
            ("FILE", file.map(quote)),
            ("OTHER", other.map(quote)),
            ("NEW", self.new.or(file.filter(|_| command.starts_with("sort"))).map(quote)),
            ("DIR", Some(quote(self.folder.unwrap_or(".")))),
            ("EXT", self.extension.map(|(extension, _)| quote(extension))),
            ("SOURCE", source),
            ("TARGET", target.map(quote)),
        ];
        let is_capital = |c: char| c.is_ascii_uppercase();
        let fill = |piece: &str| {
            let (slot, rest) = piece.split_at(piece.trim_end_matches(|c| !is_capital(c)).len());
            names
                .iter()
                .find(|(name, _)| *name == slot)
                .and_then(|(_, value)| value.clone())
                .unwrap_or_else(|| slot.into())
                + rest
        };
        command.split_inclusive(|c| !is_capital(c)).map(fill).collect()
    }
}

/// The sheet's words in capitals that are still in `command`.
pub fn placeholders(command: &str) -> impl Iterator<Item = &str> {
    command
        .split(|c: char| !c.is_alphanumeric() && c != '_')
        .filter(|word| PLACEHOLDERS.split(' ').any(|known| known == *word))
}

/// The entries of these kinds that fit `request` best. If they fit well, `kinds` is narrowed to theirs.
pub fn for_request(request: &str, context: &str, kinds: &mut Vec<Kind>) -> Vec<String> {
    let words = normalise(request);
    let named = Named::find(request, &words, context);
    let words = words + &named.cues();
    let has = |group: &str| group.split(", ").any(|phrase| words.contains(&format!(" {phrase} ")));
    let mut fitting = Vec::new();
    for section in SHEET.split("\n## ") {
        let Some(kind) = kinds.iter().copied().find(|kind| section.starts_with(&format!("{kind:?}"))) else { continue };
        for line in section.lines().filter_map(|line| line.strip_prefix("- ")) {
            if let [purpose, cues, command] = line.splitn(3, " | ").collect::<Vec<_>>()[..]
                && cues.split(" + ").all(has)
            {
                fitting.push((cues.split(" + ").count(), kind, format!("{purpose}: {}", named.fill(command))));
            }
        }
    }
    let best = fitting.iter().map(|(groups, ..)| *groups).max().unwrap_or(0);
    fitting.retain(|(groups, ..)| *groups == best);
    fitting.truncate(SHOWN);
    kinds.retain(|kind| best < 2 || *kind == Kind::Script || fitting.iter().any(|(_, fitted, _)| fitted == kind));
    fitting.into_iter().map(|(.., tip)| tip).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_most_specific_entry_comes_with_the_names_filled_in_as_text() {
        let tips = for_request("Gather the WAVs into out", "Files: 'my in/a.wav', out/", &mut vec![Kind::Change]);
        assert_eq!(tips, ["move the files of one type: mkdir -p out && mv 'my in'/*.wav out/"]);
        assert_eq!(for_request("Thanks!", "Files: none", &mut vec![Kind::Look, Kind::Change]), [""; 0]);
    }
}
