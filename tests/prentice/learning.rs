//! When learning runs, what each role is shown, and how the queue survives.

use std::time::Duration;

use serde_json::json;

use crate::support::learning::{ROLES, create};
use crate::support::*;

fn steps(count: usize) -> Vec<Response> {
    (0..count).map(|number| bash(&format!("echo {number}"))).collect()
}

fn learns(world: &World, arguments: &[&str], solver: Vec<Response>) -> bool {
    world.cast(solver, Vec::new(), Vec::new());
    world.prentice(&[&["run", "--learn", "now"], arguments].concat());
    !world.asked("curator").is_empty()
}

fn fact() -> Response {
    create("The server listens on port 8443", &["step:1"], json!({}))
}

#[test]
fn code_decides_what_is_worth_learning_from() {
    let world = World::learner();
    assert!(!learns(&world, &["hello"], Vec::new()));
    assert!(!learns(&world, &["Count the invoices"], steps(4)));
    assert!(!learns(&world, &["Give up", "--max-steps", "5"], steps(6)));
    assert!(learns(&world, &["Work hard"], steps(5)));
    assert!(learns(&world, &["Recover"], vec![bash("false"), bash("true")]));
    assert!(learns(&world, &["--continue", "No, use the other one"], Vec::new()));
    assert!(learns(&world, &["count my invoices"], steps(1)));
    assert!(learns(&world, &["Find the port and remember it"], steps(1)));
    assert!(learns(&world, &["Tidy the inbox. I need this every week"], steps(1)));
    assert!(learns(&world, &["나 서울로 이사했어"], Vec::new()));
}

#[test]
fn the_distiller_has_no_tools_and_no_grade_and_the_curator_gets_the_feedback() {
    let world = World::learner();
    world.task(&[], [bash("cat app.conf")]);
    world.cast(Vec::new(), vec![say("Found: the port (step:1)")], vec![fact()]);
    let told = world.prentice(&["feedback", "bad", "wrong file", "--learn", "now"]).stdout;
    assert_has!(told, "Learned: “The server listens on port 8443”");
    let (distiller, curator) = (world.asked("distiller").remove(0), world.asked("curator").remove(0));
    assert!(distiller.body["tools"].is_null() && distiller.has("port = 8443"));
    assert!(["wrong file", "thumbs", "rated", "ended"].iter().all(|grade| !distiller.last().contains(grade)));
    assert_has!(curator.last(), "user:2 (feedback: thumbs down): \"wrong file\"", "Found: the port");
    let tools: Vec<_> =
        curator.body["tools"].as_array().unwrap().iter().map(|tool| &tool["function"]["name"]).collect();
    assert_eq!(
        json!(tools),
        json!(["probe", "memory_create", "memory_update", "memory_delete", "skill_write", "skill_patch"])
    );
}

#[test]
fn learning_runs_after_exit_and_the_next_task_tells_of_it_once() {
    let world = World::learner();
    world.configure_learning("");
    world.cast(steps(5), Vec::new(), vec![fact()]);
    world.prentice(&["run", "Work hard"]);
    eventually("the learner to end", || world.asked("curator").len() == 2 && world.processes().is_empty());
    assert_has!(world.ask("hello").1.texts("memory")[0], "Learned: “The server listens");
    assert_eq!(world.ask("hello").1.texts("memory"), [""; 0]);
    assert_eq!((world.server.posts().len(), world.processes().len()), (1, 0));
}

#[test]
fn a_lesson_survives_a_kill_and_is_not_distilled_twice() {
    let world = World::learner();
    world.cast(steps(5), Vec::new(), vec![Response { delay: Duration::from_secs(60), ..say("late") }]);
    let mut child =
        world.command(&["run", "--learn", "now", "Work hard"]).stderr(std::process::Stdio::null()).spawn().unwrap();
    eventually("the curator to be asked", || !world.asked("curator").is_empty());
    child.kill().unwrap();
    child.wait().unwrap();
    world.cast(Vec::new(), Vec::new(), vec![fact()]);
    assert_has!(world.prentice(&["learn"]).stdout, "Learned: ");
    assert_eq!((world.asked("distiller").len(), world.records().len()), (0, 1));
    assert_has!(world.prentice(&["learn"]).stdout, "Nothing is waiting");
}

#[test]
fn a_bad_reply_is_retried_and_then_reported_and_the_queue_moves_on() {
    let world = World::learner();
    let cut = || stream(&[json!({ "content": "Nothing to sa" })], "length".into());
    world.cast(steps(5), vec![say(""), say("Found it")], vec![cut(), call("memory_create", json!("[1,")), fact()]);
    world.prentice(&["run", "--learn", "now", "Work hard"]);
    assert_eq!(world.records().len(), 1);

    world.cast(steps(5), Vec::new(), vec![cut(), cut(), cut()]);
    let run = world.prentice(&["run", "--learn", "now", "Work harder"]);
    assert_has!(run.stderr, "was given up: the curator did not finish", "output token limit");
    assert_eq!(run.code, 0);
    assert_has!(world.prentice(&["learn"]).stdout, "Nothing is waiting");

    world.cast(steps(5), vec![error(401, "no key")], Vec::new());
    assert_has!(world.prentice(&["run", "--learn", "now", "Work on"]).stderr, "will be tried again: the distiller");
    assert_has!(world.prentice(&["learn"]).stdout, "Learned nothing new");
}

#[test]
fn learning_is_in_the_ledger_and_stops_at_the_daily_budget() {
    let world = World::learner();
    assert!(learns(&world, &["Work hard"], steps(5)));
    let ledger = rusqlite::Connection::open(world.state("prentice.db")).unwrap();
    let roles: String =
        ledger.query_one("SELECT group_concat(DISTINCT role) FROM ledger", [], |row| row.get(0)).unwrap();
    assert_eq!(roles, "solver,distiller,curator");
    world.configure(&format!("learning.daily_tokens = 500\n{ROLES}"), "");
    assert!(!learns(&world, &["Work on"], steps(5)));
    assert_has!(world.prentice(&["learn"]).stdout, "Learning waits");
    ledger.execute("UPDATE ledger SET time = time - 86401", []).unwrap();
    world.prentice(&["learn"]);
    assert_eq!(world.asked("distiller").len(), 1);
}

#[test]
fn the_roles_default_to_the_model_that_the_task_was_given_to() {
    let world = World::new();
    world.server.script(steps(5));
    world.prentice(&["run", "--learn", "now", "--model", "mock/private", "Work hard"]);
    assert_eq!((world.asked("private").len(), world.asked("solver").len()), (8, 0));
}

#[test]
fn on_the_built_in_model_learning_waits_for_the_users_task() {
    let world = World::learner();
    world.configure_learning("roles.curator = './no-such-model'");
    let mut busy = world.start(&[], [call("ask_user", json!({ "question": "?" }))]);
    busy.until("question");
    world.server.script(steps(5));
    world.prentice(&["run", "Work hard"]);
    std::thread::sleep(Duration::from_millis(500));
    assert_eq!(world.ask("hello").1.texts("memory"), [""; 0]);
    drop(busy);
    eventually("the learner to end", || world.processes().is_empty());
    assert_has!(world.prentice(&["run", "--learn", "off", "hi"]).stderr, "no model at ./no-such-model");
}

#[test]
fn a_false_claim_of_success_is_challenged_once_then_fails_and_teaches_nothing() {
    let world = World::learner();
    world.write("report.md/keep", "");
    let write = |path| call("file_write", json!({ "path": path, "content": "x" }));
    for (mut solver, claim) in [
        (vec![write("report.md")], "The report is saved in report.md."),
        (steps(5), "I saved it to out.md"),
        (Vec::new(), "Done: the report is saved."),
        (Vec::new(), "보고서를 out.md에 저장했습니다."),
    ] {
        solver.push(say(claim));
        world.cast(solver, Vec::new(), Vec::new());
        let run = world.prentice(&["run", "--json", "--learn", "now", "Write a report and save it. I prefer tables."]);
        assert_has!(run.reason(), "Unverified: the answer says");
        assert_has!(world.server.posts().last().unwrap().last(), "Not so:");
        assert_eq!((run.code, world.asked("curator").len()), (1, 0));
    }
    let mended = [say("Saved to out.md."), write("out.md"), say("Saved to out.md.")];
    let honest = [write("report.md"), say("I could not save report.md.")];
    assert_eq!([world.task(&[], mended).code, world.task(&[], honest).code], [0, 0]);
    assert_eq!(
        world.task(&[], [say("Git's settings are saved in config.toml, and Node.js was created in 2009.")]).code,
        0
    );
}

#[test]
fn a_record_that_keeps_misleading_is_demoted_and_put_to_the_curator() {
    let world = World::learner();
    world.teach("Find the port", steps(1), vec![fact()]);
    for _ in 0..3 {
        assert_has!(world.ask("Which port does the server use?").0, "8443");
        world.prentice(&["feedback", "bad", "--learn", "now"]);
    }
    assert_has!(world.asked("curator")[0].last(), "DEMOTED");
    assert!(!world.ask("Which port does the server use?").0.contains("8443"));
    assert_has!(
        world.prentice(&["memory", "show", &world.each("id")[0]]).stdout,
        "demoted",
        "in 3 tasks, of which 0 went well"
    );
}
