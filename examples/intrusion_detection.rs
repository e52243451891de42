//! Runs Suricata or Snort 2 rules, and looks for scans.
//!
//! `cargo run --example intrusion_detection -- examples/captures/sample.pcap examples/rules/sample.rules`

use anyhow::{Result, bail};
use flowmill::modules::ScanDetector;
use flowmill::rules::{Ids, Rules};
use flowmill::{Engine, PcapFile};

fn main() -> Result<()> {
    let [capture, rules] = &std::env::args().skip(1).collect::<Vec<String>>()[..] else {
        bail!("usage: intrusion_detection CAPTURE RULES");
    };
    let rules = Rules::from_path(rules)?;
    rules.skipped().iter().for_each(|skipped| eprintln!("skipped {skipped}"));
    let ids = Ids::new(&rules).on_alert(|alert| println!("{}: {}", alert.flow, alert.rule.message()));
    let scans = ScanDetector::new().on_scan(|scan| println!("{} scans {:?}", scan.source, scan.kind));
    Engine::builder()
        .module(move |_| ids.clone())
        .module(move |_| scans.clone())
        .run(PcapFile::open(capture)?)?;
    Ok(())
}
