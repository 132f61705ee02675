//! Catching an answer that says a file was written when none was.

use crate::cues::{has, sentences};
use crate::history::{History, Item, Step};
use crate::text::paths;

/// What the newest task's answer claims and its steps do not bear out.
pub fn unfounded(history: &History, exists: impl Fn(&str) -> bool) -> Option<String> {
    let task = history.newest_task();
    let steps: Vec<_> = task.iter().flat_map(Item::steps).collect();
    let asked = task
        .iter()
        .filter_map(Item::said)
        .any(|said| has(&said.text, "writing") && (has(&said.text, "filing") || paths(&said.text).next().is_some()));
    let is_expected = asked || steps.iter().any(|step| is_file_tool(step) && step.has_failed());
    let has_changed = steps.iter().any(|step| !changes(step).is_empty() || (is_file_tool(step) && !step.has_failed()));
    // Other words do not make up for a claim that was challenged; only a change does.
    let answers = task.iter().rev().filter_map(|item| match item {
        Item::Turn { reply, steps } if steps.is_empty() => Some(&reply.text),
        _ => None,
    });
    let prose = answers.take(if has_changed { 1 } else { 2 }).flat_map(|answer| answer.split("```").step_by(2));
    let mut claims = prose
        .flat_map(sentences)
        .filter(|sentence| has(sentence, if is_expected { "written" } else { "i-wrote" }) && !has(sentence, "denial"));
    let is_borne_out = |path: &&str| match last_write(history, path) {
        Some(has_worked) => has_worked,
        None => exists(path) && steps.iter().any(|step| !step.has_failed()),
    };
    claims.find_map(|claim| match Vec::from_iter(paths(claim)) {
        named if named.is_empty() => {
            let is_idle = !has_changed && steps.last().is_none_or(|step| step.has_failed());
            (is_idle && is_expected && (has(claim, "document") || has(claim, "i-wrote")))
                .then(|| "the answer says that a file was written, but no step wrote one".into())
        }
        // Beside a file that was written, another name is likely its subject.
        named if named.iter().any(|path| last_write(history, path) == Some(true)) => None,
        named => {
            let path = named.into_iter().find(|path| !is_borne_out(path))?;
            Some(format!("the answer says that {path} was written, but no step wrote it"))
        }
    })
}

fn is_file_tool(step: &Step) -> bool {
    ["file_write", "file_patch"].contains(&step.call.name.as_str())
}

fn changes(step: &Step) -> &[String] {
    step.output.as_ref().map_or(&[], |(output, _)| &output.changes)
}

/// Whether the last step that may have been a write of `path` worked.
fn last_write(history: &History, path: &str) -> Option<bool> {
    let name = path.rsplit('/').next().unwrap_or(path);
    history.steps().rev().find_map(|step| {
        let (output, _) = step.output.as_ref()?;
        let is_listed = |change: &String| change.contains(name) || change.ends_with(" more");
        let is_aimed = step.call.arguments.contains(name);
        if output.changes.iter().any(is_listed) {
            Some(true)
        } else if is_file_tool(step) {
            is_aimed.then_some(!output.failed)
        } else {
            // Outside the workspace, nothing watches what a command writes.
            let is_redirected = is_aimed && step.call.arguments.contains('>');
            let is_refused = ["No such file", "denied", "Read-only"].iter().any(|why| output.body.text.contains(why));
            is_redirected.then_some(!output.failed && !is_refused)
        }
    })
}
