//! The tests that need real sockets.

use anyhow::Result;
use xshell::{Shell, cmd};

/// Only its dependency matters: the jars of a broker.
const POM: &str = "<project><modelVersion>4.0.0</modelVersion>
<groupId>flowmill</groupId><artifactId>broker</artifactId><version>1</version>
<dependencies><dependency>
<groupId>org.apache.kafka</groupId><artifactId>kafka_2.13</artifactId><version>3.9.1</version>
</dependency></dependencies></project>";

/// What the tests need of the kernel, tried in a namespace that ends with the script.
const PROBE: &str = "ip link add one type veth peer name two; ip link add three type bridge
    iptables -t mangle -A FORWARD -j NFQUEUE; grep -q '^XDP' /proc/net/protocols
    tc qdisc add dev one root htb; tc qdisc add dev one ingress
    tc filter add dev one ingress u32 match u32 0 0 action mirred egress mirror dev two";

pub fn test(shell: &Shell) -> Result<()> {
    for tool in ["ip", "ethtool", "iptables", "tcpreplay", "nginx", "curl", "kcat", "java", "mvn"] {
        let found = cmd!(shell, "sh -c 'command -v $0' {tool}").quiet().read();
        anyhow::ensure!(found.is_ok(), "net-test needs {tool}; docs/development.md lists the packages");
    }
    let probed = cmd!(shell, "unshare --net sh -ec {PROBE}").quiet().ignore_status().output()?;
    if !probed.status.success() {
        eprintln!(
            "\n*** NOT RUN: net-test needs root, and a kernel with namespaces, AF_XDP, NFQUEUE and tc ***"
        );
        eprintln!("{}", String::from_utf8_lossy(&probed.stderr));
        anyhow::ensure!(std::env::var_os("CI").is_none(), "net-test cannot run here, and CI must run it");
        return Ok(());
    }
    let broker = shell.create_dir("target/kafka")?.canonicalize()?;
    if !shell.path_exists(broker.join("fetched")) {
        shell.write_file(broker.join("pom.xml"), POM)?;
        cmd!(shell, "mvn --batch-mode --quiet --file {broker}/pom.xml dependency:copy-dependencies").run()?;
        shell.write_file(broker.join("fetched"), "")?;
    }
    // The whole workspace, so that the dependencies are those that its tests were built with.
    let features = ["--workspace", "--features", "flowmill-cli/kafka,flowmill-cli/pcap"];
    cmd!(shell, "cargo build {features...} --examples --test net").run()?;
    let test = cmd!(shell, "cargo test {features...} --test net -- --test-threads 1 --nocapture");
    Ok(test.args(std::env::args().skip(2)).env("KAFKA_LIBRARIES", broker.join("target/dependency")).run()?)
}
