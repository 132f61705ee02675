//! The built-in model beside llama.cpp's server: `cargo bench --bench inference -- [SERVER... | alone | window]`.
//!
//! The real binary gives each the same prompts, on the same file with the same number of threads, and
//! is timed by its events. A `SERVER` is the path of a `llama-server`, by default that of `.ci/peers`.
//! With `window`, only the built-in model's memory is measured, with its window nearly full.
#![allow(clippy::unwrap_used, reason = "a failure here is a failed benchmark")]

#[path = "../tests/support/mod.rs"]
mod support;

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, Instant};

use serde_json::Value;
use support::everyday::{Llama, gguf, peers, served};
use support::{World, median, peak_memory};

/// What each round greets with, and asks a story about. A server would remember a repeated prompt.
const ROUNDS: [(&str, &str); 3] = [("Good morning!", "lighthouse"), ("Hello there!", "dragon"), ("Hi again!", "baker")];
const WRITTEN: usize = 64;
const WORDS: &str = "river stone window garden yellow quiet winter market horse letter bridge candle mountain apple";

struct Runner {
    name: String,
    world: World,
    llama: Option<Llama>,
    threads: String,
    kilobytes: u64,
}

/// Times are in seconds from the program's start.
#[derive(Default)]
struct Trial {
    asked: f64,
    to_read: f64,
    tokens: Vec<f64>,
    result: Value,
}

impl Runner {
    /// The home is new, so no state has been saved.
    fn new(server: Option<&Path>) -> Self {
        let (world, threads) = (World::new(), std::thread::available_parallelism().unwrap().to_string());
        let llama = server.map(|server| Llama::start_with(server, &["--threads", &threads]));
        let model = llama.as_ref().map_or_else(|| format!("model = {:?}", gguf()), |llama| served(&llama.url));
        std::fs::write(world.state("config.toml"), format!("learning.when = 'off'\n{model}")).unwrap();
        let name = server.map_or("built in".into(), |server| server.display().to_string());
        Self { name, world, llama, threads, kilobytes: 0 }
    }

    fn gigabytes(&self) -> f64 {
        self.kilobytes as f64 * 1024.0 / 1e9
    }

    /// Runs until the end, or until `most` tokens have been shown.
    fn run(&mut self, message: &str, most: usize) -> Trial {
        let mut command = self.world.command(&["run", "--json", message]);
        let (started, mut trial) = (Instant::now(), Trial::default());
        let mut child = command.env("RAYON_NUM_THREADS", &self.threads).stdout(Stdio::piped()).spawn().unwrap();
        let model = self.llama.as_ref().map_or(child.id(), |llama| llama.server.id());
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
        while let Some(line) = (trial.tokens.len() < most).then(|| lines.next()).flatten() {
            let (now, event) = (started.elapsed().as_secs_f64(), line.unwrap().parse::<Value>().unwrap());
            match event["type"].as_str().unwrap() {
                "waiting" => trial.asked = now,
                "progress" => trial.to_read = event["total"].as_f64().unwrap(),
                "text" => trial.tokens.push(now),
                "call" => panic!("{} made a call where it should chat: {event}", self.name),
                "result" => trial.result = event,
                _ => {}
            }
            self.kilobytes = self.kilobytes.max(peak_memory(model));
        }
        child.kill().and_then(|()| child.wait()).unwrap();
        if self.llama.is_some() && trial.result.is_null() {
            // The server writes on for about a second, which would slow the next run.
            std::thread::sleep(Duration::from_secs(2));
        }
        assert!(!trial.tokens.is_empty(), "{} said nothing: {}", self.name, trial.result);
        trial
    }

    /// Tokens read a second, tokens written a second, and seconds to the first token.
    fn round(&mut self, (greeting, subject): (&str, &str)) -> [f64; 3] {
        let first = self.run(greeting, 1).tokens[0];
        let (mut random, words) = (fastrand::Rng::with_seed(subject.len() as u64), Vec::from_iter(WORDS.split(' ')));
        let list = Vec::from_iter((0..500).map(|_| words[random.usize(..words.len())])).join(" ");
        let long = self.run(&format!("My {subject} song goes: {list}. Anyway, hello!"), usize::MAX);
        let count = |key: &str| long.result["usage"][key].as_f64().unwrap();
        let story = self.run(&format!("I am bored. Chat with me and tell a long tale of a {subject}."), WRITTEN).tokens;
        assert!(story.len() >= WRITTEN / 4, "{} wrote too little to time", self.name);
        [
            (count("input") - count("cached")) / (long.tokens[0] - long.asked),
            (story.len() - 1) as f64 / (story[story.len() - 1] - story[0]),
            first,
        ]
    }
}

fn fill_window() {
    // Letters are the most tokens in the fewest bytes, and so are not shortened.
    let (mut runner, message) = (Runner::new(None), format!("My song goes:{}. Anyway, hello!", " a b".repeat(3300)));
    let trial = runner.run(&message, 1);
    let (speed, memory) = (trial.to_read / (trial.tokens[0] - trial.asked), runner.gigabytes());
    println!("{} tokens, read at {speed:.0} a second: peak memory {memory:.2} GB", trial.to_read);
}

fn main() {
    if std::env::args().any(|argument| argument == "window") {
        return fill_window();
    }
    let mut servers = Vec::from_iter(std::env::args().skip(1).filter(|word| word != "--bench").map(PathBuf::from));
    if servers.is_empty() {
        servers.push(peers().join("llama/bin/llama-server"));
    }
    servers.retain(|server| server != "alone");
    // So that none of them waits for the disk.
    std::io::copy(&mut std::fs::File::open(gguf()).expect("run .ci/peers first"), &mut std::io::sink()).unwrap();
    let start = |server| {
        let (started, mut runner) = (Instant::now(), Runner::new(server));
        let cold = started.elapsed().as_secs_f64() + runner.run("hey", 1).tokens[0];
        (runner, cold, Vec::new())
    };
    let mut all = Vec::from_iter([None].into_iter().chain(servers.iter().map(|path| Some(path.as_path()))).map(start));
    for round in ROUNDS {
        all.iter_mut().for_each(|(runner, _, rounds)| rounds.push(runner.round(round)));
    }
    let figures = |(runner, cold, rounds): &(Runner, f64, Vec<[f64; 3]>)| {
        let middle = |at: usize| median(rounds.iter().map(|round| round[at]));
        [
            ("reading, tokens/s", middle(0), true),
            ("writing, tokens/s", middle(1), true),
            ("peak memory, GB", runner.gigabytes(), false),
            ("first run: start to first token, s", *cold, false),
            ("later run: start to first token, s", middle(2), false),
        ]
    };
    for each in &all {
        println!("{}, {} threads", each.0.name, each.0.threads);
        for ((label, value, more_is_better), (_, own, _)) in figures(each).into_iter().zip(figures(&all[0])) {
            let lead = format!("built in is {:.2}x as good", if more_is_better { own / value } else { value / own });
            println!("  {label:<36}{value:>8.2}   {}", if each.0.llama.is_some() { &lead } else { "" });
        }
    }
}
