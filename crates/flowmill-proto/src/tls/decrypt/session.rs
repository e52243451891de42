//! Following a session record by record: its handshakes, and then its application data.

use std::collections::VecDeque;
use std::time::Duration;

use flowmill_core::Direction::{self, ToClient, ToServer};
use flowmill_core::Parse;
use flowmill_packet::Timestamp;

use super::DecryptingTls;
use super::keys::{Random, TlsKeys};
use super::sender::{Agreement, Sender};
use super::suite::Suite;
use crate::common::wire::{Reader, Short};
use crate::tls::hello::Hello;
use crate::tls::record::{APPLICATION_DATA, CHANGE_CIPHER, HANDSHAKE, HEADER};
use crate::tls::{CERTIFICATE, CLIENT_HELLO, MAX_MESSAGE, SERVER_HELLO, TlsState};

const ENCRYPTED_EXTENSIONS: u8 = 8;
const FINISHED: u8 = 20;
/// The extension by which a server accepts early data.
const EARLY_DATA: u16 = 42;

/// The most bytes that wait for the server's hello, or for secrets that are still to be logged.
const MAX_WAITING: usize = 256 << 10;
/// For how long after the client's hello its secrets are waited for.
const PATIENCE: Duration = Duration::from_secs(2);
/// A session is given up when so many tries in a row have failed to decrypt a direction.
const MAX_FAILURES: u64 = 256;

/// What a session works with while it takes a record.
pub(super) struct Tools<'a, 'b> {
    pub keys: &'a TlsKeys,
    pub plain: &'a mut Vec<u8>,
    /// The reader of the clear handshake, until that has been emitted.
    pub clear: &'a mut Option<TlsState>,
    pub cx: &'a mut Parse<'b, DecryptingTls>,
}

#[derive(Default)]
pub(super) struct Session {
    /// The client's random, and when it was seen.
    hello: Option<(Random, Timestamp)>,
    agreement: Option<Agreement>,
    halves: [Half; 2],
    /// Whole records that cannot be decrypted yet, with all that came after them.
    waiting: VecDeque<(Direction, Vec<u8>)>,
    waiting_bytes: usize,
    /// Early data counts only if the server accepts it. Otherwise the client sends it again.
    early_data: Vec<u8>,
    accepts_early_data: Option<bool>,
    pub is_abandoned: bool,
}

#[derive(Default)]
struct Half {
    sender: Sender,
    /// The start of the handshake message under way.
    message: Vec<u8>,
    /// Whether it is unknown where a handshake message starts.
    has_lost_messages: bool,
    has_finished: bool,
    has_carried: bool,
    failures: u64,
}

impl Session {
    /// Takes a whole record, or keeps it for later.
    pub(super) fn add(&mut self, direction: Direction, record: &[u8], tools: &mut Tools<'_, '_>) {
        // The hellos must not wait behind early data.
        let may_overtake = self.agreement.is_none() && record[0] == HANDSHAKE;
        if !(self.waiting.is_empty() || may_overtake) || !self.take(direction, record, tools) {
            self.waiting_bytes += record.len() + size_of::<(Direction, Vec<u8>)>();
            self.waiting.push_back((direction, record.to_vec()));
        }
    }

    /// Takes the waiting records, as far as they can be decrypted now.
    pub(super) fn resume(&mut self, tools: &mut Tools<'_, '_>) {
        while let Some((direction, record)) = self.waiting.pop_front() {
            if !self.take(direction, &record, tools) {
                return self.waiting.push_front((direction, record));
            }
            self.waiting_bytes -= record.len() + size_of::<(Direction, Vec<u8>)>();
        }
    }

    /// The same at the flow's end, when there is no more waiting.
    pub(super) fn finish(&mut self, tools: &mut Tools<'_, '_>) {
        self.resume(tools);
        if !self.waiting.is_empty() {
            self.abandon("tls.keys_missing", tools);
        }
    }

    pub(super) fn lose(&mut self, direction: Direction, records: u64) {
        let half = &mut self.halves[direction];
        half.sender.lose(records);
        half.message = Vec::new();
        half.has_lost_messages = !half.has_finished;
    }

    pub(super) fn memory(&self) -> usize {
        let messages: usize = self.halves.iter().map(|half| half.message.capacity()).sum();
        // The keys are about a kilobyte each.
        messages + self.waiting_bytes + self.early_data.capacity() + (2 << 10)
    }

    fn abandon(&mut self, reason: &'static str, tools: &mut Tools<'_, '_>) {
        if !std::mem::replace(&mut self.is_abandoned, true) {
            tools.cx.count(reason);
        }
    }

    /// Returns false if the record has to wait.
    fn take(&mut self, direction: Direction, record: &[u8], tools: &mut Tools<'_, '_>) -> bool {
        let sender = &self.halves[direction].sender;
        match record[0] {
            _ if self.is_abandoned => {}
            // TLS 1.3 keeps this message only for middleboxes, and does not encrypt it.
            CHANGE_CIPHER if self.agreement.is_none_or(|agreement| agreement.is_tls13) => {}
            kind if kind == APPLICATION_DATA || sender.has_changed_cipher => {
                return self.decrypt(direction, record, tools);
            }
            kind => self.take_content(direction, kind, &record[HEADER..], tools),
        }
        true
    }

    /// Returns false if the record has to wait.
    fn decrypt(&mut self, direction: Direction, record: &[u8], tools: &mut Tools<'_, '_>) -> bool {
        let has_room = self.waiting_bytes < MAX_WAITING;
        let (Some(agreement), Some((random, since))) = (self.agreement, self.hello) else {
            let is_early_data = self.hello.is_some() && direction == ToServer && has_room;
            if !is_early_data {
                self.abandon("tls.keys_missing", tools);
            }
            return !is_early_data;
        };
        let half = &mut self.halves[direction];
        let mut plain = std::mem::take(tools.plain);
        let kind = half.sender.open((record, direction), (&agreement, tools.keys), &mut plain);
        if let Some(kind) = kind {
            half.failures = 0;
            self.take_content(direction, kind, &plain, tools);
        }
        *tools.plain = plain;
        if kind.is_some() {
            return true;
        }

        let last_secret =
            agreement.labels(direction).last().and_then(|&label| tools.keys.find(&random, label));
        let waited =
            Duration::from_nanos(tools.cx.flow().last_seen().as_nanos().saturating_sub(since.as_nanos()));
        if last_secret.is_none() && tools.keys.is_followed() && has_room && waited < PATIENCE {
            return false;
        }
        if tools.keys.knows(&random) {
            self.pass_over(direction, tools);
        } else {
            self.abandon("tls.keys_missing", tools);
        }
        true
    }

    /// Goes on after a record that no key opens.
    fn pass_over(&mut self, direction: Direction, tools: &mut Tools<'_, '_>) {
        let half = &mut self.halves[direction];
        tools.cx.count("tls.record_unreadable");
        if half.has_carried {
            tools.cx.carry_gap(direction);
        }
        half.failures += half.sender.tries();
        // A damaged record has used a sequence number, and an injected one has not.
        half.sender.lose(1);
        if half.failures > MAX_FAILURES {
            self.abandon("tls.decryption_given_up", tools);
        }
    }

    fn take_content(&mut self, direction: Direction, kind: u8, content: &[u8], tools: &mut Tools<'_, '_>) {
        let half = &mut self.halves[direction];
        match kind {
            CHANGE_CIPHER => {
                half.sender.change_cipher();
                half.has_lost_messages = false;
            }
            HANDSHAKE if !half.has_lost_messages => self.read_messages(direction, content, tools),
            APPLICATION_DATA => match self.accepts_early_data {
                None if half.sender.is_early() && self.early_data.len() < MAX_WAITING => {
                    self.early_data.extend_from_slice(content)
                }
                None | Some(false) if half.sender.is_early() => {}
                _ => {
                    // A server may speak before it has had the client's certificate.
                    if direction == ToServer {
                        conclude_handshake(tools);
                    }
                    self.carry(direction, content, tools);
                }
            },
            _ => {}
        }
    }

    fn carry(&mut self, direction: Direction, content: &[u8], tools: &mut Tools<'_, '_>) {
        if self.halves.iter().all(|half| !half.has_carried) {
            tools.cx.count("tls.decrypted");
        }
        self.halves[direction].has_carried = true;
        tools.cx.carry(direction, content);
    }

    fn read_messages(&mut self, direction: Direction, content: &[u8], tools: &mut Tools<'_, '_>) {
        let mut bytes = std::mem::take(&mut self.halves[direction].message);
        bytes.extend_from_slice(content);
        let mut rest = &bytes[..];
        while let [kind, after @ ..] = rest {
            let mut reader = Reader(after);
            let Ok(body) = reader.counted(3) else { break };
            self.take_message(direction, *kind, body, tools);
            rest = reader.0;
        }
        let used = bytes.len() - rest.len();
        let half = &mut self.halves[direction];
        half.has_lost_messages = rest.len() > MAX_MESSAGE;
        if !rest.is_empty() && !half.has_lost_messages {
            bytes.drain(..used);
            half.message = bytes;
        }
    }

    fn take_message(&mut self, direction: Direction, kind: u8, body: &[u8], tools: &mut Tools<'_, '_>) {
        let is_tls13 = self.agreement.is_some_and(|agreement| agreement.is_tls13);
        let random: Result<Random, Short> = Reader(body).at(2).array();
        match (direction, kind, random) {
            (ToServer, CLIENT_HELLO, Ok(random)) => {
                self.hello = Some((random, tools.cx.flow().last_seen()));
                if !tools.keys.is_followed() && !tools.keys.knows(&random) {
                    self.abandon("tls.keys_missing", tools);
                }
            }
            (ToClient, SERVER_HELLO, Ok(random)) => self.agree(body, random, tools),
            (ToClient, ENCRYPTED_EXTENSIONS, _) if is_tls13 => {
                let is_accepted =
                    Hello::of_extensions(body).is_some_and(|all| all.extension(EARLY_DATA).is_some());
                self.accepts_early_data = Some(is_accepted);
                let early_data = std::mem::take(&mut self.early_data);
                if is_accepted && !early_data.is_empty() {
                    self.carry(ToServer, &early_data, tools);
                }
                if let Some(clear) = tools.clear {
                    body.clone_into(&mut clear.handshake.encrypted_extensions);
                }
            }
            (_, CERTIFICATE, _) if is_tls13 => show_certificates(direction, body, tools),
            (_, FINISHED, _) => {
                self.halves[direction].has_finished = true;
                if self.halves.iter().all(|half| half.has_finished) {
                    conclude_handshake(tools);
                }
            }
            _ => {}
        }
    }

    /// Reads the server's hello. One that asks for a retry already names the suite.
    fn agree(&mut self, body: &[u8], server_random: Random, tools: &mut Tools<'_, '_>) {
        let Some((client_random, _)) = self.hello else { return self.abandon("tls.keys_missing", tools) };
        self.agreement = Hello::new(body, false).and_then(|hello| {
            let suite = Suite::numbered(Reader(hello.ciphers).u16().ok()?)?;
            let is_tls13 = hello.chosen_version() > 0x0303;
            Some(Agreement { randoms: [client_random, server_random], suite, is_tls13 })
        });
        if self.agreement.is_none() {
            self.abandon("tls.cipher_unsupported", tools);
        }
    }
}

pub(super) fn conclude_handshake(tools: &mut Tools<'_, '_>) {
    if let Some(mut clear) = tools.clear.take() {
        clear.conclude(tools.cx);
    }
}

/// Adds the chain in a Certificate message of TLS 1.3 (RFC 8446, 4.4.2) to the handshake, and shows it to the modules.
fn show_certificates(direction: Direction, body: &[u8], tools: &mut Tools<'_, '_>) {
    let Some(clear) = tools.clear.as_mut().filter(|clear| clear.handshake.chains[direction].is_empty())
    else {
        return;
    };
    let mut reader = Reader(body);
    let mut entries = Reader(reader.counted(1).and_then(|_context| reader.counted(3)).unwrap_or_default());
    let chain = &mut clear.handshake.chains[direction];
    while let (Ok(der), Ok(_extensions)) = (entries.counted(3), entries.counted(2)) {
        // Nothing reads the length that stands before the list.
        chain.resize(chain.len().max(3), 0);
        chain.extend(&(der.len() as u32).to_be_bytes()[1..]);
        chain.extend(der);
    }
    match direction {
        ToServer => clear.emit_client_chain(tools.cx),
        ToClient => clear.emit_head(direction, tools.cx),
    }
}
