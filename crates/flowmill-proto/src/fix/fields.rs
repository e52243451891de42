//! What events, filters and rules see of a FIX message.

use flowmill_core::{Field, Fields, Message};

use super::FixMessage;

pub(super) const DECLARED: &[Field] = &[
    Field::text("version"),
    Field::text("msg_type"),
    Field::text("sender"),
    Field::text("target"),
    Field::number("seq_num"),
    Field::flag("checksum_ok"),
    Field::number("fields.tag").repeated(),
    Field::text("fields.value").repeated(),
];

impl FixMessage {
    /// Password, NewPassword and their encrypted forms. Before FIX 4.3, a Logon had its password in RawData.
    #[inline]
    fn holds_password(&self, tag: u32) -> bool {
        matches!(tag, 554 | 925 | 1402 | 1404) || tag == 96 && matches!(self.msg_type(), b"A" | b"BE")
    }
}

impl Message for FixMessage {
    fn fields(&self, out: &mut dyn Fields) {
        out.bytes("version", self.version());
        out.bytes("msg_type", self.msg_type());
        if let Some(sender) = self.sender() {
            out.bytes("sender", sender);
        }
        if let Some(target) = self.target() {
            out.bytes("target", target);
        }
        if let Some(number) = self.seq_num() {
            out.number("seq_num", number);
        }
        out.flag("checksum_ok", self.checksum_ok());
        out.open_list("fields");
        for field in self.iter() {
            out.open_group("field");
            out.number("tag", field.tag.into());
            if self.holds_password(field.tag) {
                out.password("value", field.value);
            } else {
                out.bytes("value", field.value);
            }
            out.close();
        }
        out.close();
    }
}
