//! Where an example runs: on a capture, on a netfilter queue, or as a bridge.

use anyhow::{Result, bail};
use flowmill::{Builder, PcapFile};

/// `place` is `CAPTURE`, `nfqueue NUMBER` or `IFACE IFACE`. The last two need Linux and root, and last until the
/// program is ended.
pub fn run(engine: Builder, place: &[String]) -> Result<()> {
    let engine = engine.pipelines(2).output(std::io::stdout());
    match place {
        [capture] => engine.run(PcapFile::open(capture)?)?,
        #[cfg(target_os = "linux")]
        [word, number] if word == "nfqueue" => engine.run(flowmill::live::NfQueue::open(number.parse()?)?)?,
        #[cfg(target_os = "linux")]
        [first, second] => engine.run(flowmill::live::Xdp::bridge(first, second)?)?,
        _ => bail!("end the command with a capture, with `nfqueue NUMBER`, or with two interfaces"),
    };
    Ok(())
}
