//! Deriving keys from a secret, as TLS 1.3 and QUIC do.

use hkdf::Hkdf;
use hkdf::hmac::EagerHash;

/// Fills `out` by HKDF-Expand-Label with an empty context (RFC 8446, 7.1). The label is given in two parts.
pub(crate) fn expand_label<H: EagerHash>(secret: &Hkdf<H>, label: &[&str; 2], out: &mut [u8]) -> Option<()> {
    const PREFIX: &[u8] = b"tls13 ";
    let [first, second] = label.map(str::as_bytes);
    let lengths = [0, out.len() as u8, (PREFIX.len() + first.len() + second.len()) as u8];
    secret.expand_multi_info(&[&lengths, PREFIX, first, second, &[0]], out).ok()
}
