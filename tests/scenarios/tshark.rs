//! The recordings of real programs, read by flowmill and by tshark.

use std::collections::BTreeSet;
use std::process::Command;

use flowmill::Builder;
use flowmill::modules::FileSaver;
use flowmill::tls::{DecryptingTls, TlsKeys};
use serde_json::Value;

use crate::support::{Seen, conversations, engine, has_tool, mangled, plain, recording, source};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/captures");

/// The path of one of our fields, and the names of tshark's.
type Pair = (&'static str, &'static str);

/// A recording, the dissector for its port, and our fields with tshark's. Those must have the same sets of values.
/// A filter after one of tshark's fields chooses its packets.
const FIELDS: &[(&str, &str, &[Pair])] = &[
    (
        "dhcp",
        "",
        &[
            ("dhcp.hostname", "dhcp.option.hostname"),
            ("dhcp.assigned_ip", "dhcp.ip.your"),
            ("dhcp.client_mac", "dhcp.hw.mac_addr"),
            ("dhcp.lease_time", "dhcp.option.ip_address_lease_time"),
        ],
    ),
    (
        "https",
        "tls",
        &[
            ("http.url", "http.request.uri http2.headers.path"),
            ("http.status", "http.response.code http2.headers.status"),
            ("http.http_user_agent", "http.user_agent http2.headers.user_agent"),
            ("tls.sni", "tls.handshake.extensions_server_name"),
            ("tls.ja3.hash", "tls.handshake.ja3"),
        ],
    ),
    (
        "ike",
        "",
        &[
            ("ike.init_spi", "isakmp.ispi"),
            ("ike.resp_spi", "isakmp.rspi"),
            ("ike.exchange_type", "isakmp.exchangetype"),
        ],
    ),
    ("krb5", "kerberos", &[("krb5.cname", "kerberos.CNameString"), ("krb5.realm", "kerberos.realm")]),
    ("ldap", "ldap", &[("ldap.request.message_id", "ldap.messageID")]),
    (
        "modbus",
        "mbtcp",
        &[("modbus.request.read.quantity", "modbus.word_cnt"), ("modbus.request.unit_id", "mbtcp.unit_id")],
    ),
    (
        "mqtt",
        "mqtt",
        &[
            ("mqtt.connect.client_id", "mqtt.clientid"),
            ("mqtt.connect.username", "mqtt.username"),
            ("mqtt.connect.protocol_version", "mqtt.ver"),
            ("mqtt.publish.topic", "mqtt.topic if mqtt.msgtype==3"),
            ("mqtt.subscribe.topics.topic", "mqtt.topic if mqtt.msgtype==8"),
        ],
    ),
    (
        "nfs",
        "",
        &[
            ("fileinfo.size", "nfs.count3 if nfs.procedure_v3==7"),
            ("nfs.filename", "nfs.name if nfs.procedure_v3"),
        ],
    ),
    (
        "pgsql",
        "pgsql",
        &[
            ("pgsql.request.simple_query", "pgsql.query"),
            ("pgsql.response.command_completed", "pgsql.tag"),
            ("pgsql.response.code", "pgsql.code"),
            ("pgsql.response.process_id", "pgsql.pid"),
        ],
    ),
    ("pop3", "pop", &[("pop3.request.args", "pop.request.parameter")]),
    (
        "rdp",
        "tpkt",
        &[
            ("rdp.client.client_name", "rdp.client.name"),
            ("rdp.client.build", "rdp.client.build"),
            ("rdp.client.desktop_width", "rdp.desktop.width"),
        ],
    ),
    (
        "samba",
        "nbss",
        &[
            ("smb.ntlmssp.user", "ntlmssp.auth.username"),
            ("smb.ntlmssp.host", "ntlmssp.auth.hostname"),
            ("smb.ntlmssp.domain", "ntlmssp.auth.domain"),
            ("smb.dcerpc.opnum", "dcerpc.opnum"),
            ("smb.dcerpc.interfaces.uuid", "dcerpc.cn_bind_to_uuid"),
            ("smb.filename", "smb2.filename smb.file if smb2.cmd==5 || smb.cmd==0xa2"),
        ],
    ),
    (
        "sip",
        "sip",
        &[
            ("sip.method", "sip.Method"),
            ("sip.code", "sip.Status-Code"),
            ("sip.uri", "sip.r-uri"),
            ("sip.call_id", "sip.Call-ID"),
            ("sip.sdp.media_descriptions.media", "sdp.media"),
        ],
    ),
    ("snmp", "snmp", &[("snmp.vars", "snmp.name"), ("snmp.usm", "snmp.msgUserName")]),
    (
        "vsftpd",
        "ftp",
        &[
            ("ftp.command", "ftp.request.command"),
            ("ftp.completion_code", "ftp.response.code"),
            ("fileinfo.filename", "ftp.request.arg if ftp.request.command matches \"RETR|STOR\""),
        ],
    ),
];

fn decrypting() -> Builder {
    let keys = TlsKeys::from_file(format!("{FOLDER}/https.keys")).unwrap();
    engine().parser(move || DecryptingTls::new(&keys))
}

fn gather(value: &Value, path: &[&str], values: &mut BTreeSet<String>) {
    match (value, path) {
        (Value::Null, _) => {}
        (Value::Array(items), _) => items.iter().for_each(|item| gather(item, path, values)),
        (_, [name, rest @ ..]) => gather(&value[name], rest, values),
        // Suricata's events spell a missing name so.
        (Value::String(text), _) if text.is_empty() || text == "<empty>" => {}
        (Value::String(text), _) => _ = values.insert(text.clone()),
        _ => _ = values.insert(value.to_string()),
    }
}

fn tshark(name: &str, dissector: &str, fields: &str) -> BTreeSet<String> {
    let (fields, filter) = fields.split_once(" if ").unwrap_or((fields, "frame"));
    let mut command = Command::new("tshark");
    command.args([
        "-n",
        "-T",
        "fields",
        "-E",
        "aggregator=|",
        "-Y",
        filter,
        "-r",
        &format!("{FOLDER}/{name}.pcap"),
    ]);
    command.args(["-o", &format!("tls.keylog_file:{FOLDER}/https.keys"), "-o", "mbtcp.tcp.port:7001"]);
    let transports: &[&str] = match dissector {
        "" => &[],
        "sip" | "snmp" => &["udp"],
        "kerberos" => &["tcp", "udp"],
        _ => &["tcp"],
    };
    for transport in transports {
        command.args(["-d", &format!("{transport}.port==7001,{dissector}")]);
    }
    let output = command.args(fields.split(' ').flat_map(|field| ["-e", field])).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let text = String::from_utf8(output.stdout).unwrap();
    text.split(['\n', '\t', '|']).filter(|value| !value.is_empty()).map(String::from).collect()
}

#[test]
fn fields_agree_with_tshark() {
    if !has_tool("tshark") {
        return;
    }
    let mut differences = Vec::new();
    for (name, dissector, fields) in FIELDS {
        let events = Value::Array(Seen::with(decrypting(), recording(name)).events);
        for (path, theirs) in *fields {
            let mut ours = BTreeSet::new();
            gather(&events, &path.split('.').collect::<Vec<_>>(), &mut ours);
            let theirs = tshark(name, dissector, theirs);
            if ours != theirs || ours.is_empty() {
                differences.push(format!("{path}: {ours:?} against {theirs:?}"));
            }
        }
    }
    assert!(differences.is_empty(), "{differences:#?}");
}

#[test]
fn each_extracted_file_is_the_one_that_was_sent() {
    let ledger: String = (1..=3000).map(|number| format!("{number}\n")).collect();
    for (name, count) in [("https", 5), ("nfs", 3), ("pop3", 1), ("samba", 6), ("vsftpd", 2)] {
        let folder = tempfile::tempdir().unwrap();
        let saver = FileSaver::new(folder.path()).unwrap();
        Seen::with(decrypting().module(move |_| saver.clone()), recording(name));
        let read = |entry: std::io::Result<std::fs::DirEntry>| {
            std::fs::read_to_string(entry.unwrap().path()).unwrap()
        };
        let saved: Vec<String> = folder.path().read_dir().unwrap().map(read).collect();
        assert!(saved.len() == count && saved.iter().all(|text| *text == ledger), "{name}");
    }
}

#[test]
fn no_cut_changes_what_real_programs_said() {
    for name in ["krb5", "ldap", "modbus", "mqtt", "nfs", "pgsql", "pop3", "rdp", "rfb", "samba", "websocket"]
    {
        let mut compared = 0;
        for turns in conversations(name) {
            let messages = |frames| -> Vec<Value> {
                let seen = Seen::with(engine(), source(&flowmill_traffic::Capture::of(frames)));
                let events = seen.events.iter().filter(|event| event["event_type"] != "flow");
                events.map(|event| event[event["event_type"].as_str().unwrap()].clone()).collect()
            };
            let expected = messages(plain(7001, &turns));
            (0..5).for_each(|seed| {
                assert_eq!(messages(mangled(7001, &turns, seed)), expected, "{name} {seed}")
            });
            compared += expected.len();
        }
        assert!(compared > 0, "{name}");
    }
}
