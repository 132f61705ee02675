//! The loop, its outcomes and its output.

use std::time::Duration;

use rustix::process::Signal;
use serde_json::json;

use crate::support::*;

#[test]
fn a_pipe_gets_only_the_answer() {
    let world = World::new();
    world.write("README.md", "a\nb\nc\n");
    world.server.script([bash("wc -l < README.md"), say("It has 3 lines.")]);
    let run = world.prentice(&["run", "How many lines?"]);
    assert_eq!(
        (run.code, run.stdout.as_str(), run.stderr.as_str()),
        (0, "It has 3 lines.\n", "✓ code_run wc -l < README.md\n  3\n")
    );
    assert_eq!(world.server.posts()[1].last(), "3\n[exit 0]");
}

#[test]
fn the_last_event_is_the_result_with_the_reported_usage() {
    let world = World::new();
    let usage =
        json!({ "prompt_tokens": 900, "completion_tokens": 7, "prompt_tokens_details": { "cached_tokens": 800 } });
    let run = world.task(
        &[],
        [status(
            200,
            json!({ "choices": [{ "message": { "content": "hi" }, "finish_reason": "stop" }], "usage": usage }),
        )],
    );
    let id = &run.events("started")[0]["conversation"];
    let result = json!({ "type": "result", "outcome": "done", "answer": "hi", "conversation": id, "steps": 0, "usage": { "input": 900, "cached": 800, "output": 7 } });
    assert_eq!(run.stdout.lines().last().unwrap(), result.to_string());
}

#[test]
fn wrong_usage_exits_with_two() {
    let world = World::new();
    for arguments in [
        &["run"][..],
        &["run", " "],
        &["run", "--sandbox", "x", "a"],
        &["run", "--allow", "x", "a"],
        &["run", "--resume", "x", "a"],
        &["run", "-c"],
        &["run", "-m", "x/y", "a"],
    ] {
        let run = world.prentice(arguments);
        assert_eq!((run.code, run.stdout.as_str()), (2, ""), "{arguments:?}: {}", run.stderr);
    }
}

#[test]
fn budgets_stop_a_task() {
    let world = World::new();
    let steps = || (0..9).map(|n| bash(&format!("touch {n}")));
    let run = world.task(&["--max-steps", "2"], steps());
    assert_eq!((run.code, &run.result()["outcome"], &run.result()["steps"]), (4, &json!("out_of_budget"), &json!(2)));
    assert_eq!(world.shell("ls"), "0\n1\n");
    let run = world.task(&["--max-tokens", "100"], steps());
    assert_eq!((run.code, world.server.posts().len()), (4, 1));
}

#[test]
fn malformed_arguments_go_back_with_the_exact_error() {
    let world = World::new();
    let wrong = [
        ("code_run", json!({ "scrip": "ls" })),
        ("file_read", json!({ "path": "a", "start": "x" })),
        ("code_run", json!("{\"script\": ls}")),
        ("nope", json!({})),
    ];
    let outputs = world.task(&[], [calls(&wrong)]).texts("output");
    assert_has!(outputs[0], "unknown field `scrip`");
    assert_has!(outputs[1], "start: invalid type: string \"x\"");
    assert_has!(outputs[2], "expected value at line 1 column 12");
    assert_has!(outputs[3], "there is no tool `nope`", "code_run");
    let replayed = &world.server.posts()[1].body["messages"][2]["tool_calls"][2]["function"]["arguments"];
    assert_eq!(replayed, &json!({ "malformed": "{\"script\": ls}" }).to_string());
}

#[test]
fn reading_calls_run_at_once_and_writing_ones_in_order() {
    let world = World::new();
    world.shell("mkfifo first second");
    let scripts = ["cat first", "cat second", "sleep 0.1; echo a > log", "echo b >> log", "cat log"];
    let mut live = world.start(&[], [calls(&scripts.map(|script| ("code_run", json!({ "script": script }))))]);
    live.until("call");
    // This would wait for good if the second call waited for the first.
    world.shell("echo 2 > second; echo 1 > first");
    assert_eq!(live.finish().1, 0);
    assert_eq!(world.server.posts()[1].last(), "a\nb\n[exit 0]");
}

#[test]
fn a_loop_is_warned_and_then_stopped_but_polling_is_not() {
    let world = World::new();
    for script in ["echo same", "false"] {
        let run = world.task(&[], (0..20).map(|_| bash(script)));
        assert_eq!((run.code, &run.result()["steps"]), (1, &json!(6)));
        assert_has!(run.reason(), "No progress");
        assert_has!(world.server.posts()[3].last(), "Warning: you are repeating");
    }
    assert_eq!(world.task(&[], (0..12).map(|_| bash("echo >> n; wc -l n"))).code, 0);
}

#[test]
fn repeated_failure_escalates() {
    let world = World::new();
    world.task(&[], (0..4).map(|n| bash(&format!("cat missing{n}"))));
    for (request, advice) in world.server.posts()[2..].iter().zip(["understand", "probe", "Change course"]) {
        assert_has!(request.last(), advice);
    }
}

#[test]
fn a_correction_is_read_before_the_next_tool() {
    let world = World::new();
    let scripts = ["touch began; until [ -e go ]; do sleep 0.01; done", "touch wrong"];
    let mut live = world.start(&[], [calls(&scripts.map(|script| ("code_run", json!({ "script": script }))))]);
    world.wait_for("began");
    live.send(json!({ "type": "steer", "text": "leave that" }));
    assert_has!(live.until("notice"), "next step");
    world.write("go", "");
    assert_eq!(live.finish().1, 0);
    assert_eq!((world.read("wrong"), world.server.posts()[1].last()), (None, "leave that"));
}

#[test]
fn a_slow_first_byte_is_one_visible_request_that_can_be_cancelled() {
    let world = World::new();
    let mut live = world.start(&[], [Response { delay: Duration::from_secs(600), ..say("late") }]);
    live.until("waiting");
    eventually("the request", || !world.server.posts().is_empty());
    live.signal(Signal::INT);
    let (result, code) = live.finish();
    assert_eq!((code, &result["outcome"], world.server.posts().len()), (130, &json!("cancelled"), 1));
}

#[test]
fn a_question_is_answered_or_blocks() {
    let world = World::new();
    let question = || [call("ask_user", json!({ "question": "Which?", "choices": ["a", "b"] }))];
    let mut live = world.start(&[], question());
    let id = live.until("question")["id"].clone();
    live.send(json!({ "type": "answer", "id": id, "text": "b" }));
    assert_eq!((live.finish().1, world.server.posts()[1].last()), (0, "b"));
    let run = world.task(&[], question());
    assert_eq!(run.code, 3);
    assert_has!(run.reason(), "Which?");
}

#[test]
fn standing_orders_are_read_however_they_were_saved() {
    let world = World::new();
    world.write("Agents.md", "\u{feff}한국어로 답하세요.\r\nBe brief.\r\n");
    world.task(&[], []);
    assert_has!(world.server.posts()[0].messages()[0]["content"].as_str().unwrap(), ":\n한국어로 답하세요.\nBe brief.");
}

#[test]
fn piped_input_is_attached_whole_by_handle_and_as_a_file() {
    let world = World::new();
    world.shell("seq 100000 > ../input");
    world.server.script([
        call("recall", json!({ "id": "input:1", "start": 50_000, "count": 1 })),
        bash("wc -l < $TMPDIR/input"),
    ]);
    let run =
        Run::of(world.command(&["run", "--json", "sum"]).stdin(std::fs::File::open(world.root.join("input")).unwrap()));
    assert_has!(world.server.posts()[0].last(), "\n1\n2\n", "recall id=input:1", "\n100000\n");
    assert!(run.texts("output")[0].starts_with("50000\n") && run.texts("output")[1].starts_with("100000\n"));
}
