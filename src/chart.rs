//! Tables and charts for a terminal.

use console::{Alignment, Term, measure_text_width, pad_str, style, truncate_str};
use prentice_core::text::eighths;

use crate::print::{faint, inert, print};

const BAR: usize = 16;
const HEIGHT: usize = 5;

fn width() -> usize {
    Term::stdout().size_checked().map_or(100, |(_, width)| usize::from(width).min(100))
}

pub struct Row {
    pub name: String,
    /// The length of its bar.
    pub size: f64,
    pub cells: Vec<String>,
}

/// Where there is little room, the bars go first, and then the columns from the right.
pub fn table(title: &str, headings: &[&str], rows: &[Row]) {
    let widest = |texts: &mut dyn Iterator<Item = &str>| texts.map(measure_text_width).max().unwrap_or(0);
    let column = |(at, heading): (usize, &&str)| {
        2 + widest(&mut rows.iter().map(|row| &*row.cells[at]).chain([*heading])).max(6)
    };
    let (mut columns, room) = (Vec::from_iter(headings.iter().enumerate().map(column)), width());
    while columns.len() > 1 && columns.iter().sum::<usize>() + 18 > room {
        columns.pop();
    }
    let rest = room.saturating_sub(columns.iter().sum()).max(8);
    let bar = if rest >= 22 + BAR { BAR } else { 0 };
    let (names, most) = ((rest - bar).min(44), rows.iter().map(|row| row.size).fold(0.0, f64::max));
    let left = |text: &str, width: usize| {
        pad_str(&truncate_str(text, width.saturating_sub(1), "…"), width, Alignment::Left, None).into_owned()
    };
    let right = |cells: &mut dyn Iterator<Item = &str>| {
        String::from_iter(cells.zip(&columns).map(|(cell, width)| pad_str(cell, *width, Alignment::Right, None)))
    };
    print(&format!(
        "\n{}{}",
        style(left(title, names + bar)).bold(),
        faint(right(&mut headings.iter().copied()).trim_end())
    ));
    for Row { name, size, cells } in rows {
        let drawn = prentice_core::text::bar(*size, most, bar.saturating_sub(1));
        let (name, drawn) = (left(&format!("  {}", inert(name)), names), pad_str(&drawn, bar, Alignment::Left, None));
        print(&format!("{name}{}{}", style(drawn).cyan(), right(&mut cells.iter().map(String::as_str)).trim_end()));
    }
}

/// A column for each value, or for each few where they do not fit, with the first and last names below.
pub fn columns(title: &str, values: &[(&str, f64)], label: impl Fn(f64) -> String) {
    let room = width().saturating_sub(12).max(8);
    let each = values.len().div_ceil(room).max(1);
    let sums =
        Vec::from_iter(values.rchunks(each).rev().map(|group| group.iter().map(|(_, value)| value).sum::<f64>()));
    let (most, thickness) = (sums.iter().copied().fold(0.0, f64::max), (room / sums.len().max(1)).clamp(1, 4));
    print(&format!(
        "\n{}",
        style(format!("{title} {}", if each == 1 { "a day".into() } else { format!("every {each} days") })).bold()
    ));
    for level in (0..HEIGHT).rev() {
        let cell = |sum: &f64| {
            let block = [" ", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"]
                [eighths(*sum, most, HEIGHT).saturating_sub(level * 8).min(8)];
            format!("{:thickness$}", block.repeat((thickness - 1).max(1)))
        };
        let axis = if level + 1 == HEIGHT { format!("{:>9} ┤", label(most)) } else { format!("{:>9} │", "") };
        print(&format!("{}{}", faint(&axis), style(String::from_iter(sums.iter().map(cell)).trim_end()).cyan()));
    }
    let (span, [first, last]) =
        (sums.len() * thickness, [values.first(), values.last()].map(|end| end.map_or("", |end| end.0)));
    let gap = span.saturating_sub(first.len()).max(last.len() + 1);
    print(&faint(&format!("{:>9} └{}\n{:11}{first}{last:>gap$}", "", "─".repeat(span), "")));
}
