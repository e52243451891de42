//! What messages tell of the names of hosts, and of the users who log in from them.

use std::net::{IpAddr, Ipv4Addr};

use flowmill::dhcp::DhcpMessage;
use flowmill::dns::{DnsData, DnsMessage};
use flowmill::ftp::FtpExchange;
use flowmill::krb5::KerberosMessage;
use flowmill::ldap::LdapExchange;
use flowmill::mqtt::MqttExchange;
use flowmill::pgsql::PgsqlExchange;
use flowmill::pop3::Pop3Exchange;
use flowmill::rdp::RdpMessage;
use flowmill::smb::SmbExchange;
use flowmill::snmp::SnmpMessage;
use flowmill::{Flow, Message};

use super::ranking::Ranking;
use super::survey::shortened;

/// The kinds of facts, of which the earlier ones put a host higher on the page.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    User,
    /// A name that the host gives itself.
    OwnName,
    /// A name that DNS resolves to it.
    DnsName,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Fact {
    pub host: IpAddr,
    pub kind: Kind,
    pub text: Vec<u8>,
    /// The protocol that showed it.
    pub protocol: &'static str,
}

/// How often each fact was seen.
pub type Facts = Ranking<Fact, 1>;

/// Adds what a message shows.
pub fn learn(facts: &mut Facts, flow: &Flow, message: &dyn Message) {
    let protocol = flow.protocol().unwrap_or_default();
    let mut add = |host: IpAddr, kind: Kind, text: &[u8]| {
        if !text.is_empty() && !host.is_unspecified() {
            facts.add(&Fact { host, kind, text: shortened(text).to_vec(), protocol }, [1]);
        }
    };
    if let Some(user) = user(message) {
        add(flow.client().ip(), Kind::User, &user);
    }
    if let Some(name) = client_name(message) {
        add(flow.client().ip(), Kind::OwnName, name);
    }
    if let Some(dhcp) = message.downcast_ref::<DhcpMessage>() {
        add(leased_address(dhcp).into(), Kind::OwnName, dhcp.host_name().unwrap_or_default());
    }
    for answer in message.downcast_ref().into_iter().flat_map(DnsMessage::answers) {
        if let DnsData::Address(address) = answer.data {
            add(address, Kind::DnsName, &answer.name.to_ascii_lowercase());
        }
    }
}

/// The address that a DHCP client requests, renews or is granted. It is unspecified in other messages.
fn leased_address(message: &DhcpMessage) -> Ipv4Addr {
    const REQUEST: u8 = 3;
    const ACK: u8 = 5;
    const REQUESTED_ADDRESS: u8 = 50;
    let requested: Option<[u8; 4]> =
        message.option(REQUESTED_ADDRESS).and_then(|bytes| bytes.try_into().ok());
    match (message.kind(), requested) {
        (Some(ACK), _) => message.assigned_ip(),
        (Some(REQUEST), Some(address)) => address.into(),
        _ => message.client_ip(),
    }
}

fn client_name(message: &dyn Message) -> Option<&[u8]> {
    match message.downcast_ref() {
        Some(RdpMessage::Connect(client)) => Some(&client.name),
        _ => Some(&message.downcast_ref().and_then(SmbExchange::ntlm)?.host),
    }
}

/// The user in a login. Where the same exchange has the server's verdict, a refused login has none.
fn user(message: &dyn Message) -> Option<Vec<u8>> {
    const AS_REPLY: u8 = 11;
    if let Some(kerberos) = message.downcast_ref::<KerberosMessage>() {
        let principal = || format!("{}@{}", kerberos.client().join("/"), kerberos.realm()).into_bytes();
        (kerberos.kind() == AS_REPLY).then(principal)
    } else if let Some(smb) = message.downcast_ref::<SmbExchange>() {
        let login = smb
            .ntlm()
            .filter(|login| !login.user.is_empty() && smb.status().is_none_or(|status| status == 0))?;
        let separator: &[u8] = if login.domain.is_empty() { b"" } else { b"\\" };
        Some([&login.domain, separator, &login.user].concat())
    } else if let Some(ldap) = message.downcast_ref::<LdapExchange>() {
        let is_login =
            ldap.operation() == Some("bind_request") && ldap.result_code().is_none_or(|code| code == 0);
        is_login.then(|| ldap.dn())?.map(String::into_bytes)
    } else if let Some(mqtt) = message.downcast_ref::<MqttExchange>() {
        let is_refused = mqtt.packets().iter().flat_map(|packet| &packet.codes).any(|&code| code != 0);
        mqtt.packets().first()?.login.as_ref().filter(|_| !is_refused)?.username.clone()
    } else if let Some(ftp) = message.downcast_ref::<FtpExchange>() {
        ftp.argument().filter(|_| ftp.command() == "USER").map(Vec::from)
    } else if let Some(pop3) = message.downcast_ref::<Pop3Exchange>() {
        pop3.arguments().next().filter(|_| matches!(pop3.command(), Some("USER" | "APOP"))).map(Vec::from)
    } else if let Some(snmp) = message.downcast_ref::<SnmpMessage>() {
        snmp.user.clone().map(String::into_bytes)
    } else if let Some(RdpMessage::Request { cookie, .. }) = message.downcast_ref() {
        cookie.clone()
    } else {
        message.downcast_ref().and_then(PgsqlExchange::user).map(Vec::from)
    }
}
