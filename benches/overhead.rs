//! What the harness itself costs, beside Codex and nanobot in the same run: `cargo bench --bench overhead`.
//!
//! Each agent talks to the same scripted model on loopback, with its sandbox and journal as they
//! come. `.ci/peers bench` installs the peers; with `alone`, only Prentice is measured.
#![allow(clippy::unwrap_used, reason = "a failure here is a failed benchmark")]

#[path = "../tests/support/mod.rs"]
mod support;

use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::time::Instant;

use prentice_core::secrets::Secrets;
use serde_json::json;
use support::everyday::peers;
use support::protocols::*;
use support::*;

const TASK: &str = "Read each of the forty files in turn.";
const STEPS: usize = 40;
const ROUNDS: usize = 5;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Agent {
    /// In this protocol.
    Prentice(&'static str),
    Codex,
    Nanobot,
}

impl Agent {
    fn command(self, world: &World) -> Command {
        let url = format!("{}/v1", world.server.url);
        match self {
            Self::Prentice(protocol) => {
                world.configure("", &format!("protocol = '{protocol}'"));
                world.command(&["run", TASK])
            }
            Self::Codex => {
                let mut command = world.codex();
                command.args(["exec", "--skip-git-repo-check", "-s", "workspace-write", TASK]);
                command
            }
            Self::Nanobot => {
                let defaults = json!({ "model": "solver", "provider": "custom", "workspace": world.workspace, "maxToolIterations": 100 });
                let settings = json!({ "agents": { "defaults": defaults }, "providers": { "custom": { "apiKey": "none", "apiBase": url } } });
                world.write(world.home.join(".nanobot/config.json"), settings.to_string());
                let mut command = world.program(peers().join("nanobot/bin/nanobot"));
                command.env("TIKTOKEN_CACHE_DIR", peers().join("tiktoken")).args([
                    "agent",
                    "-m",
                    TASK,
                    "-s",
                    "cli:bench",
                ]);
                command
            }
        }
    }

    fn reply(self, step: usize, script: Option<String>) -> Response {
        match (self, script) {
            (Self::Prentice(protocol), Some(script)) => bash_in(protocol, &script),
            (Self::Prentice(protocol), None) => say_in(protocol, "done"),
            (Self::Nanobot, Some(script)) => call("exec", json!({ "command": script })),
            (Self::Nanobot, None) => say("done"),
            (Self::Codex, Some(script)) => {
                responses(&[function_call(&format!("call_{step}"), "exec_command", json!({ "cmd": script }))], None)
            }
            (Self::Codex, None) => say_in("responses", "done"),
        }
    }
}

/// A figure in kB, summed over a process and all that still run below it.
fn memory(pid: u32, figure: fn(u32) -> u64) -> u64 {
    let threads = std::fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let children: String =
        threads.filter_map(|thread| std::fs::read_to_string(thread.path().join("children")).ok()).collect();
    figure(pid) + children.split_whitespace().map(|child| memory(child.parse().unwrap(), figure)).sum::<u64>()
}

struct Trial {
    start_ms: f64,
    first_step_ms: f64,
    step_ms: f64,
    /// Pages that two processes share count twice.
    memory_mb: f64,
    /// At the end, with each shared page divided among its users.
    shared_mb: f64,
    requests: Vec<Request>,
}

fn trial(agent: Agent, world: &World, script: fn(usize) -> String) -> Trial {
    let (pid, kilobytes, mut step) = (Arc::new(AtomicU32::new(0)), Arc::new([0, 0].map(AtomicU64::new)), 0);
    let shared = (pid.clone(), kilobytes.clone());
    world.server.answer(move |request| {
        if request.body["tools"].is_null() {
            return agent.reply(0, None);
        }
        step += 1;
        if step == STEPS + 1 {
            for (sum, figure) in shared.1.iter().zip([peak_memory, |pid| kilobytes_of(pid, "smaps_rollup", "Pss:")]) {
                sum.store(memory(shared.0.load(Ordering::Relaxed), figure), Ordering::Relaxed);
            }
        }
        agent.reply(step, (step <= STEPS).then(|| script(step)))
    });
    let mut command = agent.command(world);
    let started = Instant::now();
    let mut child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    pid.store(child.id(), Ordering::Relaxed);
    assert!(child.wait().unwrap().success(), "{agent:?} failed");
    let requests = world.server.posts();
    assert!(requests.len() > STEPS, "{agent:?} stopped early");
    let gaps = || requests[..=STEPS].windows(2).map(|pair| (pair[1].arrived - pair[0].answered).as_secs_f64() * 1e3);
    let start_ms = (requests[0].arrived - started).as_secs_f64() * 1e3;
    let [memory_mb, shared_mb] = kilobytes.each_ref().map(|sum| sum.load(Ordering::Relaxed) as f64 / 1024.0);
    Trial { start_ms, first_step_ms: gaps().next().unwrap(), step_ms: median(gaps()), memory_mb, shared_mb, requests }
}

fn sources() -> Vec<u8> {
    let mut command = Command::new("bash");
    command
        .args(["-c", "cat $(find crates src tests -name '*.rs' | sort)"])
        .current_dir(Path::new(env!("CARGO_MANIFEST_DIR")));
    command.output().unwrap().stdout
}

/// Forty different 8 KB stretches of this project's own source.
fn with_sources() -> World {
    let (world, source) = (World::new(), sources());
    source
        .chunks_exact(8192)
        .zip(1..=STEPS)
        .for_each(|(chunk, number)| world.write(format!("{number}.rs"), String::from_utf8_lossy(chunk).as_bytes()));
    world
}

fn with_files(count: usize) -> World {
    let world = World::new();
    (0..count).for_each(|number| {
        world.write(format!("{}/{}/{number}.txt", number % 50, number / 1000), format!("{number}\n").repeat(200))
    });
    world
}

/// Uncached tokens plus a tenth of those in the prefix shared with the previous request; and the largest request.
fn cost(requests: &[Request]) -> (f64, f64) {
    let (mut previous, mut cost, mut largest) = (Vec::new(), 0.0, 0);
    for tokens in requests.iter().map(tokenize) {
        let shared = tokens.iter().zip(&previous).take_while(|(a, b)| a == b).count();
        (cost, largest) = (cost + tokens.len() as f64 - 0.9 * shared as f64, largest.max(tokens.len()));
        previous = tokens;
    }
    (cost, largest as f64)
}

fn row(label: &str, values: impl Iterator<Item = f64>) {
    let values: Vec<_> = values.collect();
    let cells: String = values.iter().map(|value| format!("{value:>11.*}", usize::from(*value < 1000.0))).collect();
    let (ours, peers) = values.split_at(values.len().min(PROTOCOLS.len()));
    let worst = ours.iter().copied().fold(0.0, f64::max);
    let ratio = peers.iter().copied().reduce(f64::min).map(|best| format!("{:>9.1}x", best / worst));
    println!("{label:<48}{cells}{}", ratio.unwrap_or_default());
}

/// Each task recalls five records. A fresh home is timed in turn with the others, since times drift.
fn with_memory() {
    let models = peers().join("huggingface");
    let home = |embeddings: &str, check: &str| {
        let (world, topics) = (World::new(), ["read", "file", "build", "deploy", "forty", "invoice", "backup"]);
        let record = |number: usize| {
            let check = if number >= 9_995 { check } else { "" };
            format!(
                "- To {} the {} of team t{number}, see page {}{}\n{check}",
                topics[number % 7],
                topics[number / 7 % 7],
                number * 7,
                if number >= 9_995 { ": read the forty files in turn" } else { "" }
            )
        };
        world.write("app.conf", "port = 1");
        world.write("notes.md", (0..10_000).map(record).collect::<String>());
        assert_eq!(world.json(&["memory", "import", "notes.md"])["added"], 10_000);
        world.configure(&format!("search.embeddings = '{embeddings}'"), "");
        assert_eq!(Run::of(world.command(&["index"]).env("HF_HOME", &models)).code, 0);
        world
    };
    let homes = [
        ("A fresh home", World::new()),
        ("By words", home("off", "")),
        ("By words, and five checks run", home("off", "  - check: `grep -q port app.conf`\n")),
        ("By words and meaning", home("builtin", "")),
    ];
    let time = |(label, world): &(&str, World)| {
        world.server.script([]);
        let (mut command, started) = (world.command(&["run", TASK]), Instant::now());
        let told = Run::of(command.env("HF_HOME", &models)).stderr;
        assert_eq!(
            (told.matches("Recalled").count(), told.contains('!')),
            (if label.contains("fresh") { 0 } else { 5 }, false),
            "{told}"
        );
        (world.server.posts()[0].arrived - started).as_secs_f64() * 1e3
    };
    let rounds: Vec<_> = (0..ROUNDS * 3).map(|_| homes.each_ref().map(time)).collect();
    homes
        .iter()
        .enumerate()
        .for_each(|(at, (label, _))| row(label, [median(rounds.iter().map(|round| round[at]))].into_iter()));
}

/// All are as long as the specification allows, and match the task.
fn with_skills() {
    let world = World::new();
    let description = |number| {
        format!("Read the files of batch b{number} in turn. {}", "It handles many details with care. ".repeat(28))
    };
    (0..1000).for_each(|number| {
        world.write_skill(world.state("skills"), &format!("read-{number}"), &description(number), "Do it.")
    });
    world.write(world.state("skills/read-1/scripts/run.sh"), "true");
    let trials: Vec<_> =
        (0..ROUNDS).map(|_| trial(Agent::Prentice("chat"), &world, |step| format!("true # {step}"))).collect();
    row("First request, tokens", [tokenize(&trials[0].requests[0]).len() as f64].into_iter());
    row("Start to first request when they are new, ms", [trials[0].start_ms].into_iter());
    row("Start to first request, ms", [median(trials.iter().map(|trial| trial.start_ms))].into_iter());
    let by_name = |_| {
        let started = Instant::now();
        assert_eq!(world.prentice(&["skills", "run", "read-1"]).code, 0);
        started.elapsed().as_secs_f64() * 1e3
    };
    row("`skills run`, start to exit, ms", [median((0..ROUNDS).map(by_name))].into_iter());
}

/// 64 MB of each text, as a command's output comes, with 20 values known.
fn masking() {
    let random = |length| String::from_iter(std::iter::repeat_with(fastrand::alphanumeric).take(length));
    let logged = |line| {
        format!(
            "2027-01-02T10:00:{:02}Z INFO GET https://api.example.com/v1/items/{line} key=user:{line} 200 in {} ms\n",
            line % 60,
            line % 97
        )
    };
    for (label, text) in [
        ("Source code", String::from_utf8_lossy(&sources()).into_owned()),
        ("A log with an address and a key on each line", (0..20_000).map(logged).collect()),
        ("Korean and Chinese", "서버를 재시작했다. 我昨天备份了数据库。\n".repeat(20_000)),
        ("Base64", (0..20_000).map(|_| random(76) + "\n").collect()),
        (
            "A secret on every tenth line",
            (0..20_000)
                .map(|line| if line % 10 == 0 { format!("DB_PASSWORD={}\n", random(20)) } else { logged(line) })
                .collect(),
        ),
    ] {
        let mut sieve =
            Secrets::new(Vec::new(), (0..20).map(|number| (format!("KEY_{number}"), random(40))).collect()).sieve();
        let (pieces, started) =
            (Vec::from_iter(text.as_bytes().chunks_exact(1 << 16).cycle().take(1 << 10)), Instant::now());
        pieces.into_iter().for_each(|piece| drop(std::hint::black_box(sieve.push(piece))));
        row(label, [64.0 / started.elapsed().as_secs_f64()].into_iter());
    }
}

fn main() {
    let alone = std::env::args().any(|argument| argument == "alone");
    let peers = [Agent::Codex, Agent::Nanobot].into_iter().filter(|_| !alone);
    let agents = Vec::from_iter(PROTOCOLS.map(Agent::Prentice).into_iter().chain(peers));
    println!(
        "{:<48}{}{:>10}",
        "",
        PROTOCOLS
            .iter()
            .chain(&["Codex", "nanobot"])
            .take(agents.len())
            .map(|name| format!("{name:>11}"))
            .collect::<String>(),
        "best/ours"
    );
    // The comment makes each call a new one, so that no agent takes the task for a loop.
    let reading: fn(usize) -> String = |step| format!("true # {step}");
    let writing: fn(usize) -> String = |step| format!("echo {step} > out.txt");
    let worlds: Vec<_> = agents.iter().map(|_| World::new()).collect();
    let rounds = |script| -> Vec<Vec<Trial>> {
        (0..ROUNDS)
            .map(|_| agents.iter().zip(&worlds).map(|(agent, world)| trial(*agent, world, script)).collect())
            .collect()
    };
    let medians = |label, rounds: &[Vec<Trial>], figure: fn(&Trial) -> f64| {
        row(label, (0..agents.len()).map(|index| median(rounds.iter().map(|round| figure(&round[index])))));
    };
    let (reads, writes) = (rounds(reading), rounds(writing));
    row("Start to first request, new home, ms", reads[0].iter().map(|trial| trial.start_ms));
    medians("Start to first request, ms", &reads, |trial| trial.start_ms);
    medians("Shell step, `true`, ms", &reads, |trial| trial.step_ms);
    medians("Shell step that writes a file, ms", &writes, |trial| trial.step_ms);
    row("First request, tokens", reads[0].iter().map(|trial| tokenize(&trial.requests[0]).len() as f64));

    let long: Vec<_> =
        agents.iter().map(|agent| trial(*agent, &with_sources(), |step| format!("cat {step}.rs"))).collect();
    assert!(long[0].requests.iter().all(|request| request.has(TASK)));
    medians("Peak memory, 40 writing steps, MB", &writes, |trial| trial.memory_mb);
    row("Long task: peak memory, MB", long.iter().map(|trial| trial.memory_mb));
    row("Long task: proportional memory, MB", long.iter().map(|trial| trial.shared_mb));
    let costs: Vec<_> = long.iter().map(|trial| cost(&trial.requests)).collect();
    row("Long task: cost, tokens", costs.iter().map(|cost| cost.0));
    row("Long task: largest request, tokens", costs.iter().map(|cost| cost.1));

    println!("\nMasking, MB/s");
    masking();

    println!("\nStart to first request with 10,000 records, ms");
    with_memory();

    println!("\nPrentice with 1,000 skills");
    with_skills();

    println!("\nPrentice in a large workspace");
    for files in [10_000, 100_000] {
        let world = with_files(files);
        let [first, later] = [(); 2].map(|()| trial(Agent::Prentice("chat"), &world, writing));
        row(&format!("{files} files: first snapshot, ms"), [first.first_step_ms].into_iter());
        row(&format!("{files} files: a later task's first write, ms"), [later.first_step_ms].into_iter());
        row(&format!("{files} files: each further step, ms"), [later.step_ms].into_iter());
        row(&format!("{files} files: peak memory, MB"), [later.memory_mb].into_iter());
    }
}
