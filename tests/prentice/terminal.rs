//! `run` in a pseudo-terminal.

use serde_json::json;

use crate::support::terminal::Terminal;
use crate::support::*;

#[test]
fn keys_typed_ahead_and_a_bare_enter_approve_nothing() {
    let world = World::new();
    world.server.script([call("code_run", json!({ "script": "touch ran", "access": "network" }))]);
    let mut terminal = Terminal::start(world.command(&["run", "the task"]), "y\na\n\n");
    terminal.until("Allow the network?");
    terminal.answer("\n");
    terminal.answer("n\n");
    terminal.until("The user refused network");
    assert_eq!((terminal.finish(), world.read("ran")), (Some(3), None));
}

#[test]
fn a_typed_line_steers_and_escape_sequences_are_shown_not_obeyed() {
    let world = World::new();
    world.server.script([
        bash(r"touch began; until [ -e go ]; do sleep 0.01; done; printf '\e]0;x\a'; echo x > /dev/tty"),
        say("\u{1b}]0;title\u{7} finished"),
    ]);
    let mut terminal = Terminal::start(world.command(&["run", "the task"]), "");
    world.wait_for("began");
    terminal.answer("한글\x7f국\n");
    terminal.until("next step");
    world.write("go", "");
    terminal.until("prentice undo");
    assert_eq!((terminal.finish(), world.server.posts()[1].last()), (Some(0), "한국"));
    assert!(
        world.server.posts()[1].has("/dev/tty: No such device")
            && !String::from_utf8_lossy(&terminal.written).contains("\u{1b}]")
    );
}
