//! What Prentice and its warden say to each other: lines of JSON over Unix sockets.
//!
//! The control socket carries a [`Setup`] one way and a [`Ready`] back. After that, each byte on it
//! brings two descriptors for one command: its own socket, and the pipe for its output.

use std::io::{self, BufRead, Write};
use std::path::PathBuf;

use prentice_core::environment::Access;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::Policy;
use crate::variables::Variables;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Setup {
    /// The folder that commands start in.
    pub workspace: PathBuf,
    /// The private temp folder.
    pub temp: PathBuf,
    /// Where long outputs are kept.
    pub outputs: PathBuf,
    /// A file that is touched once every command has ended.
    pub stamp: PathBuf,
    /// What is masked in their output. The warden never has it.
    #[serde(skip)]
    pub secrets: prentice_core::secrets::Secrets,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Confinement {
    None,
    WithNamespaces,
    WithoutNamespaces,
}

#[derive(Serialize, Deserialize)]
pub struct Ready {
    /// The warden's process id as Prentice sees it.
    pub pid: i32,
    pub protection: Protection,
}

/// How well this machine can confine commands.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Protection {
    /// Empty if there is no sandbox.
    pub means: Vec<String>,
    /// The promises that do not hold, each with its remedy.
    pub gaps: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Order {
    pub argv: Vec<String>,
    pub input: String,
    pub variables: Variables,
    pub policy: Option<Policy>,
}

/// The answer to an [`Order`]. The socket closes once nothing that the command started is left.
/// Closing it from the other side ends the command.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Exit {
    /// As a shell gives it: 128 plus the signal for a killed command.
    pub code: i32,
    /// Whether processes that it started are still running.
    pub lingers: bool,
    /// What it tried that the sandbox refused, as far as that is known.
    pub refused: Vec<Access>,
}

pub fn line(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    Ok(line)
}

pub fn send(mut socket: impl Write, message: &impl Serialize) -> io::Result<()> {
    socket.write_all(&line(message)?)
}

/// Only for the one message that the other side has under way, since it reads ahead.
pub fn receive<T: DeserializeOwned>(socket: impl io::Read) -> io::Result<T> {
    let mut line = String::new();
    io::BufReader::new(socket).read_line(&mut line)?;
    Ok(serde_json::from_str(&line)?)
}
