//! Scores a real small model on everyday tasks: `cargo bench --bench everyday -- [llama.cpp]`.

#[path = "../tests/support/mod.rs"]
mod support;

use std::process::ExitCode;
use std::time::Instant;

use support::everyday::{Llama, tasks};

/// What the built-in model must solve.
const FLOOR: usize = 14;

fn main() -> ExitCode {
    let llama = std::env::args().any(|argument| argument == "llama.cpp").then(Llama::start);
    let (tasks, mut solved) = (tasks(), 0);
    for task in &tasks {
        let started = Instant::now();
        let (passed, run) = task.attempt(llama.as_ref().map(|llama| llama.url.as_str()));
        println!("{} {:<20} {:>4} s", if passed { "pass" } else { "FAIL" }, task.name, started.elapsed().as_secs());
        if !passed {
            run.events("call").iter().for_each(|call| println!("       $ {}", call["subject"]));
            println!("       {} {}", run.result()["answer"], run.reason());
        }
        solved += usize::from(passed);
    }
    println!("solved {solved} of {}", tasks.len());
    ExitCode::from(u8::from(llama.is_none() && solved < FLOOR))
}
