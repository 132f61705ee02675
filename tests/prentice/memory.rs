//! Recall, rechecking, and the user's hold on memory.

use serde_json::json;

use crate::support::learning::create;
use crate::support::*;

const QUESTION: &str = "Which port does the server listen on?";

fn with_port() -> (World, String) {
    let world = World::learner();
    let fact = create("The server listens on port 8443", &["step:1"], json!({ "check": "grep -q 8443 app.conf" }));
    world.teach("Find it", vec![bash("cat app.conf")], vec![fact]);
    let id = world.each("id").remove(0);
    (world, id)
}

#[test]
fn a_fact_is_rechecked_goes_stale_unprompted_and_holds_again() {
    let (world, _) = with_port();
    assert_has!(world.ask(QUESTION).0, "verified, rechecked just now", "port 8443");
    world.write("app.conf", "port = 9000\n");
    let (request, run) = world.ask(QUESTION);
    assert!(!request.contains("8443") && request.contains("is stale"), "{request}");
    assert_has!(run.texts("memory")[0], "Left out", "its check fails");
    assert_eq!(world.each("status"), ["stale"]);
    world.write("app.conf", "port = 8443\n");
    assert_eq!(world.json(&["memory", "check"])[0]["verdict"], "holds");
    assert_eq!(world.each("status"), ["verified"]);
}

#[test]
fn a_stale_fact_goes_to_the_curator_and_its_successor_can_be_reverted() {
    let (world, old) = with_port();
    world.write("app.conf", "port = 9000\n");
    let update = json!({ "id": old, "lemma": "The server listens on port 9000", "check": "grep -q 9000 app.conf", "evidence": ["step:1"] });
    world.cast(vec![bash("cat app.conf")], Vec::new(), vec![call("memory_update", update)]);
    world.prentice(&["run", "--learn", "now", QUESTION]);
    assert_has!(world.asked("curator")[0].last(), old, "STALE");
    assert_eq!(world.each("status"), ["superseded", "verified"]);
    assert!(!world.ask(QUESTION).0.contains("8443"));
    let log = world.json(&["memory", "log"]);
    assert_eq!(
        Vec::from_iter(log.as_array().unwrap().iter().map(|change| &change["action"])),
        ["superseded", "created", "went stale", "created"]
    );
    world.json(&["memory", "revert", &log[0]["change"].to_string()]);
    assert_eq!(
        (world.each("status"), world.find(&["8443", "--in", "memory"])),
        (vec!["stale".into()], vec![old.clone()])
    );
    world.json(&["memory", "revert", &old]);
    assert_eq!(world.each("status"), ["superseded", "verified"]);
}

#[test]
fn a_revert_never_discards_a_later_edit() {
    let world = World::new();
    let id = world.add(&["The VPN is blue"]);
    world.json(&["memory", "edit", &id, "--applies-to", "travel"]);
    world.json(&["memory", "edit", &id, "The VPN is green"]);
    assert_has!(world.prentice(&["memory", "revert", "2"]).stderr, "revert change 3 first");
    ["3", "2"].iter().for_each(|change| drop(world.json(&["memory", "revert", change])));
    assert_eq!([world.each("lemma"), world.each("applies_to")], [["The VPN is blue"], [""]]);
}

#[test]
fn memory_check_queues_what_went_stale() {
    let (world, id) = with_port();
    world.shell("rm app.conf");
    assert_has!(world.prentice(&["memory", "check"]).stdout, "✗", "No such file");
    world.cast(
        Vec::new(),
        Vec::new(),
        vec![
            call("probe", json!({ "script": "ls app.conf" })),
            call("memory_delete", json!({ "id": id, "evidence": ["probe:1"] })),
        ],
    );
    assert_has!(world.prentice(&["learn"]).stdout, "dropped");
    assert!(world.records().is_empty());
}

#[test]
fn a_check_that_hangs_or_cannot_run_leaves_the_record_unconfirmed() {
    let world = World::learner();
    world.add(&["The server port is 1", "--check", "test ! -e slow || sleep 600"]);
    world.add(&["The server port was 2", "--check", "test ! -e slow || no-such-program"]);
    world.write("slow", "");
    assert_eq!(world.ask(QUESTION).0.matches("unconfirmed").count(), 2);
    assert_eq!((world.each("status"), world.processes()), (vec!["provisional".to_owned(); 2], Vec::new()));
}

#[test]
fn a_pitfall_is_offered_when_its_error_comes_up() {
    let world = World::learner();
    world.add(&["On `linker cc not found`, source env.sh first", "--category", "pitfall"]);
    world.task(&[], [bash("echo 'error: linker cc not found'; false"), bash("echo 'linker cc not found'; false")]);
    let posts = world.server.posts();
    assert_eq!(Vec::from_iter(posts.iter().map(|post| post.last().contains("source env.sh"))), [false, true, false]);
}

#[test]
fn a_newer_fact_supersedes_and_other_projects_stay_out() {
    let mut world = World::learner();
    let home = |city: &str| {
        create(
            &format!("The user lives in {city}"),
            &["user:1"],
            json!({ "applies_to": "where the user lives", "everywhere": true }),
        )
    };
    world.add(&["The user's project lives on the zebra cluster"]);
    world.teach("Remember that I live in Busan", Vec::new(), vec![home("Busan")]);
    world.teach("I moved to Seoul", Vec::new(), vec![home("Seoul")]);
    assert_eq!(world.each("status"), ["provisional", "superseded", "provisional"]);
    assert!(!world.ask("What is 17 times 3?").0.contains("Seoul"));
    world.workspace = world.root.join("other");
    world.write("keep", "");
    let (request, _) = world.ask("Where do I live?");
    assert_has!(request, "said by the user, 20", "Seoul");
    assert!(!request.contains("Busan") && !request.contains("zebra"), "{request}");
}

#[test]
fn remembering_works_at_once_with_no_model_and_finds_its_own_check() {
    let world = World::learner();
    world.write("app.conf", "\u{feff}port = 8443\r\nworkers = 4\r\n");
    for words in [
        "Remember that the port in app.conf is 8443.",
        "내 고양이 이름은 나비야 기억해줘",
        "Remember that I prefer metric units",
    ] {
        assert_eq!(world.prentice(&["run", "--model", "builtin", words]).stdout, "I will remember that.\n");
    }
    assert_eq!(world.each("status"), ["verified", "provisional", "provisional"]);
    assert_has!(world.ask("고양이를 뭐라고 부르지?").0, "나비야", "I prefer metric units");
    for words in [
        "I live in Busan",
        "my locker is 12",
        "I like coffee",
        "I moved to Postgres",
        "I moved to Seoul",
        "my locker is 14",
        "I don't like coffee",
        "the prod workers in app.conf are 8443",
    ] {
        world.prentice(&["run", "--model", "builtin", &format!("Remember: {words}")]);
    }
    assert_eq!(world.each("status")[3..], [&["superseded"; 3][..], &["provisional"; 5]].concat());
    let refused = world.prentice(&["run", "--model", "builtin", "Remember that my password is hunter2"]);
    assert!(refused.code == 1 && refused.stderr.contains("password or key"));
}

#[test]
fn the_profile_is_thirty_lines_at_most_and_frozen_and_the_rest_is_still_found() {
    let world = World::learner();
    world.write(world.state("Persona.md"), "\u{feff}Speak like a pirate.\r\n");
    let notes: String = (0..40).map(|number| format!("- Likes colour{number}\n")).collect();
    world.write("notes.md", format!("# Preferences\n{notes}# Facts\n- The key hangs by the door\n"));
    assert_eq!(world.json(&["memory", "import", "notes.md"])["added"], 41);
    assert_has!(world.ask("Is colour0 good?").0, "Speak like a pirate.", "Likes colour39", "\"Likes colour0\"");
    let system = world.asked("solver")[0].messages()[0]["content"].as_str().unwrap().to_owned();
    assert!(system.split("pirate.\n\n").nth(1).unwrap().lines().count() <= 30 && !system.contains("door"), "{system}");
    world.add(&["Likes tea", "--category", "preference"]);
    world.task(&["--continue"], []);
    assert_eq!(world.server.posts()[0].messages()[0]["content"], system);
}

#[test]
fn forgetting_one_short_record_leaves_all_others_alone() {
    let world = World::learner();
    let ids = ["x", "It is set to 18", "x marks the box", "It is set to -18", "It was set to 18"]
        .map(|lemma| world.add(&[lemma]));
    world.task(&[], [bash("echo x; echo It is set to 180")]);
    world.json(&["memory", "forget", &ids[0], &ids[1]]);
    assert_eq!(world.each("lemma"), ["x marks the box", "It is set to -18", "It was set to 18"]);
    assert_has!(world.prentice(&["conversations", "show"]).stdout, "echo x; echo It is set to 180");
    assert_has!(world.prentice(&["memory", "revert", &ids[0]]).stderr, "was forgotten");
}

#[test]
fn forget_leaves_no_byte_of_a_record_anywhere() {
    let world = World::learner();
    let fact = create("The user's \"locker\" is zanzibar77", &["user:1"], json!({ "everywhere": true }));
    world.teach("Hello. By the way, for the locker I have zanzibar77. Thanks!", Vec::new(), vec![fact]);
    let id = world.each("id").remove(0);
    world.json(&["memory", "edit", &id, "My \"locker\" is zanzibar77, upstairs"]);
    world.cast(
        vec![
            call("recall", json!({ "query": "locker" })),
            call("recall", json!({ "id": id })),
            say("It is zanzibar77."),
        ],
        Vec::new(),
        Vec::new(),
    );
    world.prentice(&["run", "Which locker is mine?"]);
    assert_ne!(world.traces("zanzibar77"), "");
    world.json(&["memory", "forget", &id]);
    assert_eq!(world.traces("zanzibar77"), "");
    assert_eq!((world.find(&["thanks"]).len(), world.task(&["--continue"], []).code), (1, 0));
}

#[test]
fn markdown_carries_memory_to_another_home_and_a_bad_line_is_named() {
    let (world, _) = with_port();
    world.add(&["차를 좋아함", "--category", "preference", "--applies-to", "drinks"]);
    let exported = world.prentice(&["memory", "export"]).stdout;
    world.write("memory.md", format!("\u{feff}{exported}- The password is hunter2\n").replace('\n', "\r\n"));
    world.shell("rm ~/.prentice/*.db*");
    for expected in ["Imported 2 records", "2 that were there already"] {
        let run = world.prentice(&["memory", "import", "memory.md"]);
        assert_has!(run.stdout + &run.stderr, expected, "line 18: it holds a password");
        assert_eq!(run.code, 1);
    }
    assert_eq!(world.each("status"), ["provisional", "verified"]);
    assert_eq!(world.each("origin"), ["imported", "observed"]);
    world.shell("rm ~/.prentice/*.db* app.conf");
    world.prentice(&["memory", "import", "memory.md"]);
    assert_eq!(world.each("status"), ["provisional", "stale"]);
}
