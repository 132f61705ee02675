//! `prentice memory`.

use std::process::ExitCode;

use anyhow::Result;
use console::style;
use prentice_agent::Agent;
use prentice_agent::learn::check::Verdict;
use prentice_agent::learn::gate::{Admitted, Draft, Revision};
use prentice_agent::learn::log::Change;
use prentice_agent::learn::record::{Proposal, Record, Source, Status};
use prentice_agent::learn::{Memory, day, markdown};
use prentice_core::text::{count, one_line};
use serde_json::json;

use crate::arguments::{Fields, MemoryAction};
use crate::print::{dim, faint, hang, inert, print, print_json, tell};
use crate::reports::list;
use crate::watcher::Watcher;

pub async fn memory(agent: &Agent, action: Option<MemoryAction>, watcher: Watcher, json: bool) -> Result<ExitCode> {
    let written = |verb: &str, admitted: Admitted| {
        admitted.remarks.iter().for_each(|remark| tell(&dim(&format!("Not verified: {remark}."))));
        if json {
            print_json(&admitted.record)
        } else {
            print(&inert(&format!("{verb}: {}", admitted.tell())))
        }
        admitted.rivals.iter().take(3).for_each(|rival| tell(&dim(&format!("Similar: {}", rival.brief()))));
        Ok(agent.embed_later().map(|()| ExitCode::SUCCESS)?)
    };
    match action.unwrap_or(MemoryAction::List { all: false }) {
        MemoryAction::List { all } => records(&agent.memory()?, all, json),
        MemoryAction::Show { id } => show(&agent.memory()?, &id, json),
        MemoryAction::Add { lemma, fields } => {
            let Revision { category, applies_to, check, everywhere, .. } = fields.into();
            let (category, applies_to) = (category.unwrap_or_default(), applies_to.unwrap_or_default());
            let draft = Draft { category, applies_to, lemma: lemma.join(" "), check, everywhere, workspace: None };
            written("Remembered", agent.memory()?.add(draft).await?)
        }
        MemoryAction::Edit { id, lemma, fields } => {
            let revision = Revision { lemma: (!lemma.is_empty()).then(|| lemma.join(" ")), ..fields.into() };
            written("Edited", agent.memory()?.edit(&id, revision).await?)
        }
        MemoryAction::Accept { id } => written("Accepted", agent.memory()?.settle(&id, true).await?),
        MemoryAction::Decline { id } => written("Declined", agent.memory()?.settle(&id, false).await?),
        MemoryAction::Forget { ids } => list(&watcher.until(agent.forget(&ids).await)?, json, "", |id| {
            format!("Erased {id}. `prentice search` shows whether a conversation still retells it.")
        }),
        MemoryAction::Check { ids } => check(watcher.until(agent.check_memory(&ids).await)?, json),
        MemoryAction::Log { id, limit } => log(&agent.memory()?.log(id.as_deref(), limit)?, json),
        MemoryAction::Revert { change } => log(&agent.memory()?.revert(&change)?, json),
        MemoryAction::Export if json => records(&agent.memory()?, true, json),
        MemoryAction::Export => {
            list(&[markdown::write(&agent.memory()?.records()?)], false, "", |text| text.trim_end().into())
        }
        MemoryAction::Import { file } => {
            crate::search::imported(&watcher.until(agent.import_memory(&file).await)?, "record", json)
        }
    }
}

impl From<Fields> for Revision {
    fn from(Fields { category, applies_to, check, everywhere, here }: Fields) -> Self {
        Self { category, applies_to, lemma: None, check, everywhere: (everywhere || here).then_some(everywhere) }
    }
}

fn status(status: Status) -> String {
    let word = style(format!("{:<11}", status.to_string()));
    match status {
        Status::Verified => word.green(),
        Status::Provisional => word,
        Status::Stale => word.yellow(),
        Status::Superseded => word.dim(),
    }
    .to_string()
}

/// By where they hold, with this folder's last, nearest the prompt.
fn records(memory: &Memory, all: bool, json: bool) -> Result<ExitCode> {
    let mut records = memory.records()?;
    if !json {
        records.retain(|record| all || record.status != Status::Superseded);
        records.sort_by_cached_key(|record| (memory.holds_here(record), record.scope().map(String::from)));
    }
    let line = |record: &Record| {
        let mark = if record.proposal.is_some() { " (a change is proposed)" } else { "" };
        let lead = format!(
            "  {}  {}  {}  ",
            record.id,
            status(record.status),
            faint(&format!("{:<10}", record.category.to_string()))
        );
        hang(&lead, &format!("{}{mark}", record.lemma))
    };
    if json || records.is_empty() {
        return list(
            &records,
            json,
            "Memory is empty. Try:  prentice run \"Remember that I prefer metric units\"",
            line,
        );
    }
    for group in records.chunk_by(|a, b| a.scope() == b.scope()) {
        print(&style(inert(group[0].scope().unwrap_or("Everywhere"))).bold().to_string());
        group.iter().for_each(|record| print(&line(record)));
    }
    Ok(ExitCode::SUCCESS)
}

fn show(memory: &Memory, id: &str, json: bool) -> Result<ExitCode> {
    let record = memory.get(id)?;
    let (id, uses, history) = (&record.id, memory.store.uses(&record.id)?, memory.log(Some(id), u32::MAX)?);
    if json {
        let mut shown = serde_json::to_value(&record)?;
        (shown["uses"], shown["history"]) = (json!(uses), json!(history));
        print_json(&shown);
        return Ok(ExitCode::SUCCESS);
    }
    print(&format!("{}\n", style(inert(&record.lemma)).bold()));
    let demoted = if record.is_demoted { ", demoted" } else { "" };
    let proposal = record.proposal.as_ref().map(|proposal| match proposal {
        Proposal::Delete => format!("delete it. `prentice memory accept {id}` or `decline {id}`"),
        Proposal::Replace(new) => {
            format!("“{}”, for “{}”. `prentice memory accept {id}` or `decline {id}`", new.lemma, new.applies_to)
        }
    });
    let good = uses.iter().filter(|one| one.is_good).count();
    for (label, text) in [
        (
            "Record",
            Some(format!("{id}, a {}; {}{demoted}, confidence {}", record.category, record.status, record.confidence)),
        ),
        ("Source", Some(record.attribution())),
        ("Holds", Some(record.scope().map_or("everywhere".into(), |folder| format!("in {folder}")))),
        ("For", Some(record.applies_to.clone()).filter(|text| !text.is_empty())),
        ("Check", record.check.clone()),
        ("Used", (!uses.is_empty()).then(|| format!("in {}, of which {good} went well", count(uses.len(), "task")))),
        ("Newer", record.superseded_by.clone()),
        ("Proposed", proposal),
    ] {
        text.iter().for_each(|text| print(&hang(&faint(&format!("{label:<10}")), text)));
    }
    evidence(&record.provenance);
    print(&format!("\n{}", style("History").bold()));
    log(&history, false)
}

pub fn evidence(sources: &[Source]) {
    sources.first().iter().for_each(|_| print(&format!("\n{}", style("Evidence").bold())));
    for source in sources {
        let place = source.conversation.as_ref().map(|id| format!(" of conversation {id}")).unwrap_or_default();
        print(&faint(&format!(
            "{}{place}, {}{}",
            source.cite,
            day(source.time),
            if source.failed { ", failed" } else { "" }
        )));
        source.command.lines().for_each(|line| print(&format!("  {}", style(inert(line)).cyan())));
        source.text.lines().for_each(|line| print(&format!("  {} {}", faint("│"), inert(line))));
    }
}

fn check(checked: Vec<(Record, Verdict)>, json: bool) -> Result<ExitCode> {
    #[derive(serde::Serialize)]
    struct Checked {
        #[serde(flatten)]
        record: Record,
        #[serde(flatten)]
        verdict: Verdict,
    }
    let checked: Vec<_> = checked.into_iter().map(|(record, verdict)| Checked { record, verdict }).collect();
    list(&checked, json, "No record has a check.", |Checked { record, verdict }| {
        let (mark, why) = match verdict {
            Verdict::Holds => (style("✓").green(), String::new()),
            Verdict::Fails(why) => (style("✗").red(), format!("\n  stale: {why}")),
            Verdict::Unconfirmed(why) => (style("?").yellow(), format!("\n  unconfirmed: {why}")),
        };
        format!("{mark} {}  {}{}", record.id, inert(&record.lemma), faint(&why))
    })
}

fn log(changes: &[Change], json: bool) -> Result<ExitCode> {
    list(changes, json, "Memory has not changed yet.", |Change { change, time, actor, action, id, lemma }| {
        let lead = format!("{change:>4}  {}  {id}  {action:<11}  ", faint(&format!("{}  {actor:<7}", day(*time))));
        hang(&lead, &one_line(lemma, 24))
    })
}
