//! What events, filters and rules see of SSH's identification strings.

use flowmill_core::Keyword::{self, Name};
use flowmill_core::{Field, Fields, Message};

use super::SshBanners;

const VERSION: &[Keyword] = &[Name("ssh.proto"), Name("ssh_proto")];
const SOFTWARE: &[Keyword] = &[Name("ssh.software"), Name("ssh_software")];

pub(super) const DECLARED: &[Field] = &[
    Field::text("client.proto_version").keywords(VERSION).to_server(),
    Field::text("client.software_version").keywords(SOFTWARE).to_server(),
    Field::text("server.proto_version").keywords(VERSION).to_client(),
    Field::text("server.software_version").keywords(SOFTWARE).to_client(),
];

impl Message for SshBanners {
    fn fields(&self, out: &mut dyn Fields) {
        for (name, banner) in [("client", self.client()), ("server", self.server())] {
            if let Some(banner) = banner {
                out.open_group(name);
                out.bytes("proto_version", banner.protocol);
                out.bytes("software_version", banner.software);
                out.close();
            }
        }
    }
}
