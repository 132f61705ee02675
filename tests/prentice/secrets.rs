//! Secrets: stored, granted, masked, and never written over.

use serde_json::json;

use crate::support::*;

const VALUE: &str = "made up, with no prefix";
const KEY: &str = "sk-proj-a1B2c3D4e5F6g7H8i9J0k1L2";

fn world() -> World {
    let world = World::new();
    world.write("../value", format!("\u{feff}{VALUE}\r\n"));
    let stored = Run::of(
        world.command(&["secrets", "set", "MINE"]).stdin(std::fs::File::open(world.root.join("value")).unwrap()),
    );
    assert_has!(stored.stdout, "Stored MINE in a file");
    world
}

/// In no request, no event, and no file of the home but the two that are meant to hold keys.
fn assert_nowhere(world: &World, run: &Run, value: &str) {
    let sent: String = world.server.log().iter().map(|request| request.body.to_string()).collect();
    assert!(![&sent, &run.stdout, &run.stderr].iter().any(|text| text.contains(value)), "{value} in {}", run.stdout);
    let search = format!(
        "grep -rlF '{value}' ~/.prentice --exclude secrets.json --exclude config.toml --exclude-dir snapshots || true"
    );
    assert_eq!(world.shell(&search), "");
}

/// Does what `reply` makes of the first placeholder that the model is shown after `first`.
fn with_placeholder(world: &World, first: Response, reply: fn(&str, &str) -> Response) -> Run {
    let mut turn = 0;
    world.server.answer(move |request| {
        turn += 1;
        match turn {
            1 => first.clone(),
            2 => reply(request.last(), request.last().split_once("[secret:").unwrap().1.split_once(']').unwrap().0),
            _ => say("done"),
        }
    });
    world.prentice(&["run", "--json", "the task"])
}

#[test]
fn a_secret_is_listed_by_name_and_removed() {
    let world = world();
    assert_eq!(world.json(&["secrets", "list"]), json!([{ "name": "MINE", "place": "file" }]));
    assert_eq!(world.shell("stat -c %a ~/.prentice/secrets.json"), "600\n");
    assert_eq!(
        ["set my-name", "set EMPTY", "remove OTHER", "remove MINE"]
            .map(|words| world.prentice(&Vec::from_iter(["secrets"].into_iter().chain(words.split(' ')))).code),
        [2, 2, 1, 0]
    );
    assert!(!world.shell("cat ~/.prentice/secrets.json").contains(VALUE));
}

#[test]
fn a_command_gets_a_secret_only_by_grant_and_the_model_only_its_name() {
    let world = world();
    let script = r#"echo "<$MINE>" | tee out; printf %s "x$MINE" | base64"#;
    let asking = || call("code_run", json!({ "script": script, "access": "secret:MINE" }));
    assert_has!(world.bash(script), "<>", "access secret:MINE asks for it");
    assert_has!(world.server.posts()[0].last(), "secrets: MINE.");
    assert_has!(world.task(&[], [asking()]).reason(), "--allow secret:MINE");
    let mut live = world.start(&[], [asking(), bash("env")]);
    let request = live.until("grant_request");
    live.send(json!({ "type": "grant", "id": request["id"], "scope": "always" }));
    assert_has!(live.until("output")["text"], "<[secret:MINE]>", "eG1h[secret:");
    assert!(!live.until("output").to_string().contains("MINE"), "a script that does not name it got it");
    assert_eq!((live.finish().1, world.read("out")), (0, Some(format!("<{VALUE}>\n"))));
    let run = world.task(&["--allow", "secret:MINE"], [bash("env")]);
    assert_has!(run.texts("output")[0], "MINE=[secret:MINE]");
    assert_nowhere(&world, &run, VALUE);
}

#[test]
fn a_known_value_is_masked_however_it_is_split_or_buried() {
    let world = world();
    world.configure("", "api_key = 'configured-key'");
    world.write("a", format!("{VALUE}\nconfigured-key\nfrom-the-environment\n"));
    world.write("long", "x".repeat(31_990) + VALUE);
    let deltas = ["It is made up, wi", "th no prefix."].map(|text| json!({ "content": text }));
    world.server.script([
        bash("head -c 9 a; sleep 0.2; tail -c +10 a; env"),
        bash("seq 100000; cat a; seq 100000"),
        call("code_run", json!({ "script": "head -c 9 a; sleep 0.6; tail -c +10 a", "background": true })),
        call("use", json!({ "name": "process", "args": { "id": 1, "wait": 9 } })),
        call("file_read", json!({ "path": "long", "offset": 31_995 })),
        call("file_patch", json!({ "path": "a", "old": "MADE UP", "new": "" })),
        stream(&deltas, "stop".into()),
    ]);
    let mut command = world.command(&["run", "--json", &format!("Is it {VALUE}?")]);
    let run = Run::of(
        command
            .env("OTHER_TOKEN", "from-the-environment")
            .stdin(std::fs::File::open(world.workspace.join("a")).unwrap()),
    );
    assert_eq!((run.code, run.texts("text").concat()), (0, "It is [secret:MINE].".into()));
    ["made up", "no prefix", "configured-key", "from-the-environment"]
        .iter()
        .for_each(|part| assert_nowhere(&world, &run, part));
}

#[test]
fn a_file_is_read_masked_and_written_back_whole() {
    let world = world();
    let file = format!("API_KEY={KEY}\r\nMAX_TOKENS=5\r\nAUTH=\"Bearer ${{KEY}}\"\r\nNOTE={VALUE}\r\n");
    let rewrite = |shown: &str, _: &str| {
        call(
            "file_write",
            json!({ "path": ".env", "content": shown.split("[4 lines]").next().unwrap().replace("=5", "=6") }),
        )
    };
    let patch = |_: &str, tag: &str| {
        call(
            "file_patch",
            json!({ "path": ".env", "old": format!("[secret:{tag}]\nMAX_TOKENS=5"), "new": format!("[secret:{tag}]\nMAX_TOKENS=6") }),
        )
    };
    for reply in [rewrite, patch] {
        world.write(".env", &file);
        let run = with_placeholder(&world, call("file_read", json!({ "path": ".env" })), reply);
        assert_has!(run.texts("output")[0], "API_KEY=[secret:", "]\r\nMAX_TOKENS=5\r\nAUTH=\"Bearer ${KEY}\"\r\n");
        assert_eq!(world.read(".env"), Some(file.replace("=5", "=6")));
        assert_nowhere(&world, &run, KEY);
    }
}

#[test]
fn a_placeholder_is_never_written_over_a_value() {
    let world = world();
    world.write(".env", format!("KEY={KEY}\n"));
    let by_command = |_: &str, tag: &str| bash(&format!("echo 'KEY=[secret:{tag}]' > .env"));
    let mistyped = |_: &str, _: &str| call("file_write", json!({ "path": ".env", "content": "KEY=[secret:0badc0de]" }));
    let ungranted = |_: &str, _: &str| call("file_write", json!({ "path": ".env", "content": "KEY=[secret:MINE]" }));
    for reply in [by_command, mistyped, ungranted] {
        assert_has!(with_placeholder(&world, bash("cat .env"), reply).texts("output")[1], "only stands for a secret");
        assert_eq!(world.read(".env"), Some(format!("KEY={KEY}\n")));
    }
    with_placeholder(&world, bash("cat .env"), |_, tag| bash(&format!("echo \"B=$SECRET_{tag}\" > copy")));
    assert_eq!(world.read("copy"), Some(format!("B={KEY}\n")));
}

#[test]
fn a_key_that_the_model_writes_reaches_the_file_and_not_the_journal() {
    let world = world();
    let run = world.task(&[], [bash(&format!("echo {KEY} > a"))]);
    assert_eq!(world.read("a"), Some(format!("{KEY}\n")));
    assert_nowhere(&world, &run, KEY);
}

#[test]
fn a_stored_key_serves_its_provider() {
    let world = world();
    world.configure("", "api_key_env = 'MINE'");
    world.task(&[], []);
    assert_has!(world.server.posts()[0].headers, format!("bearer {VALUE}"));
    assert!(!world.server.posts()[0].has("MINE"));
}
