//! `code_run`: lifetimes, input and encodings.

use serde_json::json;

use crate::support::*;

#[test]
fn python_runs_in_the_workspace_and_a_failure_keeps_its_output() {
    let world = World::new();
    world.write("mine.py", "x = '한'");
    let script = "import mine, sys\nprint(mine.x)\nprint('oops', file=sys.stderr)\nsys.exit(3)";
    let run = world.task(&[], [call("code_run", json!({ "script": script, "language": "python" }))]);
    assert_eq!(run.texts("output"), ["한\noops\n[exit 3]\n[no files changed]"]);
}

#[test]
fn python_can_start_workers() {
    let script = "import multiprocessing as m\ndef f(x): return x * 2\nif __name__ == '__main__': print(m.get_context('spawn').Pool(1).map(f, [21]))";
    assert_has!(
        World::new().task(&[], [call("code_run", json!({ "script": script, "language": "python" }))]).texts("output")
            [0],
        "[42]"
    );
}

#[test]
fn a_script_can_be_larger_than_a_command_line() {
    assert_has!(World::new().bash(&format!("wc -c <<'END'\n{}\nEND", "x".repeat(1 << 20))), "1048577");
}

#[test]
fn a_background_child_is_tracked_read_and_stopped() {
    let world = World::new();
    let process = |args| call("use", json!({ "name": "process", "args": args }));
    let replies = [
        bash("sleep 600 & echo ok"),
        call(
            "code_run",
            json!({ "script": "until [ -e go ]; do sleep 0.01; done; echo late; exit 7", "background": true }),
        ),
        bash("touch go"),
        process(json!({ "id": 2, "wait": 60 })),
        process(json!({})),
        process(json!({ "id": 1, "stop": true })),
        process(json!({})),
        bash("setsid sleep 600 >/dev/null 2>&1 &"),
    ];
    let run = world.task(&[], replies);
    let outputs = run.texts("output");
    assert_has!(outputs[0], "ok\n[exit 0]\n[background process 1");
    assert_has!(outputs[3], "late\n", "[exit 7]\n[ended]");
    assert_has!(outputs[4], "1: running: sleep 600", "2: ended");
    assert_has!(outputs[6], "1: ended");
    assert_eq!(
        (run.texts("notice"), world.processes()),
        (vec!["Stopped 1 background process with the task.".into()], vec![])
    );
}

#[test]
fn a_timed_out_pipeline_that_ignores_term_is_killed_whole() {
    let world = World::new();
    let script = "trap '' TERM; echo began; setsid sleep 600 & sleep 600 | sleep 600";
    let mut live = world.start(
        &[],
        [call("code_run", json!({ "script": script, "timeout": 1 })), call("ask_user", json!({ "question": "?" }))],
    );
    assert_has!(live.until("output"), "began", "killed after 1 s");
    assert!(world.processes().iter().all(|process| !process.contains("sleep")));
}

#[test]
fn a_script_that_asks_gets_the_end_of_input() {
    assert_has!(
        World::new().bash("read -r a; echo in=$?; cat /dev/stdin; read -r b < /dev/tty; echo tty=$?"),
        "in=1\nbash",
        "tty=1"
    );
}

#[test]
fn output_is_readable_in_the_locales_encoding_and_escaped_otherwise() {
    let world = World::new();
    assert_has!(
        world.bash(r"printf '\xed\x95'; sleep 0.05; printf '\x9c \xc7\xd1 end'; exit 4"),
        r"한 \xc7\xd1 end",
        "[exit 4]"
    );
    assert_has!(world.bash(r"printf '1\r2'"), "1\r2");
    for (locale, text) in [("ko_KR.CP949", "한"), ("zh_CN.GBK", "茄")] {
        world.server.script([bash(r"printf '\xc7\xd1'")]);
        assert_has!(Run::of(world.command(&["run", "--json", "x"]).env("LANG", locale)).texts("output")[0], text);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn five_hundred_megabytes_of_output_take_little_memory_and_show_their_end() {
    let world = World::new();
    let mut live = world.start(
        &[],
        [bash("yes 0123456789 | head -c 500000000; echo; echo THE END"), call("ask_user", json!({ "question": "?" }))],
    );
    assert_has!(live.until("output"), "THE END");
    assert!(peak_memory(live.child.id()) < 64_000);
}
