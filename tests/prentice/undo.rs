//! `prentice undo`.

use serde_json::json;

use crate::support::*;

const STATE: &str = r"find . -printf '%p %y %m %l\n' | sort; find . -type f -exec sha256sum {} + | sort";
const COMMIT: &str = "git add -A; git -c user.name=A -c user.email=a@b.c commit -qm m";

#[test]
fn undo_brings_back_git_ignored_files_and_nested_repositories_byte_for_byte() {
    let world = World::new();
    world.shell(&format!("git init -q; echo .env > .gitignore; printf 'K=\\xff\\r\\n' > .env; chmod 600 .env; mkdir empty; ln -s gone link; head -c 900000 /dev/urandom > 한글; {COMMIT}
         git init -q nested; cd nested; echo n > n; {COMMIT}"));
    let before = world.shell(STATE);
    world.task(&[], [bash("find . -mindepth 1 -delete"), bash("mkdir -p link/new; echo x > empty")]);
    let after = world.shell(STATE);
    assert_has!(world.prentice(&["undo"]).stdout, "Undid “the task”");
    assert_eq!(world.shell(STATE), before);
    world.prentice(&["undo", "--redo"]);
    assert_eq!(world.shell(STATE), after);
}

#[test]
fn undo_keeps_what_the_user_changed_during_and_after_the_task() {
    let world = World::new();
    world.shell("echo old | tee a b c");
    let mut live = world.start(
        &[],
        [
            bash("echo task | tee a b; mkdir new; touch new/x"),
            call("ask_user", json!({ "question": "?" })),
            bash("touch last"),
        ],
    );
    live.until("question");
    world.write("c", "user\n");
    live.send(json!({ "type": "leave" }));
    live.finish();
    world.shell("echo user | tee b new/mine");
    assert_has!(world.prentice(&["undo"]).stdout, "left b: it has changed since");
    assert_eq!(world.shell("cat a b c; ls . new"), "old\nuser\nuser\n.:\na\nb\nc\nnew\n\nnew:\nmine\n");
}

#[test]
fn a_repository_that_the_user_has_committed_to_since_is_left_whole() {
    let world = World::new();
    world.shell(&format!("git init -q; echo 1 > a; {COMMIT}"));
    world.bash(&format!("echo 2 > a; {COMMIT}"));
    world.shell(&format!("echo 3 > b; {COMMIT}"));
    assert_has!(world.prentice(&["undo"]).stdout, "left .git/");
    assert_eq!(world.shell("git fsck; git rev-list --count HEAD; cat a"), "3\n1\n");
}

#[test]
fn so_is_one_that_the_user_committed_to_between_two_steps() {
    let world = World::new();
    world.shell("git init -q");
    let commit = |name: &str| format!("touch {name}; {COMMIT}");
    let mut live =
        world.start(&[], [bash(&commit("a")), call("ask_user", json!({ "question": "?" })), bash(&commit("c"))]);
    live.until("question");
    world.shell(&commit("b"));
    live.send(json!({ "type": "leave" }));
    live.finish();
    world.prentice(&["undo"]);
    assert_eq!(world.shell("git fsck; git rev-list --count HEAD"), "3\n");
}

#[test]
fn undo_never_deletes_what_it_has_no_copy_of() {
    let world = World::on(Machine { as_nobody: rustix::process::geteuid().is_root(), ..Machine::default() });
    world.shell("mkdir -p p/node_modules target sealed; touch p/node_modules/a p/secret target/CACHEDIR.TAG target/b sealed/c; chmod 0 p/secret sealed");
    world.bash("mv p q; rm target/CACHEDIR.TAG; chmod 755 sealed");
    world.prentice(&["undo"]);
    assert_eq!(
        world.shell("chmod 755 sealed; find . -type f | sort"),
        "./p/node_modules/a\n./p/secret\n./sealed/c\n./target/b\n"
    );
}

#[test]
fn undo_walks_back_task_by_task() {
    let world = World::new();
    let ids = ["echo 1 > a", "echo 2 > a", "ls"]
        .map(|script| world.task(&[], [bash(script)]).result()["conversation"].clone());
    assert_eq!([(); 2].map(|()| (world.prentice(&["undo"]), world.read("a")).1), [Some("1\n".into()), None]);
    assert_has!(world.prentice(&["undo"]).stderr, "nothing to undo");
    assert_eq!(world.task(&["--continue"], []).result()["conversation"], ids[2]);
    world.task(&["--resume", ids[0].as_str().unwrap()], []);
    assert!(world.server.posts()[0].has("The user undid the file changes"));
}

#[test]
fn undo_covers_a_killed_step_but_not_what_the_user_did_next() {
    let world = World::new();
    world.shell("echo old | tee a b");
    let live = world.start(&[], [bash("echo task > a; touch began; sleep 600")]);
    world.wait_for("began");
    drop(live);
    world.shell("until [ -e ~/.prentice/snapshots/*/ended ]; do sleep 0.02; done; sleep 0.05; echo user > b");
    world.prentice(&["undo"]);
    assert_eq!(world.shell("cat *"), "old\nuser\n");
}

#[test]
fn a_workspace_too_large_to_snapshot_is_written_only_by_grant() {
    let world = World::new();
    world.shell("truncate -s 3G huge");
    let write = || [bash("ls; touch a"), call("file_write", json!({ "path": "b", "content": "" }))];
    let run = world.task(&[], write());
    assert_has!(run.texts("output")[0], "huge", "too large to snapshot");
    assert_eq!((run.code, world.shell("ls")), (3, "huge\n".into()));
    assert_eq!((world.task(&["--allow", "write:."], write()).code, world.shell("ls")), (0, "a\nb\nhuge\n".into()));
    assert_eq!(
        (world.task(&["--allow", "write:."], [bash("echo x > AGENTS.md")]).code, world.read("AGENTS.md")),
        (3, None)
    );
}
