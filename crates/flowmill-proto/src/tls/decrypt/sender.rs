//! The keys of one end of a session, and how far it has come with them.

use flowmill_core::Direction::{self, ToServer};

use super::keys::{Label, Random, Secret, TlsKeys};
use super::suite::{RecordKey, Suite};

/// After a gap, a record is tried with at most so many further sequence numbers.
const MAX_LOST: u64 = 64;

/// What the hellos have settled.
#[derive(Clone, Copy)]
pub(super) struct Agreement {
    /// The client's and the server's.
    pub randoms: [Random; 2],
    pub suite: Suite,
    pub is_tls13: bool,
}

impl Agreement {
    /// The secrets that an end uses, in their order.
    pub(super) fn labels(&self, direction: Direction) -> &'static [Label] {
        match direction {
            _ if !self.is_tls13 => &[Label::Master],
            ToServer => &[Label::ClientEarly, Label::ClientHandshake, Label::ClientTraffic],
            _ => &[Label::ServerHandshake, Label::ServerTraffic],
        }
    }

    fn key(&self, secret: &Secret, direction: Direction) -> Option<RecordKey> {
        if self.is_tls13 {
            self.suite.key_from_traffic_secret(secret)
        } else {
            self.suite.key_from_master_secret(secret, &self.randoms, direction)
        }
    }
}

/// The time for which an end uses one key.
struct Epoch {
    /// What its secret, or the one that this was updated from, is called in a key log.
    label: Label,
    secret: Secret,
    key: RecordKey,
    /// The sequence number of the next record.
    next: u64,
}

#[derive(Default)]
pub(super) struct Sender {
    epoch: Option<Epoch>,
    /// How many records may be missing since the last one that was decrypted.
    lost: u64,
    /// Whether it has sent the ChangeCipherSpec of TLS 1.2.
    pub has_changed_cipher: bool,
}

impl Sender {
    /// In TLS 1.2, its next record has a key from the latest hellos.
    pub(super) fn change_cipher(&mut self) {
        *self = Self { has_changed_cipher: true, ..Self::default() };
    }

    pub(super) fn lose(&mut self, records: u64) {
        self.lost = self.lost.saturating_add(records).min(MAX_LOST);
    }

    /// With how many sequence numbers the next record is tried.
    pub(super) fn tries(&self) -> u64 {
        1 + self.lost
    }

    /// Whether its latest record was early data.
    pub(super) fn is_early(&self) -> bool {
        self.epoch.as_ref().is_some_and(|epoch| epoch.label == Label::ClientEarly)
    }

    /// Decrypts a record into `plain`, and returns the type of its content.
    ///
    /// If the present key fails, the later ones are tried. So it does not matter whether the message that announces
    /// a change of keys was lost, or could be read.
    pub(super) fn open(
        &mut self,
        (record, direction): (&[u8], Direction),
        (agreement, keys): (&Agreement, &TlsKeys),
        plain: &mut Vec<u8>,
    ) -> Option<u8> {
        let tries = self.tries();
        let mut open_in = |epoch: &mut Epoch| {
            (epoch.next..epoch.next + tries)
                .find_map(|number| epoch.key.open(record, number, plain).inspect(|_| epoch.next = number + 1))
        };
        let kind = self.epoch.as_mut().and_then(&mut open_in).or_else(|| {
            self.later_secrets(direction, agreement, keys).into_iter().find_map(|(label, secret)| {
                let mut epoch = Epoch { label, key: agreement.key(&secret, direction)?, secret, next: 0 };
                open_in(&mut epoch).inspect(|_| self.epoch = Some(epoch))
            })
        })?;
        self.lost = 0;
        Some(kind)
    }

    fn later_secrets(
        &self,
        direction: Direction,
        agreement: &Agreement,
        keys: &TlsKeys,
    ) -> Vec<(Label, Secret)> {
        let labels = agreement.labels(direction);
        let present =
            self.epoch.as_ref().and_then(|epoch| labels.iter().position(|&label| label == epoch.label));
        match (&self.epoch, &labels[present.map_or(0, |place| place + 1)..]) {
            (Some(epoch), []) if agreement.is_tls13 => {
                Vec::from_iter(agreement.suite.updated(&epoch.secret).map(|secret| (epoch.label, secret)))
            }
            (_, later) => later
                .iter()
                .filter_map(|&label| Some((label, keys.find(&agreement.randoms[0], label)?)))
                .collect(),
        }
    }
}
