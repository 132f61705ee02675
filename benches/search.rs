//! How well and how fast search finds: `cargo bench --bench search -- [quality FOLDER [EMBEDDINGS…] | alone]`.
//!
//! `quality` reads `NAME.chat.jsonl` and `NAME.queries.jsonl` (`{"query", "relevant": [ids]}`) from the folder,
//! or `skills.jsonl` (`{"name", "description"}`) and `queries.jsonl`.
//! Otherwise, generated messages are searched by Prentice and by Hermes Agent, which `.ci/peers bench` installs.
#![allow(clippy::unwrap_used, reason = "a failure here is a failed benchmark")]

#[path = "../tests/support/mod.rs"]
mod support;

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;
use std::time::Instant;

use serde_json::{Value, json};
use support::everyday::peers;
use support::*;

const MESSAGES: [&str; 4] = ["--in", "conversations", "--limit", "10"];
const ROUNDS: usize = 9;
const MESSAGES_A_CHAT: usize = 20;
const COMMONEST: &str = "the to and of is in it that for you with on this file error server test build database config";
const KOREAN: [&str; 8] = ["서버", "회의", "배포", "오류", "서울", "재시작", "데이터베이스", "완료"];
const CHINESE: [&str; 6] = ["部署", "数据库", "备份", "服务", "错误", "昨天"];

/// Fills Hermes's store and times the call behind its search tool, in process as Prentice's `ms` is.
const HERMES: &str = "
import json, pathlib, statistics, sys, timeit, hermes_state
db = hermes_state.SessionDB(pathlib.Path('hermes.db'))
store = lambda chat: (db.create_session(chat['id'], 'cli'), db.replace_messages(chat['id'], chat['messages']))
filling = timeit.timeit(lambda: [store(json.loads(line)) for line in open('chats.jsonl', encoding='utf-8')], number=1)
times = lambda query: timeit.repeat(lambda: db.search_messages(query, limit=10), number=1, repeat=int(sys.argv[1]))
print(json.dumps([statistics.median(times(query)) * 1000 for query in sys.argv[2:]] + [filling]))
db.close()";

/// One answer for each query.
fn search(world: &World, place: [&str; 4], queries: &[&str]) -> Vec<Value> {
    world.write("queries", queries.join("\n"));
    let mut command = world.command(&[&["search", "-"], &place[..]].concat());
    let run = Run::of(
        command.env("HF_HOME", peers().join("huggingface")).stdin(File::open(world.workspace.join("queries")).unwrap()),
    );
    assert_eq!((run.code, run.stderr), (0, String::new()));
    run.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// For each query in the file `asked`, the share of what is relevant that is among the hits, and the time.
fn judge(world: &World, embeddings: &str, place: [&str; 4], asked: &Path) -> Vec<(f64, f64)> {
    world.configure(&format!("search.embeddings = '{embeddings}'"), "");
    assert_eq!(Run::of(world.command(&["index"]).env("HF_HOME", peers().join("huggingface"))).code, 0);
    let asked = lines(asked);
    let score = |(asked, answer): (&Value, Value)| {
        let (relevant, hits) = (asked["relevant"].as_array().unwrap(), answer["hits"].as_array().unwrap());
        let found = relevant.iter().filter(|id| hits.iter().any(|hit| hit["id"] == **id)).count();
        (found as f64 / relevant.len() as f64, answer["ms"].as_f64().unwrap())
    };
    let queries: Vec<_> = asked.iter().map(|one| one["query"].as_str().unwrap().replace('\n', " ")).collect();
    asked.iter().zip(search(world, place, &Vec::from_iter(queries.iter().map(String::as_str)))).map(score).collect()
}

fn lines(path: &Path) -> Vec<Value> {
    fs::read_to_string(path).unwrap().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn quality(folder: &Path, embeddings: &str) {
    let mut scores = Vec::new();
    for path in fs::read_dir(folder).unwrap().flatten().map(|entry| entry.path()) {
        let (world, name) = (World::new(), path.to_str().unwrap());
        if name.ends_with(".chat.jsonl") {
            world.json(&["import", "chat", name]);
            scores.extend(judge(&world, embeddings, MESSAGES, name.replace(".chat.", ".queries.").as_ref()));
        } else if path.ends_with("skills.jsonl") {
            lines(&path).iter().for_each(|skill| {
                world.write_skill(
                    world.state("skills"),
                    skill["name"].as_str().unwrap(),
                    &skill["description"].to_string(),
                    "",
                )
            });
            scores.extend(judge(&world, embeddings, ["--in", "skills", "--limit", "5"], &folder.join("queries.jsonl")));
        }
    }
    let share = scores.iter().map(|(share, _)| share).sum::<f64>() / scores.len() as f64;
    println!(
        "{embeddings:<50} {share:.3} found, over {} queries; {:.1} ms each",
        scores.len(),
        median(scores.iter().map(|(_, ms)| *ms))
    );
}

/// The word of this rank in a made-up language of 50,000.
fn word(rank: usize) -> String {
    let syllable = |digit: usize| [b"bdfgklmnprtvz"[digit % 13] as char, b"aiou"[digit / 13 % 4] as char];
    let made = || [rank, rank / 52, rank / 2704].into_iter().flat_map(syllable).collect();
    COMMONEST.split(' ').nth(rank - 1).map_or_else(made, Into::into)
}

/// Messages of 300 characters whose words follow Zipf's law. One word in twenty is Korean or Chinese.
fn generate(path: &Path, messages: usize) {
    let (mut file, mut random) = (BufWriter::new(File::create(path).unwrap()), fastrand::Rng::with_seed(1));
    for chat in 0..messages / MESSAGES_A_CHAT {
        let mut message = |number: usize| {
            let mut words = std::iter::repeat_with(|| match random.u8(..40) {
                0 => format!("{}{} ", random.choice(KOREAN).unwrap(), random.choice(["", "를", "에서", "는"]).unwrap()),
                1 => format!("{}{} ", random.choice(CHINESE).unwrap(), random.choice(CHINESE).unwrap()),
                _ => word(50_000f64.powf(random.f64()) as usize) + " ",
            });
            let text: String = words.by_ref().flat_map(|word| Vec::from_iter(word.chars())).take(300).collect();
            json!({ "role": (["user", "assistant"][number % 2]), "content": text })
        };
        let messages = Vec::from_iter((0..MESSAGES_A_CHAT).map(&mut message));
        writeln!(
            file,
            "{}",
            json!({ "id": format!("c{chat}"), "time": 1_600_000_000 + chat * 3000, "messages": messages })
        )
        .unwrap();
    }
}

fn megabytes(world: &World, files: &str) -> f64 {
    world.shell(&format!("cat {files} | wc -c")).trim().parse::<f64>().unwrap() / 1e6
}

/// The median time of each query, then the size of the store and the time of the import.
fn prentice(messages: usize, queries: &[&str]) -> (World, Vec<f64>) {
    let world = World::new();
    generate(&world.workspace.join("chats.jsonl"), messages);
    let started = Instant::now();
    world.json(&["import", "chat", "chats.jsonl"]);
    let import = started.elapsed().as_secs_f64();
    let answers = search(&world, MESSAGES, &queries.repeat(ROUNDS));
    assert!(answers.iter().all(|answer| answer["hits"].as_array().unwrap().len() == 10));
    let times = (0..queries.len())
        .map(|at| median(answers[at..].iter().step_by(queries.len()).map(|answer| answer["ms"].as_f64().unwrap())));
    let figures = times.chain([megabytes(&world, "~/.prentice/*.db*"), import]).collect();
    (world, figures)
}

fn hermes(world: &World, queries: &[&str]) -> Vec<f64> {
    let mut command = world.program(peers().join("hermes/bin/python"));
    let run = Run::of(command.args(["-c", HERMES, &ROUNDS.to_string()]).args(queries));
    assert_eq!(run.code, 0, "{}", run.stderr);
    let mut figures: Vec<f64> = serde_json::from_str(&run.stdout).unwrap();
    figures.insert(queries.len(), megabytes(world, "hermes.db*"));
    figures
}

fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    if let [mode, folder, models @ ..] = &arguments[..]
        && mode == "quality"
    {
        return ["off"]
            .into_iter()
            .chain(models.iter().map(String::as_str))
            .for_each(|model| quality(folder.as_ref(), model));
    }
    let (frequent, rare) = (word(100), word(5000));
    let queries = [
        "the",
        "database",
        &frequent,
        &rare,
        "server error config",
        "서버",
        "데이터베이스 재시작",
        "部署",
        "数据库备份",
    ];
    let (world, small) = prentice(100_000, &queries);
    let peer = if arguments.is_empty() { hermes(&world, &queries) } else { vec![f64::NAN; small.len()] };
    let large = prentice(1_000_000, &queries).1;
    println!("{:>10}{:>10}{:>12}{:>12}{:>10}", "100,000", "Hermes", "Hermes/ours", "1,000,000", "growth");
    let labels =
        queries.iter().map(|query| format!("`{query}`, ms")).chain(["Size on disk, MB".into(), "Import, s".into()]);
    for (at, label) in labels.enumerate() {
        println!(
            "{:>10.2}{:>10.1}{:>11.1}x{:>12.2}{:>9.1}x  {label}",
            small[at],
            peer[at],
            peer[at] / small[at],
            large[at],
            large[at] / small[at]
        );
    }
}
