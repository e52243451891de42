//! Several sensors, and a real broker. `KAFKA_LIBRARIES` names the folder with its jars.

use std::io::Write;
use std::net::TcpStream;
use std::process::{Command, Stdio};
use std::time::Duration;

use flowmill_traffic::lab::{Host, Process, run, wait_for};
use flowmill_traffic::workload;
use serde_json::Value;

use crate::support::{FLOWMILL, Folder};

const SETTINGS: &str = "process.roles=broker,controller
node.id=1
controller.quorum.voters=1@127.0.0.1:9093
controller.listener.names=CONTROLLER
listeners=PLAINTEXT://127.0.0.1:9092,CONTROLLER://127.0.0.1:9093
log.dirs=logs
num.partitions=3
offsets.topic.replication.factor=1";

struct Cluster {
    host: Host,
    folder: Folder,
}

impl Cluster {
    fn new() -> Self {
        let ([host], folder) = (Host::several(), Folder::new());
        let cluster = Self { host, folder };
        cluster.folder.write("settings", SETTINGS);
        run(&mut cluster.java("kafka.tools.StorageTool format -t AAAAAAAAAAAAAAAAAAAAZg -c settings"));
        cluster
    }

    fn java(&self, arguments: &str) -> Command {
        let (mut java, jars) = (self.host.command("java"), std::env::var("KAFKA_LIBRARIES").unwrap() + "/*");
        java.current_dir(&self.folder)
            .args(["-Xmx512m", "-XX:TieredStopAtLevel=1", "-cp", &jars])
            .args(arguments.split(' '));
        java
    }

    fn start(&self) -> Process {
        let broker = Process::start(self.java("kafka.Kafka settings").stderr(Stdio::null()));
        wait_for("the broker", || self.host.within(|| TcpStream::connect("127.0.0.1:9092").is_ok()));
        broker
    }

    fn analyze(&self, arguments: &str) -> Command {
        let mut command = self.host.command(FLOWMILL);
        command
            .current_dir(&self.folder)
            .args(["analyze", "--kafka", "127.0.0.1:9092"])
            .args(arguments.split(' '));
        command
    }

    /// A topic's events, after checking their keys. Those of one flow are in their order.
    fn read(&self, topic: &str) -> Vec<Value> {
        let lines = self.host.sh(&format!("kcat -C -b 127.0.0.1:9092 -t {topic} -e -q -f '%k %s\\n'"));
        let event = |line: &str| {
            let (key, event) = line.split_once(' ').unwrap();
            let event: Value = serde_json::from_str(event).unwrap();
            assert_eq!(event["community_id"], key);
            event
        };
        by_flow(lines.lines().map(event).collect())
    }
}

fn by_flow(mut events: Vec<Value>) -> Vec<Value> {
    events.sort_by_key(|event| event["flow_id"].as_u64());
    events
}

#[test]
fn shards_and_a_restart_of_the_broker_lose_no_event() {
    let cluster = Cluster::new();
    let capture = workload::chatty(3000).pcap();
    cluster.folder.write("capture", &capture);
    let expected = by_flow(cluster.folder.analyze("capture"));
    let broker = cluster.start();
    for shard in 1..=3 {
        run(&mut cluster.analyze(&format!("capture --shard {shard}/3 --kafka-topic shards")));
    }
    assert!(cluster.read("shards") == expected);

    // So short a queue fills while the broker is away.
    let mut command = cluster.analyze("- --stats stats --kafka-option queue.buffering.max.messages=500");
    let mut sensor = Process::start(command.stdin(Stdio::piped()));
    let (mut input, (first, second)) = (sensor.0.stdin.take().unwrap(), capture.split_at(capture.len() / 2));
    input.write_all(first).unwrap();
    wait_for("the first events", || {
        cluster.host.sh("kcat -C -b 127.0.0.1:9092 -t flowmill -e -q -c 1 || true").len() > 1
    });
    drop(broker);
    let _broker = std::thread::scope(|scope| {
        scope.spawn(move || input.write_all(second).unwrap());
        std::thread::sleep(Duration::from_secs(2));
        assert!(sensor.0.try_wait().unwrap().is_none());
        cluster.start()
    });
    assert!(sensor.wait().success());
    assert!(cluster.read("flowmill") == expected);
    let counters = &cluster.folder.events("stats")[0]["counters"];
    assert_eq!(
        (&counters["kafka.delivered"], &counters["kafka.failed"]),
        (&expected.len().into(), &0.into())
    );
    println!("{} events, in order for each flow, from three shards and across a restart", expected.len());

    let failure = |arguments: &str| {
        let output = cluster.analyze(arguments).output().unwrap();
        assert_eq!(output.status.code(), Some(1), "{output:?}");
        String::from_utf8(output.stderr).unwrap()
    };
    let text = failure("capture --kafka-topic not/allowed");
    assert!(text.contains("the Kafka topic `not/allowed`: InvalidTopic"), "{text}");

    // The broker refuses so large a batch, and with this guarantee the producer then gives up for good.
    cluster.folder.write("large", workload::chatty(30_000).pcap());
    let options = [
        "enable.gapless.guarantee=true",
        "message.max.bytes=9000000",
        "batch.size=9000000",
        "linger.ms=1000",
        "queue.buffering.max.messages=10000",
    ];
    let text = failure(&format!("large --kafka-option {}", options.join(" --kafka-option ")));
    assert!(text.contains("the Kafka producer has failed for good"), "{text}");
}
