//! Packs the program's relocations where the C library can load them, from glibc 2.36. Unpacked,
//! they take most of a megabyte of memory in Prentice and again in its warden.

use std::env::var;
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let glibc = Command::new("getconf").arg("GNU_LIBC_VERSION").output().map(|found| found.stdout).unwrap_or_default();
    let minor = String::from_utf8_lossy(&glibc).trim().split('.').nth(1).and_then(|minor| minor.parse::<u32>().ok());
    if var("HOST") == var("TARGET") && minor.is_some_and(|minor| minor >= 36) {
        println!("cargo::rustc-link-arg-bins=-Wl,-z,pack-relative-relocs");
    }
}
