//! The parsers of the protocols that `flowmill_traffic::talks` has.

use flowmill::modules::EveLog;
use flowmill_traffic::talks::{self, Talk};
use flowmill_traffic::{Capture, Tcp};

use crate::rules::check;
use crate::support::{Seen, Shared, engine, recording, source, steady};

/// For each protocol, the fields that are looked at, and their values in the events of the opening and one round.
const EXPECTED: &[(&str, &str, &[&str])] = &[
    (
        "dhcp",
        "dhcp_type hostname assigned_ip lease_time",
        &["request wheel 0.0.0.0 -", "ack - 10.0.0.51 3600"],
    ),
    (
        "krb5",
        "msg_type cname error_code",
        &[
            "KRB_AS_REQ miller9 -",
            "KRB_ERROR <empty> KDC_ERR_PREAUTH_REQUIRED",
            "KRB_AS_REQ miller1 -",
            "KRB_ERROR <empty> KDC_ERR_PREAUTH_REQUIRED",
        ],
    ),
    (
        "smb",
        "ntlmssp/user ntlmssp/host share filename",
        &[
            "miller WHEEL - -",
            r"- - \\mill\store -",
            "- - - flour1.txt",
            r"- - \\mill\store flour1.txt",
            "- - - flour1.txt",
        ],
    ),
    (
        "dcerpc",
        "request req/opnum interfaces/0/uuid",
        &["BIND - 04030201-0605-0807-090a-0b0c0d0e0f10", "REQUEST 1 04030201-0605-0807-090a-0b0c0d0e0f10"],
    ),
    (
        "ldap",
        "request/bind_request/name request/del_request/dn responses/0/operation",
        &["cn=miller - bind_response", "- cn=sack1 del_response"],
    ),
    ("rdp", "event_type cookie protocol", &["initial_request miller -", "initial_response - hybrid"]),
    (
        "pop3",
        "request/command request/args/0 response/success",
        &["- - true", "USER miller true", "PASS - true", "RETR 1 true"],
    ),
    ("mqtt", "connect/username publish/topic puback/message_id", &["miller - -", "- mill/sack1 2"]),
    ("websocket", "opcode mask", &["text 33686018", "text -"]),
    (
        "sip",
        "uri code sdp/session_name",
        &["sip:baker9@town.example - Order", "- 486 -", "sip:baker1@town.example - Order", "- 486 -"],
    ),
    (
        "pgsql",
        "request/startup_parameters/user request/simple_query response/command_completed",
        &["miller - -", "- - -", "- DELETE FROM sacks1 DELETE 1"],
    ),
    ("rfb", "authentication/security_type framebuffer/width framebuffer/name", &["2 800 mill"]),
    ("nfs", "procedure filename status", &["READ flour9.txt OK", "READ flour1.txt OK"]),
    ("tftp", "packet file mode", &["read flour1.txt octet"]),
    ("snmp", "version pdu_type vars/0", &["2 get_request 1.3.6.1.2.1.1.5.1", "2 response 1.3.6.1.2.1.1.5.1"]),
    ("ike", "version_major role alg_enc", &["2 initiator -", "2 responder ENCR_AES_CBC"]),
    (
        "modbus",
        "request/write/address request/write/data response/function_code",
        &["9 7 WrSingleReg", "1 7 WrSingleReg"],
    ),
    (
        "dnp3",
        "type application/objects/0/points/0/value application/objects/1/points/0/value iin/indicators/0",
        &[
            "request - - -",
            "response -2 1.5 device_restart",
            "request - - -",
            "response -2 1.5 device_restart",
        ],
    ),
    (
        "enip",
        "response/identity/product_name request/cip/multiple/0/class_name response/cip/status",
        &["Wheel - -", "- Identity Success"],
    ),
];

fn all_talks() -> impl Iterator<Item = Talk> {
    EXPECTED.iter().map(|case| talks::named(case.0))
}

#[test]
fn each_protocol_gives_its_events() {
    let mut wrong = Vec::new();
    for &(protocol, fields, expected) in EXPECTED {
        let seen = Seen::frames(talks::named(protocol).frames(1..2));
        let pointers: Vec<String> = fields.split(' ').map(|field| format!("/{protocol}/{field}")).collect();
        let values = seen.values(protocol, &pointers.iter().map(String::as_str).collect::<Vec<_>>());
        if values != expected || !seen.messages("anomaly").is_empty() {
            wrong.push(format!(
                "{protocol}: {values:?} in {:?} {:?}",
                seen.messages(protocol).last().map(ToString::to_string),
                seen.messages("anomaly")
            ));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn no_cut_or_bad_network_changes_the_events() {
    for talk in all_talks().filter(|talk| !talk.is_udp) {
        steady(talk.port, &talk.turns(0..2), talk.protocol);
    }
}

#[test]
fn the_last_round_is_parsed_after_any_one_lost_segment() {
    let mut wrong = Vec::new();
    for talk in all_talks().filter(|talk| !talk.is_udp && !(talk.round)(0).is_empty()) {
        // Events are numbered, so they are compared without their numbers.
        let messages = |frames: Vec<_>| {
            let mut messages = Seen::frames(frames).messages(talk.protocol);
            for fields in messages.iter_mut().filter_map(|message| message.as_object_mut()) {
                fields.retain(|name, _| name != "id" && name != "tx_id");
            }
            messages
        };
        for mss in [7, 1460] {
            let mut tcp = Tcp::open(talk.port);
            let mut say = |turns: talks::Turns| {
                turns.into_iter().fold(tcp.mss(mss), |tcp, (sender, bytes)| tcp.send(sender, bytes)).take()
            };
            let parts = [
                say(talk.turns(0..1)),
                say((talk.round)(1)),
                say((2..5).flat_map(talk.round).collect()),
                tcp.close().take(),
            ];
            let whole = messages(parts.concat());
            for lost in 0..parts[1].len() {
                let mut parts = parts.clone();
                parts[1].remove(lost);
                if !messages(parts.concat()).windows(2).any(|pair| whole.ends_with(pair)) {
                    wrong.push(format!("{} {mss} {lost}", talk.protocol));
                }
            }
        }
    }
    assert_eq!(wrong, [""; 0]);
}

#[test]
fn passwords_are_logged_only_on_request() {
    for protocol in ["ldap", "pop3", "mqtt", "pgsql", "snmp"] {
        for is_asked in [false, true] {
            let log = Shared::default();
            let builder = engine().module(move |_| EveLog::new().passwords(is_asked)).output(log.clone());
            builder.run(source(&Capture::of(talks::named(protocol).frames(0..1)))).unwrap();
            assert_eq!(log.text().contains("sesame"), is_asked, "{protocol}");
        }
    }
}

#[test]
fn each_protocol_has_suricatas_keywords() {
    check(
        talks::all().iter().flat_map(|talk| talk.frames(1..2)).collect(),
        r#"
        + dhcp: dhcp.leasetime:>3599;
        - dhcp: dhcp.leasetime:>3600;
        + krb5: krb5_cname; content:"miller1";
        + krb5: krb5_err_code:25;
        - krb5: krb5_msg_type:12;
        + smb: smb.ntlmssp_user; content:"miller";
        + smb: smb.version:2;
        - smb: smb.version:1;
        + dcerpc: dcerpc.iface:04030201-0605-0807-090a-0b0c0d0e0f10; dcerpc.opnum:1-3; dcerpc.stub_data; content:"grain";
        - dcerpc: dcerpc.opnum:2,4-9;
        + ldap: ldap.request.operation:del_request;
        + ldap: ldap.responses.operation:del_response,-1; ldap.responses.result_code:success,all;
        + ldap: ldap.responses.operation:11,0;
        - ldap: ldap.responses.operation:11,1;
        - ldap: ldap.responses.result_code:!success,any;
        + dcerpc: dcerpc.stub_data; byte_test:2,=,0x7267,0,dce;
        - dcerpc: dcerpc.stub_data; byte_test:2,=,0x7267,0;
        + ldap: ldap.request.dn; content:"sack1";
        + mqtt: mqtt.type:PUBLISH; mqtt.qos:1; mqtt.publish.topic; content:"sack1";
        - mqtt: mqtt.flags:retain;
        + websocket: websocket.opcode:text; websocket.payload; content:"grain";
        + sip: sip.method; content:"INVITE"; sdp.session_name; content:"Order";
        + pgsql: pgsql.query; content:"DELETE";
        + rfb: rfb.sectype:2;
        + nfs: nfs_procedure:6;
        + snmp: snmp.community; content:"sesame";
        + ike: ike.exchtype:34;
        + smtp: email.subject; content:"Sack 1";
        + smtp: email.url; content:"mill.example/prices";
        + modbus: modbus:access write holding, address 2, value 7;
        - modbus: modbus:access read;
        + dnp3: dnp3_func:read; dnp3_obj:30,0;
        + dnp3: dnp3_ind:need_time,device_restart;
        - dnp3: dnp3_ind:need_time;
        + enip: cip_service:14,1,1;
        - enip: cip_service:14,6;
        + enip: enip.revision:0x403; enip.product_name; content:"Wheel";
        "#,
    );
}

#[test]
fn real_programs_give_their_users_and_names() {
    let values = |name: &str, pointer: &str| Seen::with(engine(), recording(name)).values(name, &[pointer]);
    assert!(values("smb", "/smb/ntlmssp/user").contains(&"miller".into()));
    assert_eq!(
        values("ldap", "/ldap/request/operation")[..3],
        ["bind_request", "search_request", "unbind_request"]
    );
    assert_eq!(values("rfb", "/rfb/framebuffer/name"), ["mill"]);
    assert_eq!(values("modbus", "/modbus/request/read/quantity")[0], "4");
    assert_eq!(values("snmp", "/snmp/vars/0")[0], "1.3.6.1.2.1.1.5.0");
    assert_eq!(values("websocket", "/websocket/opcode"), ["text", "text", "close", "close"]);
}
