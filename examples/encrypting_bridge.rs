//! One end of a link on which TCP and UDP payloads are encrypted. There is no authentication: read
//! `Cipher`'s documentation first. It needs Linux and root, and the same key at both ends:
//!
//! ```sh
//! openssl rand -hex 32 > key
//! encrypting_bridge key eth1 eth2
//! ```
#![cfg_attr(not(target_os = "linux"), allow(unused))]

use anyhow::{Result, bail};
use flowmill::Engine;
use flowmill::modules::Cipher;

fn main() -> Result<()> {
    let [key, plain, hidden] = &std::env::args().skip(1).collect::<Vec<String>>()[..] else {
        bail!("usage: encrypting_bridge KEY_FILE PLAIN_IFACE ENCRYPTED_IFACE");
    };
    let cipher = Cipher::from_file(key)?;
    let engine = Engine::builder().module(move |_| cipher.clone());
    #[cfg(target_os = "linux")]
    engine.run(flowmill::live::Xdp::bridge(plain, hidden)?)?;
    bail!("AF_XDP needs Linux")
}
