//! Resuming, kills, many writers and damage.

use std::time::Duration;

use rusqlite::Connection;
use serde_json::json;

use crate::support::*;

fn assert_paired(request: &Request) {
    let mut owed = Vec::new();
    for message in request.messages() {
        if message["role"] == "tool" {
            assert_eq!(owed.pop(), Some(&message["tool_call_id"]));
        } else {
            assert!(owed.is_empty());
            owed = message["tool_calls"].as_array().into_iter().flatten().rev().map(|call| &call["id"]).collect();
        }
    }
    assert!(owed.is_empty());
}

#[test]
fn a_conversation_is_continued_or_resumed_by_id() {
    let world = World::new();
    let first = world.task(&[], [say("first answer")]).result()["conversation"].as_str().unwrap().to_owned();
    world.task(&[], [say("second answer")]);
    world.task(&["--continue"], []);
    assert!(world.server.posts()[0].has("second answer") && !world.server.posts()[0].has("first answer"));
    world.task(&["--resume", &first], []);
    assert!(world.server.posts()[0].has("first answer"));
    assert!(world.prentice(&["conversations"]).stdout.starts_with(&first));
}

#[test]
fn after_a_kill_or_cancel_in_any_of_three_calls_the_step_is_flagged_and_not_rerun() {
    for (stuck, cancel) in [(0, false), (1, false), (2, false), (0, true), (1, true), (2, true)] {
        let world = World::new();
        let script = |n| format!("echo {n} >> sent; {}", if n == stuck { "touch stuck; sleep 600" } else { "" });
        let mut live = world.start(&[], [calls(&[0, 1, 2].map(|n| ("code_run", json!({ "script": script(n) }))))]);
        world.wait_for("stuck");
        if cancel {
            live.send(json!({ "type": "cancel" }));
            assert_eq!(live.finish().1, 130);
        } else {
            drop(live);
        }
        eventually("no process to be left", || world.processes().is_empty());
        let run = world.task(&["--continue"], []);
        let request = world.server.posts().remove(0);
        assert_paired(&request);
        assert_has!(request.messages()[3 + stuck], "its effect is unknown");
        assert_eq!(
            (run.code, world.read("sent").unwrap().lines().count(), run.texts("notice").len()),
            (0, stuck + 1, usize::from(!cancel))
        );
    }
}

#[test]
fn a_history_with_missing_or_garbled_entries_heals() {
    let world = World::new();
    world.task(&[], [bash("echo 1"), bash("echo 2"), bash("echo 3")]);
    let damage = "DELETE FROM journal WHERE entry LIKE '%\"output\",%' AND entry LIKE '%\"1\\n\"%'; UPDATE journal SET entry = '{' WHERE entry LIKE '%echo 2%'";
    Connection::open(world.state("prentice.db")).unwrap().execute_batch(damage).unwrap();
    assert_has!(world.task(&["--continue"], []).texts("notice")[0], "could not be read");
    assert_paired(&world.server.posts()[0]);
}

#[test]
fn one_conversation_has_one_writer() {
    let world = World::new();
    let _live = world.start(&[], [bash("touch began; sleep 600")]);
    world.wait_for("began");
    assert_has!(world.prentice(&["run", "--continue", "more"]).stderr, "at work in another process");
}

#[test]
fn acknowledged_messages_survive_many_writers_kills_and_a_backup() {
    let world = World::new();
    world.server.answer(|request| {
        if request.messages().len() < 20 {
            call("note", json!({ "text": request.messages().len().to_string() }))
        } else {
            say("done")
        }
    });
    let writer = |n: u64| {
        let mut child = world
            .command(&["run", &format!("task {n}")])
            .stdout(std::process::Stdio::null())
            .stderr(std::process::Stdio::null())
            .spawn()
            .unwrap();
        if n % 2 == 1 {
            std::thread::sleep(Duration::from_millis(n * 13));
            child.kill().unwrap();
        }
        assert!(child.wait().unwrap().success() || n % 2 == 1);
    };
    std::thread::scope(|scope| {
        (0..16).for_each(|n| drop(scope.spawn(move || writer(n))));
        eventually("a request", || !world.server.posts().is_empty());
        Connection::open(world.state("prentice.db"))
            .unwrap()
            .execute("VACUUM INTO ?", [world.root.join("backup.db").to_str()])
            .unwrap();
    });
    let db = Connection::open(world.state("prentice.db")).unwrap();
    assert_eq!(db.query_one("PRAGMA integrity_check", [], |row| row.get::<_, String>(0)).unwrap(), "ok");
    // Whatever reached the model had been stored first.
    let stored = "SELECT count(*) FROM journal JOIN conversations c ON c.key = conversation WHERE title = ? AND entry ->> 'type' IN ('user', 'assistant', 'output')";
    for request in world.server.posts() {
        let title = request.messages()[1]["content"].as_str().unwrap().lines().last().unwrap();
        assert!(
            db.query_one(stored, [title], |row| row.get::<_, u32>(0)).unwrap() as usize >= request.messages().len() - 1
        );
    }
}

#[test]
fn a_damaged_store_is_copied_and_written_no_more() {
    let world = World::new();
    world.task(&[], [bash("seq 3000")]);
    Connection::open(world.state("prentice.db")).unwrap().execute_batch("PRAGMA wal_checkpoint(TRUNCATE)").unwrap();
    let mut bytes = std::fs::read(world.state("prentice.db")).unwrap();
    bytes[4096..].fill(0xff);
    std::fs::write(world.state("prentice.db"), &bytes).unwrap();
    let run = world.task(&[], []);
    assert_eq!((run.code, world.server.posts().len()), (1, 0));
    assert_has!(run.stderr, "is damaged", "prentice.db.damaged");
    assert!(
        ["prentice.db", "prentice.db.damaged"].iter().all(|name| std::fs::read(world.state(name)).unwrap() == bytes)
    );
    assert_eq!(world.prentice(&["doctor"]).code, 1);
}
