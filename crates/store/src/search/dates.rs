//! The days that a query speaks of.

use jiff::ToSpan;
use jiff::civil::Date;

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];
/// Phrases, the unit that they count in, and how many units back they are.
const RELATIVE: [(&str, &str, i64); 9] = [
    ("day before yesterday,그저께,그제,前天,一昨日", "day", 2),
    ("today,this morning,오늘,今天,今日", "day", 0),
    ("yesterday,last night,어제,昨天,昨日", "day", 1),
    ("this week,이번 주,이번주,本周,这周,今週", "week", 0),
    ("last week,지난 주,지난주,上周,先週", "week", 1),
    ("this month,이번 달,이번달,这个月,本月,今月", "month", 0),
    ("last month,지난 달,지난달,上个月,先月", "month", 1),
    ("this year,올해,今年", "year", 0),
    ("last year,작년,去年", "year", 1),
];

/// Both ends are included.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Days {
    pub first: Date,
    pub last: Date,
}

impl Days {
    pub const ALL: Self = Self { first: Date::MIN, last: Date::MAX };

    /// The day, week, month or year `back` before the one that has `day`.
    fn around(day: Date, unit: &str, back: i64) -> Option<Self> {
        let (start, length) = match unit {
            "day" => (day, 1.day()),
            "week" => (day.checked_sub(i64::from(day.weekday().to_monday_zero_offset()).days()).ok()?, 7.days()),
            "month" => (day.first_of_month(), 1.month()),
            "year" => (day.first_of_year(), 1.year()),
            _ => return None,
        };
        let first = start.checked_sub(length.checked_mul(back).ok()?).ok()?;
        Some(Self { first, last: first.checked_add(length).ok()?.yesterday().ok()? })
    }

    /// The first date or period in `text`: `2023-05`, `7 July, 2023`, `in May`, `3 weeks ago`, `5월 8일`.
    /// Without a year, it may be in any: the newest comes first.
    pub fn named_in(text: &str, today: Date) -> Vec<Self> {
        let text = text.to_lowercase();
        let words = split(&text);
        let calendar = (0..words.len()).find_map(|at| calendar(&words, at));
        let ago = || {
            let found = words.windows(3).find(|three| three[2] == "ago")?;
            let numbers = ["a", "two", "three", "four", "five", "six"];
            let count =
                found[0].parse().ok().or(numbers.iter().position(|word| *word == found[0]).map(|at| at as i64 + 1));
            Self::around(today, found[1].trim_end_matches('s'), count?)
        };
        let relative = || {
            let (_, unit, back) =
                RELATIVE.iter().find(|(phrases, ..)| phrases.split(',').any(|one| text.contains(one)))?;
            Self::around(today, unit, *back)
        };
        let Some((year, month, day)) = calendar else { return ago().or_else(relative).into_iter().collect() };
        let unit = if day.is_some() {
            "day"
        } else if month.is_some() {
            "month"
        } else {
            "year"
        };
        let years = year.map_or(today.year() - 20..=today.year(), |year| year..=year).rev();
        let starts = years.filter_map(|year| Date::new(year, month.unwrap_or(1), day.unwrap_or(1)).ok());
        starts
            .filter(|start| year.is_some() || *start <= today)
            .filter_map(|start| Self::around(start, unit, 0))
            .collect()
    }

    pub fn has(&self, day: Date) -> bool {
        (self.first..=self.last).contains(&day)
    }
}

/// Runs of digits, runs of letters, and the hyphens between digits.
fn split(mut text: &str) -> Vec<&str> {
    let (kind, mut words) = (|c: char| (c.is_ascii_digit(), c.is_alphabetic()), Vec::new());
    while let Some(first) = text.chars().next() {
        let word;
        (word, text) = text.split_at(text.find(|c| kind(c) != kind(first)).unwrap_or(text.len()));
        if (first.is_alphanumeric() || word == "-") && !["st", "nd", "rd", "th", "of"].contains(&word) {
            words.push(word);
        }
    }
    words
}

/// The year, month and day that begin at `words[at]`.
fn calendar(words: &[&str], at: usize) -> Option<(Option<i16>, Option<i8>, Option<i8>)> {
    let word = |offset: usize| words.get(at + offset).copied().unwrap_or_default();
    let year = |offset| word(offset).parse().ok().filter(|year| (1970..2200).contains(year));
    let small = |offset| word(offset).parse().ok().filter(|number| (1..=31).contains(number));
    let month = |offset| {
        let is_meant =
            |name: &&str| *name == word(offset) || (word(offset).len() == 3 && name.starts_with(word(offset)));
        MONTHS.iter().position(is_meant).map(|index| index as i8 + 1)
    };
    let marked = |offset, marks: &[char]| small(offset).filter(|_| word(offset + 1).starts_with(marks));
    let is_led = at > 0 && ["in", "during", "last", "early", "late", "mid"].contains(&words[at - 1]);
    if year(0).is_some() && word(1) == "-" && small(2).is_some() {
        Some((year(0), small(2), small(4).filter(|_| word(3) == "-")))
    } else if year(0).is_some() && word(1).starts_with(['년', '年']) {
        Some((year(0), marked(2, &['월', '月']), marked(4, &['일', '日', '号'])))
    } else if let month @ Some(_) = marked(0, &['월', '月']) {
        Some((None, month, marked(2, &['일', '日', '号'])))
    } else if small(0).is_some() && month(1).is_some() {
        Some((year(2), month(1), small(0)))
    } else if month(0).is_some() && (small(1).is_some() || year(1).is_some() || is_led) {
        Some((year(1).or(year(2)), month(0), small(1)))
    } else {
        year(0).filter(|_| is_led || words.len() == 1).map(|year| (Some(year), None, None))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dates_and_periods_are_read_as_people_write_them() {
        let read = |text| Days::named_in(text, Date::new(2024, 3, 6).unwrap());
        for (text, days) in [
            ("on the 7th of July, 2023?", "2023-07-07 2023-07-07"),
            ("Jul 7, 2023", "2023-07-07 2023-07-07"),
            ("2023-02", "2023-02-01 2023-02-28"),
            ("what we did in May", "2023-05-01 2023-05-31"),
            ("in 2022", "2022-01-01 2022-12-31"),
            ("2023년 5월 8일에", "2023-05-08 2023-05-08"),
            ("上周的会议", "2024-02-26 2024-03-03"),
            ("two days ago", "2024-03-04 2024-03-04"),
        ] {
            assert_eq!(format!("{} {}", read(text)[0].first, read(text)[0].last), days, "{text}");
        }
        for text in ["it may fail", "port 2023", "2023-13", "99999999999 years ago"] {
            assert_eq!(read(text), [], "{text}");
        }
    }
}
