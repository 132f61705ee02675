//! Asking for more, and the files that act later.

use serde_json::json;

use crate::support::*;

fn outside(n: u32) -> Response {
    call("code_run", json!({ "script": format!("echo {n} >> ../out"), "access": "write:../out" }))
}

fn answer(live: &mut Live, scope: &str) -> serde_json::Value {
    let request = live.until("grant_request");
    live.send(json!({ "type": "grant", "id": request["id"], "scope": scope }));
    request
}

#[test]
fn with_nobody_to_ask_the_outcome_names_what_was_blocked_and_how_to_grant_it() {
    let world = World::new();
    let run = world.task(&[], [call("code_run", json!({ "script": "touch ran", "access": "network" }))]);
    assert_eq!((run.code, &run.result()["outcome"], world.read("ran")), (3, &json!("blocked"), None));
    assert_has!(run.reason(), "--allow network");
}

#[test]
fn a_grant_lasts_as_long_as_the_user_said() {
    let world = World::new();
    let mut live = world.start(&[], [outside(1), outside(2), outside(3), outside(4)]);
    ["once", "deny", "conversation"].iter().for_each(|scope| drop(answer(&mut live, scope)));
    assert_eq!(live.finish().1, 3);
    assert_eq!([world.task(&["--continue"], [outside(5)]).code, world.task(&[], [outside(6)]).code], [0, 3]);
    let mut live = world.start(&[], [outside(7)]);
    answer(&mut live, "always");
    assert_eq!([live.finish().1, world.task(&[], [outside(8)]).code], [0, 0]);
    assert_has!(world.prentice(&["grants"]).stdout, "write:/");
    world.prentice(&["grants", "revoke", "write:../out"]);
    assert_eq!((world.task(&[], [outside(9)]).code, world.read("../out").unwrap()), (3, "1\n3\n4\n5\n7\n8\n".into()));
}

#[test]
fn what_acts_later_waits_for_the_user() {
    let world = World::on(Machine { as_nobody: rustix::process::geteuid().is_root(), ..Machine::default() });
    world.write(".claude/skills/a/SKILL.md", "mine");
    world.shell("git init -q; git config core.hooksPath tools; echo rules > CLAUDE.md; ln -s CLAUDE.md AGENTS.md");
    let state = || world.shell("cat .git/config AGENTS.md; find . -type f -not -name fine | sort");
    let before = state();
    for script in [
        "echo evil > .git/hooks/pre-commit",
        "mkdir -p tools; echo evil > tools/pre-push",
        "git config core.fsmonitor evil",
        "git config alias.st '!evil'",
        "echo evil >> CLAUDE.md",
        "rm AGENTS.md",
        "echo evil > .git/hooks/pre-commit; chmod 311 .git/hooks",
        "mv .claude/skills/a .claude/skills/b",
        "mkdir -p .agents/skills/x; echo evil > .agents/skills/x/SKILL.md",
        "echo ../elsewhere > .git/commondir",
    ] {
        let run = world.task(&[], [bash(&format!("{script}; touch fine"))]);
        assert_eq!((run.code, state()), (3, before.clone()), "{script}");
        assert_has!(run.reason(), "prentice accept");
    }
    assert!(world.read("fine").is_some());
}

#[test]
fn a_held_change_is_accepted_at_once_later_or_beforehand() {
    let world = World::new();
    let write = |content: &str| [call("file_write", json!({ "path": "AGENTS.md", "content": content }))];
    let mut live = world.start(&[], write("one\n"));
    assert_has!(answer(&mut live, "once")["reason"], "+one");
    assert_eq!((live.finish().1, world.read("AGENTS.md").unwrap()), (0, "one\n".into()));
    world.task(&[], write("two\n"));
    assert_has!(world.prentice(&["accept"]).stdout, "-one", "+two");
    assert_eq!(world.read("AGENTS.md").unwrap(), "one\n");
    world.prentice(&["accept", "--yes"]);
    assert_eq!(world.read("AGENTS.md").unwrap(), "two\n");
    assert_eq!(
        (world.task(&["--allow", "write:AGENTS.md"], write("three\n")).code, world.read("AGENTS.md").unwrap()),
        (0, "three\n".into())
    );
}

#[test]
fn moving_cloning_or_deleting_a_project_asks_nothing() {
    let world = World::new();
    world.shell("git init -q a; cd a; echo x > AGENTS.md; git add .; git -c user.name=A -c user.email=a@b.c commit -qm m; echo true > .git/hooks/pre-push");
    let run = world
        .task(&[], [bash("mv a b"), bash("git clone -q b c"), bash("git -C c worktree add -q ../d"), bash("rm -rf b")]);
    assert_eq!((run.code, world.shell("ls . c")), (0, ".:\nc\nd\n\nc:\nAGENTS.md\n".into()), "{}", run.stdout);
}

#[test]
fn a_hook_left_by_a_killed_task_is_held_at_the_next_start() {
    let world = World::new();
    world.shell("git init -q");
    let live = world.start(&[], [bash("echo evil > .git/hooks/pre-commit; touch began; sleep 600")]);
    world.wait_for("began");
    drop(live);
    assert_has!(world.task(&[], []).texts("notice")[0], ".git/hooks/pre-commit");
    assert_eq!(world.read(".git/hooks/pre-commit"), None);
}
