//! Hosts in network namespaces of their own, joined by veth pairs. It needs root, `ip` and `ethtool`.
//!
//! Nothing here touches the machine's own interfaces. Every function panics if a command fails.

use std::ffi::OsStr;
use std::fs::File;
use std::os::fd::AsFd;
use std::process::{Child, Command, ExitStatus};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

/// Runs a command to its end, and returns what it printed.
pub fn run(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(
        output.status.success(),
        "{command:?}: {}: {}",
        output.status,
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8_lossy(&output.stdout).into()
}

/// Waits up to a minute for `condition`.
#[track_caller]
pub fn wait_for(what: &str, mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < Duration::from_secs(60), "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// A namespace, which is removed when this is dropped. IPv6 is off, so its links are silent.
pub struct Host(String);

impl Host {
    /// A host with only its loopback, or the reason why this process cannot make one.
    pub fn try_new() -> Result<Self, String> {
        static MADE: AtomicU32 = AtomicU32::new(0);
        let name = format!("flowmill-{}-{}", std::process::id(), MADE.fetch_add(1, Relaxed));
        let added = Command::new("ip")
            .args(["netns", "add", &name])
            .output()
            .map_err(|error| format!("ip: {error}"))?;
        if !added.status.success() {
            return Err(String::from_utf8_lossy(&added.stderr).trim().into());
        }
        let host = Self(name);
        host.sh("ip link set lo up; for file in /proc/sys/net/ipv6/conf/*/disable_ipv6; do echo 1 > $file; done || true");
        Ok(host)
    }

    /// So many hosts.
    pub fn several<const N: usize>() -> [Self; N] {
        std::array::from_fn(|_| Self::try_new().expect("a network namespace"))
    }

    /// The name of its namespace.
    pub fn name(&self) -> &str {
        &self.0
    }

    /// A command that runs on this host.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new("ip");
        command.args(["netns", "exec", &self.0]).arg(program);
        command
    }

    /// Runs a script, and returns what it printed.
    pub fn sh(&self, script: &str) -> String {
        run(self.command("sh").args(["-ec", script]))
    }

    /// Joins this host's interface `own` to `peer`'s interface `other`, with so many queues each way.
    ///
    /// Offloads are off, since AF_XDP would otherwise get frames with no checksums, and without their tags.
    pub fn link(&self, own: &str, peer: &Self, other: &str, queues: u32) {
        let queues = format!("numtxqueues {queues} numrxqueues {queues}");
        self.sh(&format!("ip link add {own} {queues} type veth peer name {other} {queues} netns {}", peer.0));
        for (host, name) in [(self, own), (peer, other)] {
            host.sh(&format!("ethtool -K {name} tx off tso off gso off gro off txvlan off rxvlan off; ip link set {name} up"));
        }
        wait_for("the link", || self.sh(&format!("ip link show {own}")).contains("state UP"));
    }

    /// One of an interface's counters, such as `rx_packets`.
    pub fn count(&self, interface: &str, counter: &str) -> u64 {
        self.sh(&format!("cat /sys/class/net/{interface}/statistics/{counter}"))
            .trim()
            .parse()
            .expect("a number")
    }

    /// Calls `open` on this host. The sockets that it opens stay there.
    pub fn within<T: Send>(&self, open: impl FnOnce() -> T + Send) -> T {
        let enter = || {
            let namespace = File::open(format!("/run/netns/{}", self.0)).expect("the namespace");
            move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network))
                .expect("to enter it");
            open()
        };
        std::thread::scope(|scope| scope.spawn(enter).join())
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        let _ = Command::new("ip").args(["netns", "delete", &self.0]).status();
    }
}

/// A process that is killed when this is dropped.
pub struct Process(pub Child);

impl Process {
    /// Starts it.
    pub fn start(command: &mut Command) -> Self {
        Self(command.spawn().unwrap_or_else(|error| panic!("{command:?}: {error}")))
    }

    /// Sends it a signal.
    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).expect("a running process");
    }

    /// Waits for its end.
    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        wait_for("a process to end", || self.0.try_wait().expect("a process").is_some());
        self.0.wait().expect("a process")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}
