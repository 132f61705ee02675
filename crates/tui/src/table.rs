//! Markdown tables, fitted to a width.

use pulldown_cmark::Alignment;

use crate::line::{DIM, Line, PLAIN};

const GAP: usize = 2;
/// A column is not squeezed below this.
const NARROWEST: usize = 8;

#[derive(Debug, Clone, Default)]
pub struct Table {
    pub alignments: Vec<Alignment>,
    /// The first has the headings.
    pub rows: Vec<Vec<Line>>,
}

impl Table {
    pub fn lay_out(&self, room: usize) -> Vec<Line> {
        let column = |at: usize| self.rows.iter().filter_map(move |row| row.get(at));
        let mut widths = Vec::from_iter(
            (0..self.alignments.len()).map(|at| column(at).map(Line::width).max().unwrap_or(0).min(room)),
        );
        while widths.iter().map(|width| width + GAP).sum::<usize>() > room + GAP {
            match widths.iter_mut().max().filter(|widest| **widest > NARROWEST) {
                Some(widest) => *widest -= 1,
                None => return self.stacked(room),
            }
        }
        let mut lines = Vec::new();
        for (number, row) in self.rows.iter().enumerate() {
            let cells = Vec::from_iter(row.iter().zip(&widths).map(|(cell, width)| cell.wrap(*width)));
            for at in 0..cells.iter().map(Vec::len).max().unwrap_or(0) {
                let (mut line, mut owed) = (Line::default(), 0);
                for ((cell, width), alignment) in cells.iter().zip(&widths).zip(&self.alignments) {
                    let cell = cell.get(at).cloned().unwrap_or_default();
                    let free = width.saturating_sub(cell.width());
                    let before = match alignment {
                        Alignment::Right => free,
                        Alignment::Center => free / 2,
                        _ => 0,
                    };
                    owed += before;
                    if !cell.spans.is_empty() {
                        line = line.with(&" ".repeat(std::mem::take(&mut owed)), PLAIN).then(cell);
                    }
                    owed += free - before + GAP;
                }
                lines.push(line);
            }
            let rules = widths.iter().map(|width| "─".repeat(*width));
            lines.extend((number == 0).then(|| Line::of(&Vec::from_iter(rules).join(&" ".repeat(GAP)), DIM)));
        }
        lines
    }

    /// Where columns do not fit, each cell gets a line with its heading.
    fn stacked(&self, room: usize) -> Vec<Line> {
        let Some((headings, rows)) = self.rows.split_first() else { return Vec::new() };
        let cell = |(heading, cell): (&Line, &Line)| {
            let name = if heading.spans.is_empty() { String::new() } else { format!("{}: ", heading.text()) };
            Line { hang: ("  ".into(), PLAIN), ..Line::of(&name, DIM).then(cell.clone()) }.wrap(room)
        };
        Vec::from_iter(rows.iter().map(|row| Vec::from_iter(headings.iter().zip(row).flat_map(cell))))
            .join(&Line::default())
    }
}
