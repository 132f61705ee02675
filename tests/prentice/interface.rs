//! The terminal interface, in a pseudo-terminal.

use std::time::Duration;

use serde_json::json;

use crate::support::terminal::Terminal;
use crate::support::*;

const WAITING: &str = "touch began; until [ -e go ]; do sleep 0.01; done";

fn open(world: &World, flags: &[&str]) -> Terminal {
    let mut terminal = Terminal::start(world.command(flags), "");
    terminal.until("% context");
    terminal
}

impl Terminal {
    /// Sends a line, and waits until `text` is shown and nothing runs.
    fn ask(&mut self, line: &str, text: &str) {
        self.send(&format!("{line}\r"));
        self.until_screen(text, |screen| screen.contains(text) && !screen.contains("Esc interrupts"));
    }
}

#[test]
fn a_task_is_shown_with_its_diff_undone_exported_and_taken_up_again() {
    let world = World::new();
    world.write("app.conf", "timeout=30\npassword=hunter2x\n");
    world.server.script([
        bash(r"sed -i s/30/90/ app.conf; printf '\e]0;x\a'"),
        with_usage(say("It is **90**. \u{1b}[2J"), 3000, 1500, 0),
    ]);
    let mut terminal = open(&world, &[]);
    terminal.ask("한글\x7f국", "/undo puts back app.conf");
    assert_has!(terminal.screen(), "› 한국", "-timeout=30\n     1 +timeout=90", r"It is 90. \u{1b}[2J", "10% context");
    assert!(world.server.posts()[0].last().ends_with("한국") && !terminal.screen().contains("hunter2x"));
    terminal.ask("/undo", "restored app.conf");
    terminal.ask("/export a.md", "Saved a.md");
    assert_has!(world.read("a.md").unwrap(), "## You\n\n한국", "sed -i s/30/90/");
    terminal.ask("/usage", "tool outputs");
    terminal.ask("/insights 2", "solver  ");
    terminal.send("\x04");
    assert_eq!((terminal.finish(), world.read("app.conf").unwrap().contains("=30")), (Some(0), true));
    assert!(
        terminal.screen().contains("prentice --resume")
            && !String::from_utf8_lossy(&terminal.written).contains("\x1b]")
    );
    let mut terminal = open(&world, &["-c"]);
    assert_has!(terminal.screen(), "✓ Run sed", "It is 90.");
    terminal.read(Duration::from_millis(300));
    terminal.send("\x1b[A");
    terminal.until("› 한국\n  mock/solver");
}

#[test]
fn typing_steers_and_a_side_question_leaves_the_task_alone() {
    let world = World::new();
    world.server.script([bash(WAITING), say("On the side."), say("Steered.")]);
    let mut terminal = open(&world, &[]);
    terminal.send("the task\r");
    world.wait_for("began");
    terminal.send("/btw how far?\r");
    terminal.until("On the side.");
    terminal.send("/undo\r");
    terminal.until("/undo needs the task to have ended");
    terminal.send("leave b alone\r");
    terminal.until("waiting to be read: leave b alone");
    world.write("go", "");
    terminal.until("Steered.");
    let posts = world.server.posts();
    assert!(posts[1].has("how far?") && posts[2].last() == "leave b alone" && !posts[2].has("how far?"));
    assert_has!(terminal.screen(), "↳ leave b alone");
}

#[test]
fn escape_interrupts_and_neither_side_loses_its_words() {
    let world = World::new();
    let mut slow = say("unused");
    slow.parts =
        vec![format!("data: {}\n\n", json!({ "choices": [{ "delta": { "content": "word " } }] })).into(); 2000];
    world.server.script([slow]);
    let mut terminal = open(&world, &[]);
    terminal.send("the task\r");
    terminal.until("word word");
    terminal.resize(20);
    terminal.send("not yet read\r");
    terminal.until("↳ waiting");
    terminal.resize(100);
    terminal.send("\x1b");
    terminal.until("› not yet read");
    terminal.ask("", "done");
    assert!(world.server.posts()[1].has("word word") && world.server.posts()[1].has("[interrupted]"));
}

#[test]
fn a_grant_is_not_answered_by_keys_that_were_waiting() {
    let world = World::new();
    let wanting = Response {
        delay: Duration::from_millis(200),
        ..call("code_run", json!({ "script": "touch ran", "access": "network" }))
    };
    world.server.script([wanting]);
    let mut terminal = open(&world, &[]);
    terminal.send("the task\r");
    terminal.until("Allow the network?");
    terminal.send("y\r\r");
    terminal.answer("\r");
    terminal.answer("4\r");
    terminal.until("The user refused network");
    assert_eq!(world.read("ran"), None);
}

#[test]
fn conversations_run_side_by_side_and_are_found_in_the_picker() {
    let world = World::new();
    world.server.script([bash(WAITING), say("Second answer."), say("First answer.")]);
    let mut terminal = open(&world, &[]);
    terminal.send("the slow one\r");
    world.wait_for("began");
    terminal.ask("/new", "1 more running");
    terminal.ask("the quick one", "Second answer.");
    world.write("go", "");
    terminal.until("1 ended");
    terminal.send("\x14");
    terminal.until("has news");
    terminal.ask("slow", "First answer.");
}

#[test]
fn a_conversation_is_retried_branched_compressed_and_moved_to_another_model() {
    let world = World::new();
    world.server.script(["Answer A.", "Answer B.", "Answer C.", "The summary.", "Answer D."].map(say));
    let mut terminal = open(&world, &[]);
    for (line, shown) in [
        ("first", "Answer A."),
        ("/retry", "Answer B."),
        ("/branch", "── Branch: first"),
        ("second", "Answer C."),
        ("/compress", "and now has"),
        ("/model mock/other", "mock/other ·"),
        ("/sandbox read-only", "· read-only"),
        ("third", "Answer D."),
        ("/nope", "no command or skill /nope"),
    ] {
        terminal.ask(line, shown);
    }
    let posts = world.server.posts();
    assert!(
        !posts[1].has("Answer A.")
            && posts[2].has("Answer B.")
            && posts[4].has("The summary.")
            && !posts[4].has("Answer C.")
    );
    assert!(posts[4].body["model"] == "other" && posts[4].has("sandbox is read-only"));
    let original = world.json(&["conversations"])[1]["id"].as_str().unwrap().to_owned();
    assert!(!world.prentice(&["conversations", "show", &original]).stdout.contains("second"));
}

#[test]
fn what_is_learned_in_the_background_is_shown_with_its_evidence_and_can_be_taken_back() {
    let world = World::learner();
    world.configure_learning("");
    let solver = vec![bash("cat app.conf"), call("note", json!({ "text": "worth keeping", "keep": true }))];
    world.cast(solver, Vec::new(), vec![learning::create("The server listens on port 8443", &["step:1"], json!({}))]);
    let mut terminal = open(&world, &[]);
    terminal.ask("Find the port", "Learned: “The server listens");
    terminal.send("\x0f");
    terminal.until("Ctrl+X takes it back");
    assert_has!(terminal.screen(), "step:1", "port = 8443");
    terminal.send("\x18");
    terminal.until("is taken back");
    assert!(world.records().is_empty());
}

#[test]
fn a_skill_is_a_command_and_files_images_and_a_long_paste_are_attached() {
    let world = World::new();
    world.write_skill(world.state("skills"), "greet", "Greets somebody", "Run it.");
    world.write(world.state("skills/greet/scripts/run.sh"), "echo \"Hello, $1.\"");
    world.write("docs/노트 1.md", "the secret word is plum");
    world.write("shot.png", b"\x89PNG\r\n");
    world.server.script([]);
    let mut terminal = open(&world, &[]);
    terminal.send("/gre");
    terminal.until("Greets somebody");
    terminal.ask("\t'a b'", "Hello, a b.");
    terminal.send("see @노");
    terminal.until("docs/노트 1.md");
    terminal.send(&format!("\t\x1b[200~{}\x1b[201~\x1b[200~", world.workspace.join("shot.png").display()));
    terminal.send(&format!("{}the end\x1b[201~", "line of text\r".repeat(80_000)));
    terminal.ask("", "done");
    assert_has!(world.server.posts()[0].body, "plum", "data:image/png", "the end", "[paste 1: 80001 lines]");
    assert!(world.server.posts().len() == 1 && world.server.posts()[0].body.to_string().len() < 50_000);
}

#[test]
fn a_running_command_shows_its_last_lines_which_stay_when_it_is_interrupted() {
    let world = World::new();
    let mut terminal = open(&world, &[]);
    terminal.ask("!echo by $((1 + 1)) hands", "by 2 hands");
    terminal.send("!seq 101 109; echo password=hunter$((1 + 1))x; sleep 60\r");
    terminal.until("│ 109\n  │ password=[secret:");
    terminal.send("\x1b");
    terminal.until("Interrupted");
    terminal.send("\x0f");
    terminal.until("105");
    world.server.script([]);
    terminal.send("\x0f");
    terminal.ask("what now?", "done");
    assert!(world.server.posts()[0].has(r"108\n109") && !world.server.posts()[0].has("hunter2x"));
}

#[test]
fn a_paste_that_the_terminal_does_not_mark_sends_nothing_and_a_task_that_never_began_can_be_retried() {
    let world = World::new();
    world.server.script([say("Answer A.")]);
    let mut terminal = open(&world, &[]);
    terminal.send("one\r/quit\r\tthree\r");
    terminal.until("three");
    terminal.ask("", "Answer A.");
    terminal.ask("/sandbox read-only", "· read-only");
    world.configure("broken", "");
    terminal.ask("second", "config.toml");
    world.configure("", "");
    terminal.ask("/retry", "done");
    assert!(world.server.posts()[1].has("one\n/quit\n\tthree") && world.server.posts()[1].has("Answer A."));
    terminal.ask("/new", "· read-only · 0% context");
}

#[test]
fn the_users_editor_gets_the_draft_and_the_keys() {
    let world = World::new();
    world.write("edit", "read -r more; echo \" $more\" >> \"$1\"");
    let mut command = world.command(&[]);
    command.env("EDITOR", "sh ./edit");
    let mut terminal = Terminal::start(command, "");
    terminal.until("context");
    terminal.send("draft\x07");
    terminal.answer("and more\r");
    terminal.until("› draft and more");
}

#[test]
fn a_signal_ends_the_task_and_leaves_the_terminal_usable() {
    use rustix::process::{Pid, Signal, kill_process};
    for signal in [Signal::TERM, Signal::HUP, Signal::INT] {
        let world = World::new();
        world.server.script([bash(WAITING)]);
        let mut terminal = open(&world, &[]);
        terminal.send("the task\r");
        world.wait_for("began");
        kill_process(Pid::from_child(&terminal.child), signal).unwrap();
        assert_eq!((terminal.finish(), world.processes()), (Some(0), Vec::new()));
    }
}

#[test]
fn the_first_start_leads_through_setup_to_an_answer() {
    let world = World::new();
    std::fs::remove_file(world.state("config.toml")).unwrap();
    world.server.handle(|request| match &*request.path {
        "/v1/models" => status(200, json!({ "data": [{ "id": "served" }] })),
        "/v1/chat/completions" => say("Hello there."),
        _ => error(404, "not found"),
    });
    let mut command = world.command(&[]);
    command.env("OLLAMA_HOST", &world.server.url);
    let mut terminal = Terminal::start(command, "");
    terminal.until("ollama/served");
    terminal.send("\r");
    terminal.until("% context");
    terminal.ask("hi", "Hello there.");
}

#[test]
fn completions_and_the_man_page_know_the_commands_and_a_misplaced_option_is_refused() {
    let world = World::new();
    for arguments in [&["completions", "zsh"][..], &["man"], &[]] {
        assert_has!(world.prentice(arguments).stdout, "insights");
    }
    assert_eq!(
        [&["--sandbox", "read-only", "run", "x"][..], &["--json", "memory"]]
            .map(|arguments| world.prentice(arguments).code),
        [2, 0]
    );
}
