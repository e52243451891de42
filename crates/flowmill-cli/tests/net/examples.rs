//! The examples that need a wire. `cargo xtask net-test` builds them first.

use std::path::Path;
use std::process::Command;

use flowmill_traffic::lab::{Host, Process, wait_for};

use crate::support::{FLOWMILL, Mode, Network};

pub fn command(host: &Host, example: &str) -> Command {
    host.command(Path::new(FLOWMILL).with_file_name("examples").join(example))
}

fn start(host: &Host, example: &str, arguments: &[&str]) -> Process {
    Process::start(command(host, example).args(arguments))
}

#[test]
fn firewall() {
    let network = Network::new(Mode::Bridge);
    let _example =
        start(&network.middle, "firewall", &[&network.site.write("rules", "drop app ssh"), "west", "east"]);
    wait_for("the bridge", || network.serves("/small", 2));
    assert!(!crate::support::is_answered(&network.connect(), &["SSH-2.0-x\r\n"]));
}

#[test]
fn inline_ips() {
    let network = Network::new(Mode::Bridge);
    let rules =
        network.site.write("rules", r#"drop http any any -> any any (http.uri; content:"attack"; sid:1;)"#);
    let _example = start(&network.middle, "inline_ips", &[&rules, "west", "east"]);
    wait_for("the bridge", || network.serves("/small", 2));
    assert!(!network.serves("/small?attack", 2));
}

#[test]
fn qos_marker() {
    let network = Network::new(Mode::Queue);
    network.middle.sh("iptables -t mangle -A POSTROUTING -m mark --mark 2");
    let _example = start(&network.middle, "qos_marker", &["3"]);
    wait_for("the queue", || network.serves("/small", 2));
    assert!(!network.middle.sh("iptables-save -c -t mangle").contains("[0:0] -A POSTROUTING"));
}

#[test]
fn encrypting_bridge() {
    let [client, near, far, server] = Host::several();
    near.link("east", &far, "west", 2);
    far.link("east", &server, "wire", 2);
    let network = Network::of(Mode::Bridge, [client, near, server]);
    let [key, other] = ["5a", "5b"].map(|byte| network.site.write_key(byte));
    let _near = start(&network.middle, "encrypting_bridge", &[&key, "west", "east"]);
    let right = start(&far, "encrypting_bridge", &[&key, "east", "west"]);
    wait_for("the bridges", || network.serves("/small", 2));
    drop(right);
    let _wrong = start(&far, "encrypting_bridge", &[&other, "east", "west"]);
    drop(network.connect());
    assert!(!network.serves("/small", 2));
}
