//! Screens, as a terminal emulator shows what the painter writes.

use crossterm::event::{Event as Input, KeyCode, KeyEvent, KeyModifiers};
use futures_util::FutureExt;
use prentice_core::environment::Access;
use prentice_core::model::Usage;
use prentice_core::protocol::{Choice, Command, Event, Events, Outcome, Report, Status};
use proptest::prelude::*;
use tokio::sync::mpsc;

use crate::Link;
use crate::app::App;
use crate::painter::Painter;

const ANSWER: &str = "## What changed\n\nThe **timeout** in `app.conf` is now 90 s; see [the notes](https://example.com/n).\n\n\
    1. 서버를 재시작했고, 응답 시간이 절반으로 줄었습니다. 我昨天备份了数据库。\n   - [x] a nested item\n\n> A quotation that is long enough to wrap.\n\n\
    | Name | Seconds |\n| - | -: |\n| 한글 timeout | 90 |\n| retry, with a long name | 5 |\n\n```rust\nfn main() { println!(\"hi\"); } // done\n```\nThat is all.";

struct Screen {
    app: App<'static>,
    painter: Painter,
    terminal: vt100::Parser,
    events: Events,
    commands: mpsc::UnboundedReceiver<Command>,
}

impl Screen {
    fn new(columns: u16, rows: u16) -> Self {
        let ((events, heard), (sender, commands)) = (Events::channel(), mpsc::unbounded_channel());
        let app = App::new(Link { commands: sender, events: heard }, Box::new(|_| unreachable!()), "~/work");
        let mut screen = Self {
            app,
            painter: Painter::new(true),
            terminal: vt100::Parser::new(rows.try_into().unwrap(), columns.try_into().unwrap(), 0),
            events,
            commands,
        };
        let usage = Usage { input: 1000, cached: 800, cost: 0.042, ..Usage::default() };
        screen.hear(Event::Status(Status {
            model: "mine/solver".into(),
            context: 3000,
            budget: 30_000,
            usage,
            ..Status::default()
        }));
        screen
    }

    fn draw(&mut self) -> String {
        let [rows, columns] = <[_; 2]>::from(self.terminal.screen().size()).map(u16::from);
        let written = self.painter.paint(self.app.frame(columns.into(), rows.into()), columns.into());
        self.terminal.process(written.as_bytes());
        written
    }

    fn hear(&mut self, event: Event) -> String {
        self.events.send(event);
        self.app.hear().now_or_never().unwrap();
        self.draw()
    }

    fn press(&mut self, code: KeyCode, modifiers: KeyModifiers) {
        self.app.input(Input::Key(KeyEvent::new(code, modifiers)));
        self.draw();
    }

    fn type_in(&mut self, keys: &str) {
        for c in keys.chars() {
            match c {
                '\r' => self.press(KeyCode::Enter, KeyModifiers::NONE),
                '\t' => self.press(KeyCode::Tab, KeyModifiers::NONE),
                '\x7f' => self.press(KeyCode::Backspace, KeyModifiers::NONE),
                '←' => self.press(KeyCode::Left, KeyModifiers::NONE),
                '↑' => self.press(KeyCode::Up, KeyModifiers::NONE),
                '↓' => self.press(KeyCode::Down, KeyModifiers::NONE),
                '\x01'..='\x1a' => self.press(KeyCode::Char((c as u8 + 96).into()), KeyModifiers::CONTROL),
                c => self.press(KeyCode::Char(c), KeyModifiers::NONE),
            }
        }
    }

    fn sent(&mut self) -> String {
        std::iter::from_fn(|| self.commands.try_recv().ok()).map(|command| format!("{command:?}")).collect()
    }

    /// With the cursor's row and column below.
    fn shown(&self) -> String {
        let screen = self.terminal.screen();
        let rows = Vec::from_iter(screen.rows(0, screen.size().1.get()).map(|row| row.trim_end().to_owned()));
        format!("{}\n{:?}", rows.join("\n").trim_end(), screen.cursor_position())
    }

    fn call(&mut self, step: u32, name: &str, subject: &str) {
        let arguments = serde_json::json!({ "script": subject }).to_string();
        self.hear(Event::Call { step, name: name.into(), arguments, subject: subject.into() });
    }

    /// Lets the reading time of a question pass.
    fn read(&mut self) {
        self.app.chat().questions[0].opens = Some(std::time::Instant::now());
        self.draw();
    }
}

fn task(columns: u16, piece: usize) -> Screen {
    let mut screen = Screen::new(columns, 70);
    screen.hear(Event::Said { text: "Set the timeout to 90".into(), steers: false });
    screen.hear(Event::Memory {
        text: "Recalled “Restart after edits”".into(),
        evidence: "**Restart after edits**\n*user:1*".into(),
        undo: vec!["/memory revert m1".into()],
    });
    screen.call(1, "code_run", "make test");
    screen.hear(Event::Output { step: 1, text: "a\nb\nno rule\n[exit 2]".into(), failed: true });
    screen.call(2, "file_patch", "app.conf");
    screen.hear(Event::Diff {
        path: "app.conf".into(),
        diff: prentice_core::text::diff(["a", "a"], "port=1\ntimeout=30\n", "port=1\ntimeout=90\n"),
    });
    screen.hear(Event::Output {
        step: 2,
        text: "Wrote app.conf, now 18 bytes\n[changed app.conf]".into(),
        failed: false,
    });
    Vec::from_iter(ANSWER.chars())
        .chunks(piece)
        .for_each(|piece| drop(screen.hear(Event::Text { text: String::from_iter(piece) })));
    screen.hear(Event::Result(Report::new(Outcome::Done, None)));
    screen
}

#[test]
fn a_task_looks_the_same_however_its_reply_is_split() {
    insta::assert_snapshot!("task", task(60, 1000).shown());
    insta::assert_snapshot!("narrow", task(20, 1000).shown());
    [1, 7].into_iter().for_each(|piece| assert_eq!(task(60, piece).shown(), task(60, 1000).shown()));
}

#[test]
fn code_and_diffs_are_coloured_unless_colour_is_off() {
    let screen = task(60, 1000);
    let colour = |word: &str| {
        let (row, line) =
            screen.terminal.screen().rows(0, 60).enumerate().find(|(_, line)| line.contains(word)).unwrap();
        screen.terminal.screen().cell(row as u16, line.find(word).unwrap() as u16).unwrap().fgcolor()
    };
    assert_eq!(["fn main", "\"hi\"", "-timeout", "+timeout"].map(colour), [5, 2, 1, 2].map(vt100::Color::Idx));
    let mut plain = Screen::new(60, 40);
    plain.painter = Painter::new(false);
    let written = plain.hear(Event::Page { text: ANSWER.into() });
    assert!(written.contains("println") && !(30..38).any(|colour| written.contains(&format!("[{colour}m"))));
}

#[test]
fn a_step_and_what_was_learned_open_and_the_latter_is_taken_back_once() {
    let mut screen = task(60, 1000);
    screen.terminal.process(b"\x1b[H\x1b[2J");
    screen.painter.forget();
    screen.type_in("\x0f↓");
    insta::assert_snapshot!("details", screen.shown());
    screen.type_in("restart\x18\x0frestart\x18");
    assert_eq!(screen.sent().matches("/memory revert m1").count(), 1);
}

#[test]
fn the_cursor_is_at_the_caret_and_one_enter_sends_the_last_syllable() {
    for (word, last) in
        [("한글", "국"), ("\u{1112}\u{1161}\u{11ab}\u{1100}\u{1173}\u{11af}", "\u{1100}\u{116e}\u{11a8}")]
    {
        let mut screen = Screen::new(12, 20);
        screen.type_in(&format!("{word}\x7f"));
        let (row, column) = screen.terminal.screen().cursor_position();
        assert_eq!(column, 4);
        screen.type_in(&format!("{word}{word}←"));
        assert_eq!(screen.terminal.screen().cursor_position(), (row + 1, 2));
        screen.type_in(&format!("\x05{last}\r"));
        assert!(screen.sent().ends_with(&format!("{}\", attachment: None }}", format!("{word}{last}").escape_debug())));
    }
}

#[test]
fn commands_files_and_history_complete() {
    let mut screen = Screen::new(50, 20);
    let commands = [("/model [name]", "/model"), ("/memory", "/memory"), ("/search <words>", "/search ")];
    screen.hear(Event::Commands {
        choices: commands.map(|(label, command)| Choice::new(label, "Does it", command.into())).into(),
    });
    screen.type_in("/m↓");
    insta::assert_snapshot!("completions", screen.shown());
    screen.type_in("\r/se\r @");
    screen.hear(Event::Files { paths: ["docs/노트 2.md", "src/", "src/main.rs"].map(Into::into).into() });
    screen.type_in("ma\t@노\rx\r\x12mem\r\r↑↑\r");
    let sent = screen.sent();
    let said =
        Vec::from_iter(sent.split("Say { text: ").skip(1).map(|rest| rest.split(", attachment").next().unwrap()));
    let long = r#""/search  @src/main.rs @\"docs/노트 2.md\" x""#;
    assert_eq!(said, ["\"/memory\"", long, "\"/memory\"", long]);
}

#[test]
fn a_megabyte_paste_is_one_label_and_goes_as_an_attachment() {
    let mut screen = Screen::new(50, 20);
    screen.app.input(Input::Paste("line of text\r".repeat(80_000)));
    screen.app.input(Input::Paste("ten\n".repeat(10)));
    screen.type_in("\x7f sum up");
    assert!(screen.shown().contains("› [paste 1: 80000 lines] sum up\n"));
    screen.type_in("\r");
    assert!(
        matches!(screen.commands.try_recv(), Ok(Command::Say { attachment: Some(text), .. }) if text == "line of text\n".repeat(80_000))
    );
}

#[test]
fn keys_from_before_a_grant_could_be_read_answer_nothing_and_are_kept() {
    let mut screen = Screen::new(50, 20);
    screen.type_in("also do");
    screen.hear(Event::GrantRequest { id: 1, access: vec![Access::Network], reason: "pip install rich".into() });
    screen.type_in(" 1\ry\r");
    screen.read();
    screen.type_in("\t↓↓");
    insta::assert_snapshot!("grant", screen.shown());
    assert_eq!(screen.sent(), "");
    screen.type_in("\r");
    assert_eq!(
        (screen.sent(), screen.app.chat().editor.text()),
        ("Grant { id: 1, scope: Conversation }".into(), "also do 1y")
    );
    for (before, after) in [("\x15retry count:", " 3\r"), ("", "use a mirror\r"), ("y", "\r\rn\r")] {
        screen.type_in(before);
        screen.hear(Event::GrantRequest { id: 1, access: vec![Access::Network], reason: String::new() });
        screen.read();
        screen.type_in(after);
        assert!(screen.sent().ends_with("scope: Deny }"));
    }
    screen.hear(Event::Question { id: 2, question: "Which?".into(), choices: ["5", "1"].map(Into::into).into() });
    screen.read();
    screen.type_in("1\r");
    assert_eq!(screen.sent(), r#"Answer { id: 2, text: "1" }"#);
}

#[test]
fn the_chosen_row_of_a_grant_is_in_view_in_a_low_window() {
    let mut screen = Screen::new(20, 5);
    screen.hear(Event::GrantRequest { id: 1, access: vec![Access::Network], reason: "curl".into() });
    screen.read();
    for number in 1..=4 {
        screen.type_in("↓");
        assert!(screen.shown().contains(&format!("❯ {number}.")), "{}", screen.shown());
    }
}

#[test]
fn names_paths_and_code_keep_their_characters_whatever_cuts_in() {
    let mut screen = Screen::new(90, 30);
    let kept = r"__init__.py a*b*c C:\me\_x \(x_1 + x_2\) <div> 2 * 3 * 4";
    screen.hear(Event::Text { text: format!("{kept}\n| a |\n| - |\n| `x|y` |\n```\n# one\n") });
    screen.hear(Event::Notice { text: "meanwhile".into() });
    screen.hear(Event::Text { text: "# **two**\n```\n".into() });
    screen.hear(Event::Page { text: prentice_core::text::escaped("- [a](b) *c* `d` &amp;") });
    [kept, "x|y", "# **two**", "- [a](b) *c* `d` &amp;"]
        .iter()
        .for_each(|text| assert!(screen.shown().contains(text), "{}", screen.shown()));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), cases: 64, ..Default::default() })]

    #[test]
    fn any_text_and_any_keys_fit_any_window_and_nothing_is_obeyed(
        text in "(\n|```|\\| |\\|-\\|-\\|\n|> |- |\\*\\*|&#27;\\]|\x1b\\]0;x\x07|\r|\t|[a한中😀\u{1100}\u{1161}\u{200d} ]{1,9}){0,30}",
        keys in "[a한😀\u{1161} @/←↑↓\x7f\t\x01\x0b\x17\x19\x0f\x12\n]{0,30}",
        (columns, rows) in (5..40u16, 2..12u16),
    ) {
        let mut screen = Screen::new(columns, rows);
        screen.call(1, &text, &text);
        let events = [Event::Text { text: text.clone() }, Event::Output { step: 1, text: text.clone(), failed: true }, Event::Notice { text: text.clone() }];
        let mut written: String = events.into_iter().map(|event| screen.hear(event)).collect();
        screen.app.input(Input::Paste(text));
        screen.type_in(&keys);
        screen.painter.forget();
        written += &screen.draw();
        prop_assert!(!written.contains("\x1b]") && !written.contains('\x07'));
        let frame = screen.app.frame(columns.into(), rows.into());
        prop_assert!(frame.live.len() < rows.into() && frame.live.iter().all(|line| line.width() < columns.into()));
        prop_assert!(frame.cursor.0 < frame.live.len() && frame.cursor.1 < columns.into());
    }
}
