//! Where commands run and files are touched on this machine.
//!
//! One [`Policy`] says what may be read and written. The kernel enforces it on commands, and the
//! file tools ask it directly. Commands are children of a [`warden`], a helper process that ends
//! them all when Prentice ends, however that happens.

mod capture;
pub mod files;
#[cfg(target_os = "linux")]
mod linux;
mod policy;
mod process;
#[cfg(any(test, target_os = "macos"))]
mod seatbelt;
mod shell;
pub mod variables;
pub mod warden;
mod wire;

pub use capture::Capture;
#[cfg(target_os = "linux")]
use linux as platform;
pub use policy::{Level, Policy};
pub use process::{Ended, Process};
#[cfg(target_os = "macos")]
use seatbelt::platform;
pub use shell::{Shell, own_program};
pub use wire::{Protection, Setup};

#[cfg(not(any(target_os = "linux", target_os = "macos")))]
compile_error!("Prentice runs on Linux and macOS. On Windows, use WSL2.");
