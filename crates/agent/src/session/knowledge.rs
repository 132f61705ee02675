//! Memory, skills and search in a conversation: each thing with its evidence, and the way to take it back.

use prentice_core::protocol::{Choice, Event};
use prentice_core::text::{escaped, fenced, one_line, paragraphs};
use prentice_learn::gate::Draft;
use prentice_learn::record::{Record, Source, Status};
use prentice_learn::skills::Skill;
use prentice_learn::{Memory, day};
use prentice_store::search::{Kind, Query};

use super::Session;
use super::conversation::ago;
use super::slash::split;
use crate::memory::{Hit, search};
use crate::{Error, Result};

const MOST_LISTED: usize = 2000;

fn evidence(sources: &[Source]) -> String {
    let source = |source: &Source| {
        let shown = paragraphs([&*source.command, &source.text]).replace("\n\n", "\n");
        format!(
            "\n*{}, {}{}*\n{}",
            source.cite,
            day(source.time),
            if source.failed { ", failed" } else { "" },
            fenced("", &shown)
        )
    };
    sources.iter().map(source).collect()
}

fn of_record(record: &Record) -> String {
    let Record { id, category, status, confidence, .. } = record;
    let check =
        record.check.as_ref().map(|check| format!("\n*Its check*\n{}", fenced("sh", check))).unwrap_or_default();
    let facts = escaped(&format!("{id}, a {category}; {status}, confidence {confidence}; {}", record.attribution()));
    format!("**{}**\n{facts}{}{check}", escaped(&record.lemma), evidence(&record.provenance))
}

fn of_skill(skill: &Skill) -> String {
    format!(
        "**{}**, {}\n{}{}",
        escaped(&skill.name),
        skill.status(),
        escaped(&skill.description),
        evidence(&skill.provenance)
    )
}

/// The evidence for each record and skill that `text` tells of, and the command that takes back its last change.
/// What stands in quotes is a record's own words, and names nothing.
fn named_in(memory: &Memory, text: &str) -> Vec<(String, String)> {
    let unquoted = Vec::from_iter(
        text.split('“')
            .enumerate()
            .filter_map(|(at, part)| if at == 0 { Some(part) } else { Some(part.rsplit_once('”')?.1) }),
    );
    let record = |part: &&str| {
        let id = part.strip_prefix(" (")?.split(", ").next()?;
        let change = memory.log(Some(id), 1).ok()?.pop()?.change;
        Some((memory.get(id).as_ref().map(of_record).unwrap_or_default(), format!("/memory revert {change}")))
    };
    let skill = |rest: &str| {
        let skill = memory
            .skills()
            .get(split(rest).0)
            .ok()
            .filter(|(skill, _)| rest.starts_with(&format!("{} (", skill.name)))?
            .0;
        Some((of_skill(&skill), format!("/skills revert {}", skill.name)))
    };
    let skills = unquoted
        .iter()
        .flat_map(|part| part.split("the skill ").skip(1).filter(move |_| !part.contains("confirmed the skill")));
    unquoted.iter().filter_map(record).chain(skills.filter_map(skill)).collect()
}

impl Session {
    /// A line on memory, with what stands behind it.
    pub(super) fn explain(&self, text: &str) -> Event {
        let (evidence, undo): (Vec<_>, Vec<_>) =
            self.agent.memory().iter().flat_map(|memory| named_in(memory, text)).unzip();
        let is_change = text.starts_with("Learned") || text.starts_with("Remembered");
        Event::Memory {
            text: text.into(),
            evidence: paragraphs(evidence.iter().map(String::as_str)),
            undo: if is_change { undo } else { Vec::new() },
        }
    }

    pub(super) async fn memory(&self, rest: &str) -> Result<()> {
        let memory = self.agent.memory()?;
        match split(rest) {
            ("", _) => {
                let records = memory
                    .records()?
                    .into_iter()
                    .rev()
                    .filter(|record| record.status != Status::Superseded && memory.holds_here(record));
                let choices = records.take(MOST_LISTED).map(|record| Choice {
                    preview: of_record(&record),
                    ..Choice::new(
                        &record.lemma,
                        &format!("{} {}", record.status, record.category),
                        format!("/memory show {}", record.id),
                    )
                });
                self.menu(
                    "Memory",
                    choices.collect(),
                    "Memory is empty. Say “Remember that…”, or let it learn from your tasks.",
                );
            }
            ("show", id) => {
                let record = memory.get(id)?;
                self.page(format!("{}\n`/memory forget {}` erases it.", of_record(&record), record.id));
            }
            ("add", lemma) => {
                let (category, applies_to) = Default::default();
                let draft =
                    Draft { category, applies_to, lemma: lemma.into(), check: None, everywhere: None, workspace: None };
                self.agent.events.memory(format!("Remembered: {}", memory.add(draft).await?.tell()));
                self.agent.embed_later()?;
            }
            ("revert", id) => {
                memory
                    .revert(id)?
                    .iter()
                    .for_each(|change| self.page(escaped(&format!("“{}” is {}.", change.lemma, change.action))));
            }
            ("forget", id) => self.page(format!("Erased {}.", self.agent.forget(&[id.into()]).await?.join(", "))),
            (verb @ ("accept" | "decline"), id) => {
                self.page(escaped(&format!("Now {}.", memory.settle(id, verb == "accept").await?.record.brief())))
            }
            _ => return self.find(rest, &[Kind::Records]).await,
        }
        Ok(())
    }

    pub(super) fn skills(&self, rest: &str) -> Result<()> {
        let memory = self.agent.with_skills()?;
        let skills = memory.skills();
        match split(rest) {
            ("", _) => {
                let choices = skills.all()?.into_iter().map(|skill| Choice {
                    preview: of_skill(&skill),
                    ..Choice::new(&skill.name, skill.status(), format!("/skills show {}", skill.name))
                });
                self.menu("Skills", choices.collect(), "There are no skills yet.");
            }
            ("revert", name) => self.page(format!(
                "{} {}.",
                if skills.revert(name, None)?.is_some() { "Reverted" } else { "Removed" },
                escaped(name)
            )),
            ("remove", name) => self.page(
                skills
                    .remove(name)
                    .map(|()| format!("Removed {0}. `/skills revert {0}` brings it back.", escaped(name)))?,
            ),
            ("show", name) | (name, "") => {
                let (skill, bundle) = skills.get(name)?;
                let manifest = bundle.manifest().map(|(_, file)| file.text()).unwrap_or_default();
                let script = skill
                    .script
                    .as_ref()
                    .map(|path| fenced(path.rsplit('.').next().unwrap_or_default(), &bundle.0[path].text()));
                self.page(paragraphs([
                    &*of_skill(&skill),
                    manifest.splitn(3, "---").last().unwrap_or_default().trim(),
                    &script.unwrap_or_default(),
                ]));
            }
            _ => return Err(Error::Usage("Write /skills, or /skills show, revert or remove with a name.".into())),
        }
        self.offer_commands()
    }

    pub(super) async fn find(&self, words: &str, kinds: &[Kind]) -> Result<()> {
        let (memory, query) =
            (self.agent.with_skills()?, Query::parse(words).map_err(|error| Error::Usage(error.to_string()))?);
        let hits = search(&memory, query.among(&memory.scopes), kinds, 40).await?.into_iter().map(|hit| match hit {
            Hit::Message(message) => Choice {
                preview: fenced("", prentice_core::text::head(&message.text, 1000)),
                ..Choice::new(
                    &one_line(&message.text, 60),
                    &format!("{}, {}", message.speaker(), ago(message.time)),
                    format!("/resume {}", message.conversation),
                )
            },
            Hit::Record { id, text, .. } => Choice {
                preview: memory.get(&id).as_ref().map(of_record).unwrap_or_default(),
                ..Choice::new(&text, "memory", format!("/memory show {id}"))
            },
            Hit::Skill { id, text, .. } => {
                Choice { preview: escaped(&text), ..Choice::new(&id, "skill", format!("/skills show {id}")) }
            }
        });
        self.menu("Found", hits.collect(), "Nothing has any of these words.");
        Ok(())
    }
}
