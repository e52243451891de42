//! The data and the twins of the modules in `kernels/modules.cu`.

use std::sync::Arc;

use flowmill_core::{Data, Error, Verdict};
use flowmill_kernels::MODULES;
use flowmill_match::{L7Patterns, Patterns};
use flowmill_modules::{Cipher, Firewall, FirewallRules};

use crate::module::{Hook, StandIn};
use crate::{DeviceModule, Twin, TwinContext};

struct Protocols(L7Patterns);

impl Twin for Protocols {
    fn on_stream(&self, cx: &mut TwinContext<'_>, data: &Data<'_>) -> Verdict {
        const LABELLED: u32 = 2;
        if cx.packets > 10 || cx.state[0] == LABELLED {
            return Verdict::Pass;
        }
        let mut state: Vec<u16> = cx.state[1..].iter().map(|&word| word as u16).collect();
        if cx.state[0] == 0 {
            self.0.start(&mut state);
        }
        let first = self.0.advance(&mut state, data.bytes);
        cx.state[1..].iter_mut().zip(state).for_each(|(word, half)| *word = half.into());
        cx.state[0] = if first.is_some() { LABELLED } else { 1 };
        first.inspect(|&first| cx.report(first as u32, 0));
        Verdict::Pass
    }
}

struct Signatures(Verdict);

impl Twin for Signatures {
    fn on_stream(&self, cx: &mut TwinContext<'_>, data: &Data<'_>) -> Verdict {
        if cx.matches(data) { self.0 } else { Verdict::Pass }
    }
}

impl DeviceModule {
    /// The [`Firewall`], for rules without `app`.
    pub fn firewall(rules: &FirewallRules) -> Result<Self, Error> {
        let (words, twin) =
            (rules.flat().map_err(|error| Error::Module(error.into()))?, Firewall::new(rules));
        Ok(Self::new(MODULES, "firewall", &[Hook::Packets], StandIn::Firewall(twin))
            .data(&words)
            .state_words(1))
    }

    /// Reports the first of the L7-filter patterns that matches a flow, by its place among [their names](L7Patterns::names).
    pub fn protocols(patterns: &L7Patterns) -> Self {
        let mut fresh = vec![0; patterns.state_len()];
        patterns.start(&mut fresh);
        let (mut words, mut lists): (Vec<u32>, Vec<u32>) =
            (fresh.iter().map(|&half| half.into()).collect(), Vec::new());
        for (_, firsts) in patterns.tables() {
            words.push((2 * fresh.len() - 1 + lists.len()) as u32);
            lists.extend(firsts.iter().map(|&first| u32::from(first)));
        }
        let module = Self::new(
            MODULES,
            "protocols",
            &[Hook::Streams],
            StandIn::Twin(Arc::new(Protocols(patterns.clone()))),
        );
        let tables = patterns.tables().map(|(table, _)| table.clone()).collect();
        Self { tables, ..module.data(&[words, lists].concat()).state_words(1 + fresh.len()) }
    }

    /// Reports every match of `patterns`, such as the fast patterns of signatures, and then gives `verdict`.
    pub fn signatures(patterns: &Patterns, verdict: Verdict) -> Result<Self, Error> {
        let verdicts =
            [Verdict::Pass, Verdict::DropPacket, Verdict::DropFlow, Verdict::SkipRest, Verdict::Bypass];
        let number = verdicts.iter().position(|&known| known == verdict);
        let number =
            number.ok_or_else(|| Error::Config(format!("the device pipeline has no verdict {verdict:?}")))?;
        Self::new(MODULES, "signatures", &[Hook::Streams], StandIn::Twin(Arc::new(Signatures(verdict))))
            .data(&[number as u32])
            .patterns(patterns)
    }

    /// The [`Cipher`] with this master key, with all of its weaknesses. On the device its timing depends on the key.
    /// It leaves UDP flows to the CPU.
    pub fn cipher(key: &[u8; 32]) -> Self {
        let words: Vec<u32> =
            Cipher::extracted(key).as_chunks().0.iter().map(|&four| u32::from_be_bytes(four)).collect();
        Self::new(MODULES, "cipher", &[Hook::Packets, Hook::Forward], StandIn::Cipher(Cipher::new(key)))
            .data(&words)
    }
}
