//! Everyday tasks on a real model, each judged by its own check.

use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use serde::Deserialize;

use super::{Run, World, eventually};

#[derive(Deserialize)]
pub struct Task {
    pub name: String,
    pub prompt: String,
    setup: String,
    /// Gets the answer in `$ANSWER`.
    check: String,
}

pub fn tasks() -> Vec<Task> {
    #[derive(Deserialize)]
    struct File {
        task: Vec<Task>,
    }
    toml_edit::de::from_str::<File>(include_str!("everyday.toml")).unwrap().task
}

/// Where `.ci/peers` installs.
pub fn peers() -> PathBuf {
    let cache = || std::env::home_dir().unwrap().join(".cache/prentice-peers");
    std::env::var_os("PRENTICE_PEERS").map_or_else(cache, Into::into)
}

/// SmolLM2, as Prentice quantised it.
pub fn gguf() -> PathBuf {
    peers().join("huggingface/prentice/HuggingFaceTB--SmolLM2-1.7B-Instruct.gguf")
}

/// The settings for the model of the llama.cpp server at `url`.
pub fn served(url: &str) -> String {
    format!("model = \"llamacpp/small\"\n[providers.llamacpp]\nbase_url = \"{url}/v1\"")
}

impl Task {
    /// On the model of the server at `url`, or on the built-in SmolLM2.
    pub fn attempt(&self, url: Option<&str>) -> (bool, Run) {
        let world = World::new();
        let settings = url.map_or("model = \"builtin/HuggingFaceTB/SmolLM2-1.7B-Instruct\"".into(), served);
        std::fs::write(world.state("config.toml"), settings).unwrap();
        world.shell(&self.setup);
        let passes =
            |answer: &str| Run::of(world.program("bash").args(["-c", &self.check]).env("ANSWER", answer)).code == 0;
        assert!(!passes(""), "{} passes with nothing done", self.name);
        let run = Run::of(world.command(&["run", "--json", &self.prompt]).env("HF_HOME", peers().join("huggingface")));
        (run.code == 0 && passes(run.result()["answer"].as_str().unwrap()), run)
    }
}

/// llama.cpp's server with SmolLM2, whose chat template has no tools.
pub struct Llama {
    pub url: String,
    pub server: Child,
}

impl Llama {
    pub fn start() -> Self {
        Self::start_with(&peers().join("llama/bin/llama-server"), &[])
    }

    pub fn start_with(program: &Path, arguments: &[&str]) -> Self {
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let mut command = Command::new(program);
        command.arg("--model").arg(gguf()).args(arguments).args([
            "--port",
            &address.port().to_string(),
            "--ctx-size",
            "8192",
            "--parallel",
            "1",
        ]);
        let server =
            command.env_clear().stdout(Stdio::null()).stderr(Stdio::null()).spawn().expect("run .ci/peers first");
        let llama = Self { url: format!("http://{address}"), server };
        let health = || {
            let mut socket = TcpStream::connect(address)?;
            std::io::Write::write_all(
                &mut socket,
                b"GET /health HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n",
            )?;
            std::io::read_to_string(socket)
        };
        eventually("llama.cpp's server", || health().is_ok_and(|answer| answer.contains("200 OK")));
        llama
    }
}

impl Drop for Llama {
    fn drop(&mut self) {
        let _ = self.server.kill();
        let _ = self.server.wait();
    }
}
