//! What events, filters and rules see of the start of a QUIC connection.

use flowmill_core::Keyword::Name;
use flowmill_core::{Buffers, Direction, Field, Fields, Message};

use super::QuicHello;
use crate::tls::fields::{JA3_HASH, JA3_TEXT, JA4, client_fields};

/// Rules see the version's four bytes, and events its text.
const VERSION: Field = Field::text("version_bytes").for_rules().keywords(&[Name("quic.version")]).to_server();

pub(super) const DECLARED: &[Field] = &[
    VERSION,
    Field::text("version").keywords(&[]),
    Field::text("sni").to_server(),
    Field::text("ua").to_server(),
    JA3_HASH,
    JA3_TEXT,
    JA4,
    Field::text("client_alpns").to_server().repeated(),
];

impl Message for QuicHello {
    fn buffers(&self, _: Direction, out: &mut Buffers<'_>) {
        out.put(&VERSION, &self.version.to_be_bytes());
        self.fields(out);
    }

    fn fields(&self, out: &mut dyn Fields) {
        out.bytes("version", self.version_name().as_bytes());
        if let Some(hello) = self.tls() {
            client_fields(&hello, 'q', out);
        }
        if let Some(name) = self.tagged(b"SNI\0") {
            out.bytes("sni", name);
        }
        if let Some(agent) = self.tagged(b"UAID") {
            out.bytes("ua", agent);
        }
    }
}
