//! The command on real sockets, between real programs. `cargo xtask net-test` runs it.
#![cfg(target_os = "linux")]

mod evasion;
mod examples;
mod inline;
mod kafka;
mod middleboxes;
mod operation;
mod rejecting;
mod support;
mod watching;
