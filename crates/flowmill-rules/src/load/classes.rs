//! What each `classtype` stands for.

use foldhash::HashMap;

/// The priorities and the `category` values that readers of EVE alerts know the usual classes by.
#[rustfmt::skip]
const USUAL: &[(&str, u8, &str)] = &[
    ("attempted-admin", 1, "Attempted Administrator Privilege Gain"),
    ("attempted-user", 1, "Attempted User Privilege Gain"),
    ("command-and-control", 1, "Malware Command and Control Activity Detected"),
    ("credential-theft", 1, "Successful Credential Theft Detected"),
    ("domain-c2", 1, "Domain Observed Used for C2 Detected"),
    ("exploit-kit", 1, "Exploit Kit Activity Detected"),
    ("policy-violation", 1, "Potential Corporate Privacy Violation"),
    ("shellcode-detect", 1, "Executable code was detected"),
    ("successful-admin", 1, "Successful Administrator Privilege Gain"),
    ("successful-user", 1, "Successful User Privilege Gain"),
    ("targeted-activity", 1, "Targeted Malicious Activity was Detected"),
    ("trojan-activity", 1, "A Network Trojan was detected"),
    ("unsuccessful-user", 1, "Unsuccessful User Privilege Gain"),
    ("web-application-attack", 1, "Web Application Attack"),
    ("attempted-dos", 2, "Attempted Denial of Service"),
    ("attempted-recon", 2, "Attempted Information Leak"),
    ("bad-unknown", 2, "Potentially Bad Traffic"),
    ("coin-mining", 2, "Crypto Currency Mining Activity Detected"),
    ("default-login-attempt", 2, "Attempt to login by a default username and password"),
    ("denial-of-service", 2, "Detection of a Denial of Service Attack"),
    ("external-ip-check", 2, "Device Retrieving External IP Address Detected"),
    ("misc-attack", 2, "Misc Attack"),
    ("non-standard-protocol", 2, "Detection of a non-standard protocol or event"),
    ("pup-activity", 2, "Possibly Unwanted Program Detected"),
    ("rpc-portmap-decode", 2, "Decode of an RPC Query"),
    ("social-engineering", 2, "Possible Social Engineering Attempted"),
    ("successful-dos", 2, "Denial of Service"),
    ("successful-recon-largescale", 2, "Large Scale Information Leak"),
    ("successful-recon-limited", 2, "Information Leak"),
    ("suspicious-filename-detect", 2, "A suspicious filename was detected"),
    ("suspicious-login", 2, "An attempted login using a suspicious username was detected"),
    ("system-call-detect", 2, "A system call was detected"),
    ("unusual-client-port-connection", 2, "A client was using an unusual port"),
    ("web-application-activity", 2, "access to a potentially vulnerable web application"),
    ("icmp-event", 3, "Generic ICMP event"),
    ("misc-activity", 3, "Misc activity"),
    ("network-scan", 3, "Detection of a Network Scan"),
    ("not-suspicious", 3, "Not Suspicious Traffic"),
    ("protocol-command-decode", 3, "Generic Protocol Command Decode"),
    ("string-detect", 3, "A suspicious string was detected"),
    ("unknown", 3, "Unknown Traffic"),
    ("tcp-connection", 4, "A TCP connection was detected"),
 ];

/// Each class's priority and description, by its name in lower case.
pub(super) struct Classes(HashMap<String, (u8, String)>);

impl Default for Classes {
    fn default() -> Self {
        Self(USUAL.iter().map(|&(name, priority, text)| (name.into(), (priority, text.into()))).collect())
    }
}

impl Classes {
    /// Takes `NAME, DESCRIPTION, PRIORITY`.
    pub(super) fn define(&mut self, text: &str) -> Option<()> {
        let ((name, _), (rest, priority)) = (text.split_once(',')?, text.rsplit_once(',')?);
        let description = rest.get(name.len() + 1..)?.trim();
        self.0.insert(name.trim().to_ascii_lowercase(), (priority.trim().parse().ok()?, description.into()));
        Some(())
    }

    pub(super) fn get(&self, name: &str) -> Option<&(u8, String)> {
        self.0.get(name)
    }
}
