//! The command as a user runs it.

mod analyze;
mod faults;
mod options;
mod outputs;
mod profile;
mod report;
mod support;
