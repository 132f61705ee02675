//! Running the calls of one turn.

use std::ops::Range;

use futures_util::future::join_all;

use crate::history::Step;
use crate::journal::{Entry, Said};
use crate::model::{Call, Reply};
use crate::protocol::{Event, Outcome};
use crate::task::{Run, Stop};
use crate::text::{count, tail};
use crate::tool::{Context, Output, Tool, ToolError};

const MOST_AT_ONCE: usize = 16;

impl Run<'_> {
    /// Gives each call an id that no other call of the conversation has.
    pub(crate) fn name_calls(&self, calls: &mut [Call]) {
        for index in 0..calls.len() {
            let mut number = self.history.step_count() as usize + index;
            while calls[index].id.is_empty()
                || self
                    .history
                    .steps()
                    .map(|step| &step.call)
                    .chain(&calls[..index])
                    .any(|call| call.id == calls[index].id)
            {
                number += 1;
                calls[index].id = format!("call{number:05}");
            }
        }
    }

    /// One step that no model chose.
    pub(crate) async fn perform(&mut self, said: Said, call: Call) -> Result<String, Stop> {
        let mut calls = vec![call];
        self.name_calls(&mut calls);
        self.window = self.task.budget.context * 2;
        self.record(Entry::User(said))?;
        self.record(Entry::Assistant { reply: Reply { calls, ..Reply::default() }, estimate: 0 })?;
        self.run_steps().await?;
        let output = self.history.newest_steps().iter().find_map(|step| step.output.clone()).unwrap_or_default().0;
        match output.failed {
            true if output.blocked.is_none() => Err(Stop(Outcome::Failed, tail(&output.to_text(), 500).into())),
            _ => Ok(output.body.text),
        }
    }

    /// Runs the newest turn's calls in order. Neighbours that only read run at once.
    pub(crate) async fn run_steps(&mut self) -> Result<(), Stop> {
        let (mut next, all) = (0, self.history.newest_steps().len());
        while next < all {
            let left = self.task.budget.steps.saturating_sub(self.report.steps) as usize;
            if !self.steering.is_empty() {
                return self.skip(next..all, "Not run: the user sent a new message first.");
            } else if left == 0 {
                self.skip(next..all, "Not run: the step budget is used up.")?;
                let budget = count(self.task.budget.steps as usize, "step");
                return Err(Stop(Outcome::OutOfBudget, format!("The task needs more than its budget of {budget}.")));
            }
            let only_reads = |step: &&Step| self.tool(step).is_some_and(|tool| tool.only_reads(&step.call.arguments));
            let readers = self.history.newest_steps()[next..].iter().take_while(only_reads).count();
            let batch = next..next + readers.clamp(1, left.min(MOST_AT_ONCE));
            next = batch.end;
            self.run_batch(batch).await?;
        }
        Ok(())
    }

    async fn run_batch(&mut self, batch: Range<usize>) -> Result<(), Stop> {
        for index in batch.clone() {
            let Step { number, call, .. } = &self.history.newest_steps()[index];
            let (step, Call { id, name, arguments }) = (*number, call.clone());
            let subject = self.specs.iter().find(|spec| spec.name == name).and_then(|spec| spec.subject(&arguments));
            self.record(Entry::Running { id })?;
            self.report.steps += 1;
            self.task.events.send(Event::Call { step, name, arguments, subject: subject.unwrap_or_default() });
        }
        let context = Context { history: self.history, limit: self.output_limit() };
        let outputs =
            join_all(self.history.newest_steps()[batch.clone()].iter().map(|step| self.call(step, &context))).await;
        for (index, output) in batch.zip(outputs) {
            let step = self.history.newest_steps()[index].number;
            let event =
                Event::Output { step, text: output.cut(step, self.output_limit()).to_text(), failed: output.failed };
            output.blocked.iter().for_each(|what| self.report.block(what));
            self.finish(index, output)?;
            self.task.events.send(event);
        }
        Ok(())
    }

    async fn call(&self, step: &Step, context: &Context<'_>) -> Output {
        match self.tool(step) {
            Some(tool) => tool.call(&step.call.arguments, context).await.unwrap_or_else(Output::from),
            None => {
                let names: Vec<_> = self.specs.iter().map(|spec| spec.name.as_str()).collect();
                ToolError::Failed(format!(
                    "there is no tool `{}`. The tools are: {}.",
                    step.call.name,
                    names.join(", ")
                ))
                .into()
            }
        }
    }

    fn tool(&self, step: &Step) -> Option<&dyn Tool> {
        self.specs.iter().position(|spec| spec.name == step.call.name).map(|index| &*self.task.tools[index])
    }

    fn finish(&mut self, index: usize, output: Output) -> Result<(), Stop> {
        let id = self.history.newest_steps()[index].call.id.clone();
        Ok(self.record(Entry::Output { id, output, limit: self.output_limit() })?)
    }

    fn skip(&mut self, mut steps: Range<usize>, why: &str) -> Result<(), Stop> {
        steps.try_for_each(|index| self.finish(index, Output::text(why)))
    }

    /// Answers the calls that a cancel or a kill left open. None of them is run again.
    pub(crate) fn close_open_steps(&mut self) -> Result<(), Stop> {
        while let Some(index) = self.history.newest_steps().iter().position(|step| step.output.is_none()) {
            let step = &self.history.newest_steps()[index];
            if step.started {
                let (number, name) = (step.number, &step.call.name);
                self.task.events.notice(format!("Step {number} ({name}) was interrupted, so its effect is unknown."));
            }
            self.finish(index, step.interrupted())?;
        }
        Ok(())
    }
}
