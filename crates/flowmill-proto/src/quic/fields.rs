//! What events, filters and rules see of the start of a QUIC connection.

use flowmill_core::Keyword::Name;
use flowmill_core::{Buffers, Direction, Field, Fields, Message};
use md5::{Digest, Md5};

use super::{QuicHello, extensions};
use crate::tls::fields::{JA3_HASH, JA3_TEXT, JA4, client_fields};
use crate::tls::fingerprint::Ja3;

/// Rules see the version's four bytes, and events its text.
const VERSION: Field = Field::text("version_bytes").for_rules().keywords(&[Name("quic.version")]).to_server();

// The server's hello comes after the event, so only rules see these.
const JA3S_HASH: Field = Field::text("ja3s.hash").for_rules().keywords(&[Name("ja3s.hash")]).to_client();
const JA3S_TEXT: Field = Field::text("ja3s.string").for_rules().keywords(&[Name("ja3s.string")]).to_client();

pub(super) const DECLARED: &[Field] = &[
    VERSION,
    Field::text("version").keywords(&[]),
    Field::text("sni").to_server(),
    Field::text("ua").to_server(),
    Field::text("cyu.hash").to_server(),
    Field::text("cyu.string").to_server(),
    JA3_HASH,
    JA3_TEXT,
    JA3S_HASH,
    JA3S_TEXT,
    JA4,
    Field::text("client_alpns").to_server().repeated(),
    Field::text("extensions.name").keywords(&[]),
    Field::number("extensions.type").keywords(&[]),
    Field::text("extensions.values").keywords(&[]),
];

impl Message for QuicHello {
    fn buffers(&self, _: Direction, out: &mut Buffers<'_>) {
        out.put(&VERSION, &self.version.to_be_bytes());
        if let Some(ja3s) = self.server_hello().and_then(|hello| Ja3::new(&hello, false)) {
            out.put(&JA3S_HASH, ja3s.hash().as_bytes());
            out.put(&JA3S_TEXT, ja3s.text());
        }
        self.fields(out);
    }

    fn transaction(&self) -> Option<u32> {
        Some(self.transaction)
    }

    fn fields(&self, out: &mut dyn Fields) {
        out.bytes("version", self.version_name().as_bytes());
        if let Some(hello) = self.tls() {
            client_fields(&hello, 'q', out);
            extensions::fields(&hello, out);
        }
        if let Some(name) = self.tagged(b"SNI\0") {
            out.bytes("sni", name);
        }
        if let Some(agent) = self.tagged(b"UAID") {
            out.bytes("ua", agent);
        }
        if let Some(cyu) = self.cyu() {
            out.open_list("cyu");
            out.open_group("fingerprint");
            out.bytes("hash", const_hex::encode(Md5::digest(&cyu)).as_bytes());
            out.bytes("string", &cyu);
            out.close();
            out.close();
        }
    }
}
