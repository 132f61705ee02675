//! Keeping requests small. Each decision is a journal entry that changes the view and erases nothing.

use crate::history::{Item, Step};
use crate::journal::{Entry, Said};
use crate::model::{Message, ModelError, Request};
use crate::protocol::Events;
use crate::task::{Run, Stop};
use crate::text::{count, head, one_line, paragraphs, tail, tokens};

/// The newest outputs that stay whole.
const KEEP: u32 = 3;

/// The tokens that a request may have, leaving the rest of `window` for the reply.
fn room(window: usize) -> usize {
    window - (window / 4).min(8000)
}

/// The tokens of one output that a model is shown whole.
pub fn output_limit(context: usize, window: usize) -> usize {
    (context.min(room(window)) / 7).clamp(200, 4000)
}

impl Run<'_> {
    pub(crate) fn budget(&self) -> usize {
        self.task.budget.context.min(room(self.window))
    }

    pub(crate) fn output_limit(&self) -> usize {
        // The calls of one turn share half of the budget.
        let share = self.budget() / 2 / self.history.newest_steps().len().max(1);
        output_limit(self.task.budget.context, self.window).min(share.max(200))
    }

    fn size(&self) -> usize {
        self.history.scaled(self.request().tokens())
    }

    /// After an overflow. A limit that the request seemed to fit means that the estimate is too low.
    pub(crate) fn shrink_window(&mut self, reported: Option<usize>, estimate: usize) {
        let size = self.history.scaled(estimate);
        self.window = reported.filter(|window| *window < size).unwrap_or(size * 4 / 5).min(self.window);
    }

    /// Applies the cheapest stage that is enough.
    pub(crate) async fn make_room(&mut self) -> Result<(), Stop> {
        let (budget, steps) = (self.budget(), self.history.step_count());
        let last_turn = self.history.items.iter().rfind(|item| matches!(item, Item::Turn { .. }));
        let unread = last_turn.map_or(0, |turn| turn.steps().len() as u32);
        let old = steps.saturating_sub(KEEP.max(unread));
        let maskable: usize = self.history.unmasked().take_while(|step| step.number <= old).map(Step::maskable).sum();
        // Masking breaks the provider's cache, so it waits until it frees a good deal.
        let crowded = self.size() > budget * 9 / 10;
        if self.history.scaled(maskable) > if crowded { 0 } else { budget / 3 } {
            self.record(Entry::Masked { through: old })?;
        }
        if crowded && self.size() > budget * 3 / 4 {
            self.fold(old).await?;
        }
        let limit = room(self.window) / 4;
        let has_long_input = |said: &Said| said.attachment.is_some() && tokens(&said.context) > limit;
        if crowded
            && self.size() > room(self.window)
            && self.history.items[self.history.folded..].iter().filter_map(Item::said).any(has_long_input)
        {
            self.record(Entry::Trimmed { limit })?;
        }
        while crowded && self.size() > room(self.window) {
            let Some(through) = self.history.unmasked().next().map(|step| step.number) else {
                break;
            };
            self.record(Entry::Masked { through })?;
        }
        Ok(())
    }

    /// Where the part that stays begins: the last message, the steps after `old` if the window has
    /// room for them, and what else fits in a third of the budget.
    fn fold_point(&self, old: u32) -> usize {
        let items = &self.history.items;
        let starts =
            (self.history.folded..items.len()).rev().filter(|start| !matches!(items[*start], Item::Guidance(_)));
        let (mut point, mut kept) = (items.len(), 0);
        for start in starts {
            kept += self.weigh(&items[start..point]);
            let is_newest = items[..=start].iter().rev().flat_map(Item::steps).any(|step| step.number > old);
            let allowed = if is_newest { room(self.window) * 2 / 3 } else { self.budget() / 3 };
            if kept > allowed && point < items.len() {
                break;
            }
            point = start;
        }
        point
    }

    fn weigh(&self, items: &[Item]) -> usize {
        self.history.scaled(self.history.render(None, items).iter().map(Message::tokens).sum())
    }

    async fn fold(&mut self, old: u32) -> Result<(), Stop> {
        let (items, budget) = (self.fold_point(old), self.budget());
        let folding = &self.history.items[self.history.folded..items];
        // The open task's own words stay either way, so folding them frees nothing.
        let freed = folding.split(|item| matches!(item, Item::User { ended: None, .. })).map(|run| self.weigh(run));
        if freed.sum::<usize>() <= budget / 8 {
            return Ok(());
        }
        let turns = count(folding.len(), "message");
        self.fold_before(items).await.inspect(|()| self.task.events.notice(format!("Folded {turns} into a summary.")))
    }

    pub(crate) async fn fold_all(&mut self) -> Result<(), Stop> {
        self.close_open_steps()?;
        self.window = self.task.summarizer.prepare(self.task.events).await?.window;
        if self.history.folded < self.history.items.len() {
            self.fold_before(self.history.items.len()).await
        } else {
            Ok(())
        }
    }

    async fn fold_before(&mut self, items: usize) -> Result<(), Stop> {
        let (folding, budget) = (&self.history.items[self.history.folded..items], self.budget());
        let (transcript, limit) = (transcript(&self.history.render(None, folding)), (budget / 10).min(2000));
        let outline = outline(folding);
        self.task.events.progress("Summarising earlier turns", 0, 0);
        let summary = match self.summarise(&transcript).await? {
            Ok(summary) => head(&summary, limit).to_owned(),
            Err(why) => {
                self.task
                    .events
                    .notice(format!("The summary failed, so a list of steps stands in. Nothing is lost. ({why})"));
                paragraphs([head(&self.history.summary, limit / 2), tail(&outline, limit / 2)])
            }
        };
        Ok(self.record(Entry::Folded { items, summary, limit: budget / 8 })?)
    }

    async fn summarise(&mut self, transcript: &str) -> Result<Result<String, String>, Stop> {
        let model = self.task.summarizer;
        let window = match model.prepare(self.task.events).await {
            Ok(_) if model.name() == self.task.model.name() => self.window,
            Ok(profile) => profile.window,
            Err(error) => return Ok(Err(error.to_string())),
        };
        let earlier = format!("<earlier-summary>\n{}\n</earlier-summary>", self.history.summary);
        let turns = format!("<turns>\n{}\n</turns>\n\nWrite the summary now.", tail(transcript, room(window) * 3 / 4));
        let request = Request::plain(include_str!("prompts/summarizer.md"), paragraphs([earlier.as_str(), &turns]));
        Ok(match model.respond(&request, &Events::channel().0).await {
            Ok(reply) => match self.account(&reply) {
                Some(cut) => Err(cut.to_string()),
                None if reply.text.trim().is_empty() => Err("the model wrote no text".into()),
                None => Ok(reply.text),
            },
            Err(capped @ ModelError::OutOfBudget(_)) => return Err(capped.into()),
            Err(error) => Err(error.to_string()),
        })
    }
}

fn transcript(messages: &[Message]) -> String {
    let lines = messages.iter().map(|message| match message {
        Message::User { text, .. } => format!("User: {text}"),
        Message::Assistant(reply) => {
            let calls = reply.calls.iter().map(|call| format!("\n{} {}", call.name, call.arguments));
            format!("Agent: {}{}", reply.text, calls.collect::<String>())
        }
        Message::Tool { output, .. } => format!("Result: {}", output.to_text()),
    });
    lines.collect::<Vec<_>>().join("\n")
}

fn outline(items: &[Item]) -> String {
    let line =
        |step: &Step| format!("step:{} {} {}\n", step.number, step.call.name, one_line(&step.call.arguments, 24));
    items.iter().flat_map(Item::steps).map(line).collect()
}
