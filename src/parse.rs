//! Reads the command line, with the two rules that clap cannot be told.

use std::ffi::OsString;

use clap::{Args, CommandFactory, FromArgMatches};

use crate::arguments::{Arguments, How};

pub fn arguments() -> Arguments {
    let words = set_apart(std::env::args_os().collect());
    let mut root = Arguments::command();
    let matches = root.try_get_matches_from_mut(words).unwrap_or_else(|error| error.exit());
    // A sandbox or a cap that was asked for must not be dropped in silence.
    let is_given = |id: &str| {
        !["json", "help", "version"].contains(&id)
            && matches.value_source(id) == Some(clap::parser::ValueSource::CommandLine)
    };
    if let Some(command) =
        matches.subcommand_name().filter(|_| root.get_arguments().any(|one| is_given(one.get_id().as_str())))
    {
        root.error(clap::error::ErrorKind::ArgumentConflict, format!("options go after `{command}`")).exit();
    }
    Arguments::from_arg_matches(&matches).unwrap_or_else(|error| error.exit())
}

/// After `skills run NAME`, an option that is not Prentice's is the script's, and goes behind `--`.
fn set_apart(mut words: Vec<OsString>) -> Vec<OsString> {
    let mut commands = words.iter().enumerate().skip(1).filter(|(_, word)| *word != "--json");
    if let (Some((_, first)), Some((at, second))) = (commands.next(), commands.next())
        && (first == "skills" && second == "run")
    {
        let known = How::augment_args(clap::Command::new(""));
        let (mut rest, mut theirs) = (words.split_off(at + 1).into_iter(), vec!["--".into()]);
        while let Some(word) = rest.next() {
            let option = word
                .to_str()
                .and_then(|word| word.strip_prefix("--"))
                .map(|option| option.split_once('=').map_or((option, false), |(name, _)| (name, true)));
            let own = option.and_then(|(name, _)| known.get_arguments().find(|known| known.get_long() == Some(name)));
            match (option, own) {
                (Some(("", _)), _) => theirs.extend(rest.by_ref()),
                (Some(("json" | "help", _)), _) | (Some((_, true)), Some(_)) => words.push(word),
                (_, Some(own)) => words
                    .extend([word].into_iter().chain(own.get_action().takes_values().then(|| rest.next()).flatten())),
                _ if theirs.len() == 1 && (word == "-m" || word == "-h") => {
                    words.extend([word].into_iter().chain(rest.next()))
                }
                _ => theirs.push(word),
            }
        }
        words.extend(theirs);
    }
    words
}
