//! A firewall's rules as the words that `Firewall` in `kernels/modules.cu` reads.
//!
//! The words start with the default, and then where each of the index's trees is: by IP version, by TCP and UDP, and by
//! field. The rules follow in their order, each known by where it starts, and then the trees.

use std::net::IpAddr;

use super::FirewallRules;
use super::syntax::Action;
use crate::SetupError;

const TREES: usize = 2 * 2 * 4;

fn address(address: IpAddr) -> [u32; 5] {
    let bits = match address {
        IpAddr::V4(address) => address.to_ipv6_mapped().to_bits(),
        IpAddr::V6(address) => address.to_bits(),
    };
    [address.is_ipv6().into(), (bits >> 96) as u32, (bits >> 64) as u32, (bits >> 32) as u32, bits as u32]
}

impl FirewallRules {
    /// The rules for a device, which does not identify protocols or send replies.
    #[doc(hidden)]
    pub fn flat(&self) -> Result<Vec<u32>, SetupError> {
        if self.0.default == Action::Reject || self.0.rules.iter().any(|rule| rule.action == Action::Reject) {
            let error = SetupError::new("the device pipeline's firewall cannot use `reject`");
            return Err(error.in_file(self.0.path.as_deref()));
        }
        let mut words: Vec<u32> = vec![0; 1 + TREES];
        words[0] = (self.0.default == Action::Accept).into();
        let mut places: Vec<u32> = Vec::new();
        for rule in &self.0.rules {
            if !rule.protocols.is_empty() {
                let error = SetupError::new("the device pipeline's firewall cannot use `app`");
                return Err(error.on_line(rule.line).in_file(self.0.path.as_deref()));
            }
            places.push(words.len() as u32);
            words.push((rule.action == Action::Accept).into());
            for nets in &rule.addresses {
                words.push(nets.len() as u32);
                words.extend(nets.iter().flat_map(|net| [net.network(), net.broadcast()]).flat_map(address));
            }
            for ranges in &rule.ports {
                words.push(ranges.len() as u32);
                words.extend(
                    ranges
                        .iter()
                        .flat_map(|range| [range.start(), range.end()])
                        .flat_map(|&port| [0, 0, 0, 0, port.into()]),
                );
            }
        }
        let trees = self.0.index.flatten(&places, &mut words);
        words[1..=TREES].copy_from_slice(&trees);
        Ok(words)
    }
}
