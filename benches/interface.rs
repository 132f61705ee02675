//! The terminal interface beside Codex's and Hermes's, each in a pseudo-terminal: `cargo bench --bench interface`.
#![allow(clippy::unwrap_used, reason = "a failure here is a failed benchmark")]

#[path = "../tests/support/mod.rs"]
mod support;

use std::process::Command;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;
use support::everyday::peers;
use support::terminal::Terminal;
use support::*;

const PROSE: &str = "Some **bold** words and `code` go on for a while, 그리고 한국어도 있습니다.\n\n- one item\n- another\n\n\
                     ```rust\nfn main() { let answer = 42; } // a comment\n```\n\n| a | b |\n| - | - |\n| 1 | 2 |\n\n";

/// About 1,000 characters a second, for longer than the trial.
fn streaming(protocol: &str) -> Response {
    let pieces = Vec::from_iter(PROSE.repeat(300).chars()).chunks(20).map(String::from_iter).collect::<Vec<_>>();
    let chunk = |text: &String| match protocol {
        "chat" => json!({ "choices": [{ "index": 0, "delta": { "content": text } }] }),
        _ => json!({ "type": "response.output_text.delta", "delta": text }),
    };
    let opening = json!({ "type": "response.output_item.added", "item": { "type": "message", "id": "m", "role": "assistant", "content": [] } });
    let parts = (protocol != "chat").then_some(opening).into_iter().chain(pieces.iter().map(chunk));
    Response { parts: parts.map(|part| format!("data: {part}\n\n").into()).collect(), ..events(String::new()) }
}

fn milliseconds(work: impl FnOnce()) -> f64 {
    let started = Instant::now();
    work();
    started.elapsed().as_secs_f64() * 1e3
}

fn drain(terminal: &mut Terminal, seconds: f64) {
    let end = Instant::now() + Duration::from_secs_f64(seconds);
    while let Some(left) = end.checked_duration_since(Instant::now()) {
        terminal.read(left);
    }
}

/// The nanoseconds that all of a process's threads have run.
fn processor_time(terminal: &Terminal) -> u64 {
    let threads = std::fs::read_dir(format!("/proc/{}/task", terminal.child.id())).unwrap().flatten();
    threads
        .filter_map(|thread| {
            std::fs::read_to_string(thread.path().join("schedstat")).ok()?.split(' ').next()?.parse::<u64>().ok()
        })
        .sum()
}

fn trial(name: &str, world: &World, command: &dyn Fn() -> Command, prompt: &str, protocol: &'static str) {
    world.server.answer(move |_| streaming(protocol));
    let open = || {
        let (command, mut terminal) = (command(), None);
        let time = milliseconds(|| terminal.insert(Terminal::start(command, "")).until(prompt));
        (time, terminal.unwrap())
    };
    let (first, mut terminal) = (median((0..7).map(|_| open().0)), open().1);
    drain(&mut terminal, 4.0);
    let before = processor_time(&terminal);
    drain(&mut terminal, 5.0);
    let idle = processor_time(&terminal).saturating_sub(before) as f64 / 5e6;
    terminal.send("go");
    drain(&mut terminal, 0.3);
    terminal.send("\r");
    terminal.until("a comment");
    let mut echoes = Vec::from_iter((1..=80).map(|count| {
        drain(&mut terminal, 0.05 + fastrand::f64() * 0.05);
        milliseconds(|| {
            terminal.send("z");
            terminal.until(&"z".repeat(count));
        })
    }));
    echoes.sort_by(f64::total_cmp);
    let memory = peak_memory(terminal.child.id()) as f64 / 1024.0;
    println!("{name:<32}{first:>12.1}{:>12.1}{:>12.1}{idle:>12.3}{memory:>12.1}", echoes[40], echoes[79]);
}

fn main() {
    println!(
        "{:<32}{:>12}{:>12}{:>12}{:>12}{:>12}",
        "", "frame, ms", "echo, ms", "worst, ms", "idle, ms/s", "peak, MB"
    );
    let world = World::new();
    trial("Prentice", &world, &|| world.command(&[]), "›", "chat");
    let messages = (0..10_000).map(|at| json!({ "role": (["user", "assistant"][at % 2]), "content": format!("Message {at}. {}", "Some words. ".repeat(25)) }));
    world.write("long.jsonl", json!({ "id": "long", "messages": Vec::from_iter(messages) }).to_string());
    assert_eq!(world.prentice(&["import", "chat", "long.jsonl"]).code, 0);
    // The summary that such a history needs first would be the stream.
    world.server.script([]);
    assert_eq!(world.prentice(&["run", "--resume", "long", "hi"]).code, 0);
    trial("Prentice, 10,000 messages", &world, &|| world.command(&["--resume", "long"]), "Message 9999", "chat");
    if std::env::args().any(|argument| argument == "alone") {
        return;
    }
    trial("Codex", &world, &|| world.codex(), "›", "responses");
    // Codex leaves a server behind, which it runs from a copy in its home.
    for process in std::fs::read_dir("/proc").unwrap().flatten() {
        let is_ours = process.path().join("exe").read_link().is_ok_and(|program| program.starts_with(&world.home));
        let id = process.file_name().to_str().and_then(|id| Pid::from_raw(id.parse().ok()?)).filter(|_| is_ours);
        id.into_iter().for_each(|id| _ = kill_process(id, Signal::KILL));
    }
    let settings = json!({
        "model": { "provider": "custom", "default": "solver", "base_url": format!("{}/v1", world.server.url), "api_key": "none", "context_length": 128_000 },
        "security": { "tirith_enabled": false, "allow_lazy_installs": false },
        "model_catalog": { "enabled": false },
        "display": { "streaming": true },
    });
    world.write(world.home.join(".hermes/config.yaml"), settings.to_string());
    trial("Hermes", &world, &|| world.program(peers().join("hermes/bin/hermes")), "❯", "chat");
}
