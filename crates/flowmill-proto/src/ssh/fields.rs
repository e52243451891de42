//! What events, filters and rules see of SSH's identification strings and offers.

use flowmill_core::Keyword::{self, Name};
use flowmill_core::{Buffers, Direction, Field, Fields, Message};

use super::SshBanners;

const VERSION: &[Keyword] = &[Name("ssh.proto"), Name("ssh_proto")];
const SOFTWARE: &[Keyword] = &[Name("ssh.software"), Name("ssh_software")];

/// By direction, HASSH and its text. Each comes in a head of its own, after that of the banner.
const HASSH: [Field; 2] = [
    Field::text("client.hassh.hash")
        .keywords(&[Name("ssh.hassh"), Name("ssh-hassh")])
        .to_server()
        .apart(Direction::ToServer),
    Field::text("server.hassh.hash")
        .keywords(&[Name("ssh.hassh.server"), Name("ssh-hassh-server")])
        .to_client()
        .apart(Direction::ToClient),
];
const HASSH_TEXT: [Field; 2] = [
    Field::text("client.hassh.string")
        .keywords(&[Name("ssh.hassh.string"), Name("ssh-hassh-string")])
        .to_server()
        .apart(Direction::ToServer),
    Field::text("server.hassh.string")
        .keywords(&[Name("ssh.hassh.server.string"), Name("ssh-hassh-server-string")])
        .to_client()
        .apart(Direction::ToClient),
];

pub(super) const DECLARED: &[Field] = &[
    HASSH[0],
    HASSH[1],
    HASSH_TEXT[0],
    HASSH_TEXT[1],
    Field::text("client.proto_version").keywords(VERSION).to_server(),
    Field::text("client.software_version").keywords(SOFTWARE).to_server(),
    Field::text("server.proto_version").keywords(VERSION).to_client(),
    Field::text("server.software_version").keywords(SOFTWARE).to_client(),
];

impl Message for SshBanners {
    fn fields(&self, out: &mut dyn Fields) {
        for (name, direction) in [("client", Direction::ToServer), ("server", Direction::ToClient)] {
            let Some(banner) = self.banner(direction) else { continue };
            out.open_group(name);
            out.bytes("proto_version", banner.protocol);
            out.bytes("software_version", banner.software);
            if let Some(hash) = self.hassh(direction) {
                out.open_group("hassh");
                out.bytes("hash", hash.as_bytes());
                out.bytes("string", &self.offers[direction]);
                out.close();
            }
            out.close();
        }
    }

    fn buffers(&self, direction: Direction, out: &mut Buffers<'_>) {
        let Some(hash) = self.hassh(direction) else { return self.fields(out) };
        out.set_apart();
        out.put(&HASSH[direction], hash.as_bytes());
        out.put(&HASSH_TEXT[direction], &self.offers[direction]);
    }
}
