//! Noticing that a task is failing or going in circles.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use crate::history::{History, Step};

const WARN_AFTER: u32 = 2;
const STOP_AFTER: u32 = 5;

pub enum Verdict {
    Carry,
    Advise(&'static str),
    Stop(String),
}

#[derive(Default)]
pub struct Progress {
    /// Each call made so far, with its result, and its last step. Polling is new as long as its output changes.
    seen: HashMap<u64, u32>,
    /// Turns in a row that brought nothing new.
    stale: u32,
    /// Turns in a row in which every call failed.
    failing: u32,
}

impl Progress {
    /// Reading again what has left the model's view is progress.
    pub fn judge(&mut self, history: &History) -> Verdict {
        let (turn, visible) = (history.newest_steps(), history.unmasked().next().map_or(0, |step| step.number));
        let new = turn
            .iter()
            .filter(|step| self.seen.insert(fingerprint(step), step.number).is_none_or(|last| last < visible))
            .count();
        let failed = turn
            .iter()
            .all(|step| step.output.as_ref().is_some_and(|(output, _)| output.failed && output.blocked.is_none()));
        self.stale = if new == 0 { self.stale + 1 } else { 0 };
        self.failing = if failed { self.failing + 1 } else { 0 };
        match (self.stale, self.failing) {
            (STOP_AFTER.., _) => {
                let name = turn.first().map_or("", |step| &step.call.name);
                Verdict::Stop(format!(
                    "No progress: the model kept repeating the same {name} call with the same result."
                ))
            }
            (WARN_AFTER.., _) => Verdict::Advise(
                "Warning: you are repeating calls and getting the same results. Do something different or give your \
                 answer, or the task will be stopped.",
            ),
            (_, 2) => {
                Verdict::Advise("Two failures in a row. Read the error and understand its cause before you try again.")
            }
            (_, 3) => Verdict::Advise(
                "Three failures in a row. If their cause is not plain, probe the real state with a small read-only command.",
            ),
            (_, 4..) => {
                Verdict::Advise("This approach keeps failing. Change course, or ask the user, or say what blocks you.")
            }
            _ => Verdict::Carry,
        }
    }
}

fn fingerprint(step: &Step) -> u64 {
    let mut hasher = DefaultHasher::new();
    let result = step.output.as_ref().map(|(output, _)| {
        (&output.body.text, &output.changes, &output.footer, output.image.as_ref().map(|image| &image.url))
    });
    (&step.call.name, &step.call.arguments, result).hash(&mut hasher);
    hasher.finish()
}
