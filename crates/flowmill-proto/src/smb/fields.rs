//! What events, filters and rules see of an SMB exchange.

use std::borrow::Cow;

use flowmill_core::Direction::{ToClient, ToServer};
use flowmill_core::Keyword::Name;

use super::SmbExchange;
use super::message::Detail;
use super::names::{
    CONTROLS, DISPOSITIONS, DOS_STATUSES, SHARE_KINDS, SMB1_COMMANDS, SMB2_COMMANDS, STATUSES,
};
use crate::common::names::{name_of, name_or_number};
use crate::common::text::uuid;
use crate::common::variant;
use crate::dcerpc::fields::{OPERATION, STUB, UUID, VERSION};
use crate::dcerpc::{DcerpcCall, DcerpcInterface};

/// A GUID or a file's id, in the order of bytes that Suricata writes it in.
fn identifier(bytes: &[u8]) -> String {
    const ORDER: [usize; 16] = [3, 2, 1, 0, 5, 4, 7, 6, 9, 8, 11, 10, 15, 14, 13, 12];
    if bytes.len() == 16 { uuid(ORDER.map(|place| bytes[place])) } else { const_hex::encode(bytes) }
}

impl SmbExchange {
    pub(super) fn command_name(&self) -> String {
        let names = if self.is_smb1 { SMB1_COMMANDS } else { SMB2_COMMANDS };
        format!("SMB{}_COMMAND_{}", self.version(), name_or_number(names, self.command))
    }

    fn status_name(&self, status: u32) -> Cow<'static, str> {
        name_or_number(if self.has_dos_status { DOS_STATUSES } else { STATUSES }, status)
    }

    /// The path that it connects to, if that is one for pipes or is not.
    fn connected(&self, wants_pipe: bool) -> Option<&[u8]> {
        self.share().filter(|_| matches!(self.detail, Detail::Tree { is_pipe, .. } if is_pipe == wants_pipe))
    }
}

flowmill_core::fields! {
    SmbExchange as exchange {
        id: number = u64::from(exchange.transaction) + 1,
        dialect: text.common() = exchange.dialect.as_deref().unwrap_or(b"unknown"),
        command: text.to_server().common() = exchange.command_name(),
        version_number: number.for_rules().keywords(&[Name("smb.version")]) = exchange.version(),
        response: with(status in exchange.status).to_client() {
            status: text.common() = exchange.status_name(status),
            status_code: text = match exchange.has_dos_status {
                true => format!("{:#06x}", status >> 16),
                false => format!("{status:#x}"),
            },
        },
        session_id: number = exchange.session,
        tree_id: number = exchange.tree,
        filename: text.to_server() = exchange.file_name().map(|name| if name.is_empty() { b"<share_root>" } else { name }),
        fuid: text = exchange.file_name().filter(|_| !exchange.handle.is_empty()).map(|_| identifier(&exchange.handle)),
        share: text.keywords(&[]) = exchange.share().filter(|_| exchange.connected(true).is_none()),
        named_pipe: text.to_server().keywords(&[Name("smb.named_pipe"), Name("smb_named_pipe")])
            = exchange.connected(true),
        connected_share: text.for_rules().to_server().keywords(&[Name("smb.share"), Name("smb_share")])
            = exchange.connected(false),
        tree: with((kind, services) in variant!(&exchange.detail, Detail::Tree { kind, services, .. } => (kind, services))) {
            share_type: text.to_client() = kind.map(|kind| name_of(SHARE_KINDS, kind).unwrap_or("UNKNOWN")),
            service: group(_ in &services[ToServer]) {
                request: text.to_server() = services[ToServer],
                response: text.to_client() = services[ToClient],
            },
        },
        negotiation: with((dialects, guids, most) in variant!(&exchange.detail,
            Detail::Negotiate { dialects, guids, most_read_and_written } => (dialects, guids, most_read_and_written))) {
            client_dialects: texts.to_server() = dialects,
            client_guid: text.to_server() = guids[ToServer].map(|guid| identifier(&guid)),
            server_guid: text.to_client() = guids[ToClient].map(|guid| identifier(&guid)),
            max_read_size: number.to_client() = most.map(|[read, _]| read),
            max_write_size: number.to_client() = most.map(|[_, written]| written),
        },
        ntlmssp: group(login in exchange.ntlm()).to_server() {
            domain: text.keywords(&[Name("smb.ntlmssp_domain")]) = login.domain,
            user: text.keywords(&[Name("smb.ntlmssp_user")]) = login.user,
            host: text.keywords(&[Name("smb.ntlmssp_host")]) = login.host,
            version: text = login.version,
        },
        session: with((kerberos, software) in variant!(&exchange.detail,
            Detail::Session { kerberos, software, .. } => (kerberos, software))) {
            kerberos: group((realm, service) in kerberos).to_server() {
                realm: text = realm,
                snames: texts = service,
            },
            request: group([system, software] in &software[ToServer]).to_server() {
                native_os: text = system,
                native_lm: text = software,
            },
            response: group([system, software] in &software[ToClient]).to_client() {
                native_os: text = system,
                native_lm: text = software,
            },
        },
        creation: with((disposition, deletes, attributes) in variant!(&exchange.detail,
            Detail::Create { disposition, deletes_on_close, attributes } => (disposition, deletes_on_close, attributes))) {
            disposition: text.to_server() = name_or_number(DISPOSITIONS, *disposition),
            access: text.to_server() = if *deletes { "delete on close" } else { "normal" },
            opened: with(attributes in attributes).to_client() {
                created: number = attributes.times[0],
                accessed: number = attributes.times[1],
                modified: number = attributes.times[2],
                changed: number = attributes.times[3],
                size: number = attributes.size,
            },
        },
        function: text.to_server() = variant!(&exchange.detail, Detail::Control(code) => name_or_number(CONTROLS, *code)),
        rename: group(new_name in exchange.new_name()).to_server() {
            from: text = exchange.file_name(),
            to: text = new_name,
        },
        set_info: group(level in match exchange.detail {
            Detail::Rename(_) if !exchange.is_smb1 => Some("SMB2_FILE_RENAME_INFO"),
            Detail::Delete => Some("SMB2_FILE_DISPOSITION_INFO"),
            _ => None,
        }).to_server() {
            class: text = "FILE_INFO",
            info_level: text = level,
        },
        dcerpc: group(call in exchange.dcerpc()) {
            request: text.to_server() = call.kind_name(ToServer),
            opnum: number.keywords(OPERATION) = call.opnum(),
            req: group(half in call.fragmented(ToServer)).to_server() {
                frag_cnt: number = half.fragments,
                stub_data_size: number = half.stub_len,
            },
            interfaces: list(interface in call.interfaces()) {
                uuid: text = interface.name(),
                version: text = format_args!("{}.{}", interface.version.0, interface.version.1),
                ack_result: number.to_client() = interface.result.map(|result| result.0),
                ack_reason: number.to_client() = interface.result.map(|result| result.1),
            },
            response: text.to_client() = call.kind_name(ToClient),
            res: group(half in call.fragmented(ToClient)).to_client() {
                frag_cnt: number = half.fragments,
                stub_data_size: number = half.stub_len,
            },
            call_id: number = call.id(),
            called_uuid: text.for_rules().keywords(UUID) = call.called().map(DcerpcInterface::name),
            called_version: number.for_rules().keywords(VERSION) = call.called().map(|interface| interface.version.0),
            stub: text.for_rules().keywords(STUB) = call.latest_stub(),
        },
    }

    fn is_little_endian(&self) -> bool {
        self.dcerpc().is_some_and(DcerpcCall::is_latest_little_endian)
    }

    fn transaction(&self) -> Option<u32> {
        Some(self.transaction)
    }
}
