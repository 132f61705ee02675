//! Running the calls of one turn.

use std::ops::Range;
use std::time::Instant;

use futures_util::future::join_all;

use crate::journal::{Entry, Said};
use crate::model::{Call, Reply};
use crate::protocol::{Event, Outcome};
use crate::task::{Run, Stop};
use crate::text::{count, tail, tokens};
use crate::tool::{Context, Output, Tool, ToolError};

const MOST_AT_ONCE: usize = 16;

impl Run<'_> {
    pub(crate) fn take_turn(&mut self, mut reply: Reply, estimate: usize) -> Result<(), Stop> {
        self.name_calls(&mut reply.calls);
        self.calls.clone_from(&reply.calls);
        Ok(self.record(Entry::Assistant { reply, estimate })?)
    }

    /// Gives each call an id that no other call of the conversation has.
    fn name_calls(&self, calls: &mut [Call]) {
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
        self.window = self.task.budget.context * 2;
        self.record(Entry::User(said))?;
        self.take_turn(Reply { calls: vec![call], ..Reply::default() }, 0)?;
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
            let only_reads = |call: &&Call| self.tool(call).is_some_and(|tool| tool.only_reads(&call.arguments));
            let readers = self.calls[next..].iter().take_while(only_reads).count();
            let batch = next..next + readers.clamp(1, left.min(MOST_AT_ONCE));
            next = batch.end;
            self.run_batch(batch).await?;
        }
        Ok(())
    }

    async fn run_batch(&mut self, batch: Range<usize>) -> Result<(), Stop> {
        for index in batch.clone() {
            self.record(Entry::Running { id: self.calls[index].id.clone() })?;
            self.report.steps += 1;
            self.task.events.send(self.history.newest_steps()[index].call_event(&self.specs));
        }
        let context = Context { history: self.history, limit: self.output_limit() };
        let timed = async |call| {
            let started = Instant::now();
            (self.call(call, &context).await, started.elapsed())
        };
        let outputs = join_all(self.calls[batch.clone()].iter().map(timed)).await;
        for (index, (output, time)) in batch.zip(outputs) {
            self.finish(index, output)?;
            let step = &self.history.newest_steps()[index];
            step.output.iter().flat_map(|(output, _)| &output.blocked).for_each(|what| self.report.block(what));
            let event = step.output_event();
            if let Event::Output { text, failed, .. } = &event {
                self.task.journal.book(&step.call.tool(), time, tokens(text), *failed)?;
            }
            self.task.events.send(event);
        }
        Ok(())
    }

    async fn call(&self, call: &Call, context: &Context<'_>) -> Output {
        match self.tool(call) {
            Some(tool) => tool.call(&call.arguments, context).await.unwrap_or_else(Output::from),
            None => {
                let names: Vec<_> = self.specs.iter().map(|spec| spec.name.as_str()).collect();
                ToolError::Failed(format!("there is no tool `{}`. The tools are: {}.", call.name, names.join(", ")))
                    .into()
            }
        }
    }

    fn tool(&self, call: &Call) -> Option<&dyn Tool> {
        self.specs.iter().position(|spec| spec.name == call.name).map(|index| &*self.task.tools[index])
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
            self.finish(index, self.history.newest_steps()[index].interrupted())?;
        }
        Ok(())
    }
}
