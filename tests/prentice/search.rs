//! Importing, finding and deleting conversations.

use std::io::Write;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::support::*;

/// A conversation for each entry, with the ids `NAME:0`, `NAME:1` and so on.
fn import(world: &World, chats: &[(&str, &str, &[&str])]) -> Value {
    let line = |(name, day, texts): &(&str, &str, &[&str])| {
        let message = |(at, text): (usize, &&str)| json!({ "id": format!("{name}:{at}"), "role": (["user", "assistant"][at % 2]), "name": (["Ann", "Bo"][at % 2]), "content": text });
        format!(
            "{}\n",
            json!({ "id": name, "time": day, "messages": Vec::from_iter(texts.iter().enumerate().map(message)) })
        )
    };
    world.write("chats.jsonl", chats.iter().map(line).collect::<String>());
    world.json(&["import", "chat", "chats.jsonl"])
}

fn with_chats() -> World {
    let world = World::new();
    import(
        &world,
        &[
            ("ko", "2025-01-05", &["내일 서울에서 회의", "서버 재시작 완료"]),
            ("zh", "2025-02-05", &["部署nginx服务", "我昨天备份了数据库"]),
            (
                "en",
                "2025-03-05",
                &["Which databases did you try?", "Mostly PostgreSQL.", "See src/db/connectionPool.rs:40, in C++"],
            ),
            ("pet", "2025-04-05", &["I adopted a puppy", "I adopted a kitten"]),
            ("old", "2023-06-05", &["I adopted a parrot"]),
        ],
    );
    world
}

#[test]
fn words_are_found_in_any_script_and_form() {
    let world = with_chats();
    for (query, first) in [
        ("서울", "ko:0"),
        ("회의", "ko:0"),
        ("\u{1112}\u{116c}\u{110b}\u{1174}", "ko:0"),
        ("서버를 재시작했다", "ko:1"),
        ("部署", "zh:0"),
        ("NGINX", "zh:0"),
        ("数据库备份", "zh:1"),
        ("database", "en:0"),
        ("postgres", "en:1"),
        ("connection_pool.rs", "en:2"),
        ("c++", "en:2"),
        ("\"(nginx* AND: ^{'; --", "zh:0"),
    ] {
        assert_eq!(world.find(&[query]).first().map(String::as_str), Some(first), "{query}");
    }
    assert_eq!(world.find(&["서울 OR 部署", "--limit", "2"]), ["zh:0", "ko:0"]);
    assert_eq!([world.find(&["nginx"]).len(), world.find(&["部门"]).len(), world.find(&["?!"]).len()], [1, 0, 0]);
}

#[test]
fn neighbours_speakers_and_dates_rank_and_ranges_limit() {
    let world = with_chats();
    assert_eq!(world.find(&["Which databases were tried?"])[..2], ["en:0", "en:1"]);
    assert_eq!(world.find(&["What did Bo adopt?"])[0], "pet:1");
    assert_eq!(world.find(&["What was adopted in June 2023?"])[0], "old:0");
    assert_eq!(world.find(&["adopted", "--until", "2024"]), ["old:0"]);
    assert_eq!(world.find(&["since:2025-02 until:2025-02"]), ["zh:1", "zh:0"]);
    assert_eq!(world.prentice(&["search", "x", "--since", "soon"]).code, 2);
}

#[test]
fn each_line_of_input_gets_one_line_of_hits() {
    let world = with_chats();
    let mut child = world.command(&["search", "-"]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(b"\xef\xbb\xbfnginx\r\n\n\xff since:never\npuppy").unwrap();
    let lines = String::from_utf8(child.wait_with_output().unwrap().stdout).unwrap();
    let firsts = lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["hits"][0]["text"].clone());
    assert_eq!(json!(Vec::from_iter(firsts)), json!(["部署nginx服务", null, null, "I adopted a puppy"]));
}

#[test]
fn an_import_takes_the_good_lines_names_the_bad_and_never_doubles_or_drops() {
    let world = World::new();
    let good = r#"{"id":"../up","messages":[{"role":"User","content":[{"type":"text","text":"walrus"}]},{"role":"assistant","content":null}]}"#;
    world.write(
        "a.jsonl",
        format!("\u{feff}{good}\r\n\r\n{{\"messages\":3}}\r\n{{\"time\":\"soon\",\"messages\":[]}}\r\n"),
    );
    for _ in 0..2 {
        let run = world.prentice(&["import", "chat", "a.jsonl"]);
        assert_has!(run.stderr, "line 3: invalid type", "line 4: \"soon\" is not a time");
        assert_eq!((run.code, world.find(&["walrus"]).len()), (1, 1));
    }
    let added = |texts| import(&world, &[("c", "2025-01-01", texts)])["added"].take();
    assert_eq!([added(&["one"]), added(&["one", "two"]), added(&["other"]), added(&["other"])], [1, 1, 1, 0]);
    let ids = world
        .json(&["conversations"])
        .as_array()
        .unwrap()
        .iter()
        .map(|found| found["id"].to_string())
        .collect::<String>();
    assert!(ids.contains("\"c-2\"") && !ids.contains(".."), "{ids}");
    world.task(&["--resume", "c"], []);
    assert!(world.server.posts()[0].has("two"));
}

#[test]
fn the_model_finds_an_earlier_conversation_opens_it_and_has_it_summarised() {
    let world = World::new();
    world.task(&[], [bash("echo the-gizmo is in bay 7"), say("It is in bay 7, on the left.")]);
    let handle = world.find(&["left"]).remove(0);
    let recalls =
        [json!({ "query": "where is the gizmo" }), json!({ "id": handle }), json!({ "id": handle, "summary": true })];
    let run =
        world.task(&[], recalls.map(|arguments| call("recall", arguments)).into_iter().chain([say("In short: bay 7")]));
    let outputs = run.texts("output");
    assert_has!(outputs[0], "From earlier conversations", "the-gizmo is in bay 7");
    assert_has!(outputs[1], "the task", "echo the-gizmo", "on the left");
    assert_has!(outputs[2], "In short: bay 7");
    assert_eq!(world.find(&["gizmo"]).len(), 2, "what recall repeats is not indexed again");
}

#[test]
fn a_deleted_conversation_leaves_no_trace_and_its_keys_can_be_used_again() {
    let world = with_chats();
    let id = world.task(&[], [bash("seq 300000; echo quokka")]).result()["conversation"].as_str().unwrap().to_owned();
    assert!(!world.find(&["quokka"]).is_empty());
    world.json(&["conversations", "delete", &id, "pet"]);
    assert_eq!(world.traces("quokka") + &world.traces("kitten"), "");
    world.task(&[], [say("wombat")]);
    let run = world.prentice(&["search", "wombat"]);
    assert!(run.stdout.contains("wombat") && run.stderr.is_empty(), "{}", run.stderr);
    assert_eq!(world.find(&["adopted"]), ["old:0"]);
}

#[test]
fn a_damaged_or_mismatched_index_is_rebuilt_and_the_store_is_untouched() {
    let world = with_chats();
    world.shell("cp ~/.prentice/prentice.db backup");
    for damage in [
        "head -c 9000 /dev/zero | tr '\\0' x > search.db",
        "head -c 24000 /dev/zero | tr '\\0' x | dd of=search.db bs=4096 seek=1 conv=notrunc 2>/dev/null",
        "truncate -s 8192 search.db",
        "cp ~-/backup prentice.db",
    ] {
        world.task(&[], [say(damage)]);
        world.json(&["index"]);
        world.shell(&format!("cd ~/.prentice; {damage}"));
        let run = world.prentice(&["search", "puppy"]);
        assert_has!(run.stderr + &run.stdout, "Rebuilding the search index", "pet:0");
    }
    assert_eq!(world.shell("ls ~/.prentice | grep -c damaged || true"), "0\n");
}

/// One dimension is for dogs, and other texts fall anywhere else.
fn embeddings(request: &Request) -> Response {
    let Some(texts) = request.body["input"].as_array() else { return say("done") };
    let vector = |(index, text): (usize, &Value)| {
        let has = |words: &[&str]| words.iter().any(|word| text.as_str().unwrap().contains(word));
        let mut vector = [0.0; 40];
        vector[if has(&["puppy", "dog"]) { 0 } else { 1 + text.to_string().len() % 39 }] = 2.5;
        json!({ "index": index, "embedding": vector.to_vec() })
    };
    status(200, json!({ "data": Vec::from_iter(texts.iter().enumerate().rev().map(vector)) }))
}

#[test]
fn meaning_finds_what_words_miss_and_words_still_work_when_it_fails() {
    let world = with_chats();
    world.server.answer(embeddings);
    world.add(&["The puppy is called Rex"]);
    assert_eq!(world.find(&["dog"]), [""; 0]);
    world.json(&["setup", "--embeddings", "mock/embedder"]);
    eventually("the background embedding", || world.processes().is_empty());
    assert_eq!(world.json(&["index"])["embedded"], 0);
    assert_eq!(world.find(&["dog", "--in", "conversations"]), ["pet:0"]);
    world.prentice(&["run", "Name my dog"]);
    assert!(world.asked("solver")[0].has("Rex"));
    world.server.answer(|_| status(200, json!({ "data": [] })));
    let run = world.prentice(&["search", "kitten"]);
    assert_has!(run.stderr + &run.stdout, "by words alone", "0 vectors for 1 text", "pet:1");
}

#[test]
fn many_processes_write_and_search_at_once() {
    let world = World::new();
    let work = |number: usize| {
        for round in 0..5 {
            let id = world.add(&[&format!("Shelf s{number}x{round} is full")]);
            assert_eq!(world.find(&[&format!("s{number}x{round}")]), std::slice::from_ref(&id));
            if round == 2 {
                world.json(&["memory", "forget", &id]);
            }
        }
    };
    std::thread::scope(|scope| (0..4).for_each(|number| drop(scope.spawn(move || work(number)))));
    assert_eq!(world.find(&["shelf", "--limit", "99"]).len(), 16);
}
