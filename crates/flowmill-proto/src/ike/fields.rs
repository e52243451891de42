//! What events, filters and rules see of an IKE message. The numbers are the types of attributes and of transforms.

use flowmill_core::Direction::{self, ToClient, ToServer};
use flowmill_core::Keyword::Name;
use flowmill_core::Shorthand;

use super::IkeMessage;
use super::message::Algorithms;
use crate::common::names::{Expansion, Names, name_of, name_or_number, number_named};
use crate::common::text::unless_empty;

const PAYLOADS: Names = &[
    ("SecurityAssociation", 1),
    ("KeyExchange", 4),
    ("Identification", 5),
    ("Certificate", 6),
    ("CertificateRequest", 7),
    ("Hash", 8),
    ("Signature", 9),
    ("Nonce", 10),
    ("Notification", 11),
    ("Delete", 12),
    ("VendorID", 13),
    ("NatDiscovery", 20),
    ("SecurityAssociation", 33),
    ("KeyExchange", 34),
    ("IdentInitiator", 35),
    ("IdentResponder", 36),
    ("Certificate", 37),
    ("CertificateRequest", 38),
    ("Authentication", 39),
    ("Nonce", 40),
    ("Notify", 41),
    ("Delete", 42),
    ("VendorID", 43),
    ("EncryptedAndAuthenticated", 46),
    ("EncryptedFragment", 53),
];
/// Version 1 (RFC 2409, appendix A).
const ATTRIBUTES: Names = &[
    ("alg_enc", 1),
    ("alg_hash", 2),
    ("alg_auth", 3),
    ("alg_dh", 4),
    ("sa_group_type", 5),
    ("sa_life_type", 11),
    ("sa_life_duration", 12),
    ("alg_prf", 13),
    ("sa_key_length", 14),
    ("sa_field_size", 15),
];
const CIPHERS: Names = &[
    ("EncDesCbc", 1),
    ("EncIdeaCbc", 2),
    ("EncBlowfishCbc", 3),
    ("EncTripleDesCbc", 5),
    ("EncCastCbc", 6),
    ("EncAesCbc", 7),
];
const HASHES: Names = &[
    ("HashMd5", 1),
    ("HashSha", 2),
    ("HashTiger", 3),
    ("HashSha2_256", 4),
    ("HashSha2_384", 5),
    ("HashSha2_512", 6),
];
const AUTHENTICATIONS: Names = &[
    ("AuthPreSharedKey", 1),
    ("AuthDssSignatures", 2),
    ("AuthRsaSignatures", 3),
    ("AuthEncryptionWithRsa", 4),
];
const GROUPS: Names = &[
    ("GroupDefault768BitModp", 1),
    ("GroupAlternate1024BitModpGroup", 2),
    ("GroupModp1536Bit", 5),
    ("GroupModp2048Bit", 14),
    ("GroupModp3072Bit", 15),
    ("GroupModp4096Bit", 16),
    ("GroupRandomEcp256", 19),
    ("GroupRandomEcp384", 20),
];
const LIFE_TYPES: Names = &[("LifeTypeSeconds", 1), ("LifeTypeKilobytes", 2)];
/// Version 2, by the type of transform less one (RFC 7296, 3.3.2).
const TRANSFORMS: [Names; 5] = [
    &[
        ("ENCR_DES", 2),
        ("ENCR_3DES", 3),
        ("ENCR_NULL", 11),
        ("ENCR_AES_CBC", 12),
        ("ENCR_AES_CTR", 13),
        ("ENCR_AES_GCM_16", 20),
        ("ENCR_CHACHA20_POLY1305", 28),
    ],
    &[
        ("PRF_HMAC_MD5", 1),
        ("PRF_HMAC_SHA1", 2),
        ("PRF_AES128_XCBC", 4),
        ("PRF_HMAC_SHA2_256", 5),
        ("PRF_HMAC_SHA2_384", 6),
        ("PRF_HMAC_SHA2_512", 7),
    ],
    &[
        ("NONE", 0),
        ("AUTH_HMAC_MD5_96", 1),
        ("AUTH_HMAC_SHA1_96", 2),
        ("AUTH_AES_XCBC_96", 5),
        ("AUTH_HMAC_SHA2_256_128", 12),
        ("AUTH_HMAC_SHA2_384_192", 13),
        ("AUTH_HMAC_SHA2_512_256", 14),
    ],
    &[
        ("Modp768", 1),
        ("Modp1024", 2),
        ("Modp1536", 5),
        ("Modp2048", 14),
        ("Modp3072", 15),
        ("Modp4096", 16),
        ("Ecp256", 19),
        ("Ecp384", 20),
        ("Ecp521", 21),
        ("Curve25519", 31),
    ],
    &[("NoESN", 0), ("ESN", 1)],
];
const NOTIFICATIONS: Names = &[
    ("INVALID_SYNTAX", 7),
    ("NO_PROPOSAL_CHOSEN", 14),
    ("INVALID_KE_PAYLOAD", 17),
    ("AUTHENTICATION_FAILED", 24),
    ("NAT_DETECTION_SOURCE_IP", 16_388),
    ("NAT_DETECTION_DESTINATION_IP", 16_389),
    ("COOKIE", 16_390),
    ("MULTIPLE_AUTH_SUPPORTED", 16_404),
    ("REDIRECT_SUPPORTED", 16_406),
    ("IKEV2_FRAGMENTATION_SUPPORTED", 16_430),
    ("SIGNATURE_HASH_ALGORITHMS", 16_431),
];
/// The types of notifications below this are errors.
const FIRST_STATUS: u16 = 16_384;

pub(super) const SHORTHANDS: &[Shorthand] = &[("ike.chosen_sa_attribute", chosen_attribute)];

/// An attribute and its value as one number, so that a rule tests both of the same.
fn attribute_number(kind: u64, value: u64) -> u64 {
    kind << 32 | value & 0xFFFF_FFFF
}

/// Such as `alg_hash=2`.
fn chosen_attribute(value: &str) -> Expansion {
    let (name, value) = value.split_once('=').ok_or("it must be such as `alg_hash=2`")?;
    let number = attribute_number(number_named(ATTRIBUTES, name)?, number_named(&[], value)?);
    Ok(vec![("ike.chosen_attributes", number.to_string())])
}

/// Suricata calls each value without a name `Unknown`, even a length.
fn v1_name(names: Names, value: u64) -> &'static str {
    name_of(names, value).unwrap_or("Unknown")
}

impl IkeMessage {
    fn chosen_in(&self, version: u8) -> Option<&Algorithms> {
        (self.version.0 == version).then_some(&self.chosen)
    }

    /// The name of what has been chosen, by its type of attribute in version 1 and of transform in version 2.
    fn chosen_name(&self, (attribute, names): (u16, Names), transform: u16) -> Option<String> {
        match self.version.0 {
            2 => Some(
                name_or_number(TRANSFORMS[usize::from(transform) - 1], self.chosen.get(transform)?).into(),
            ),
            _ => Some(v1_name(names, self.chosen.get(attribute)?).into()),
        }
    }

    /// What a responder chooses in this message, by the attributes of version 1.
    fn choices(&self) -> impl Iterator<Item = u64> {
        let chosen = self
            .proposals
            .first()
            .filter(|_| !self.is_from_initiator)
            .into_iter()
            .flat_map(|chosen| &chosen.0);
        chosen.map(|&(kind, value)| match (self.version.0, kind) {
            (2, 2) => attribute_number(13, value),
            _ => attribute_number(kind.into(), value),
        })
    }
}

flowmill_core::fields! {
    IkeMessage as message {
        version_major: number = message.version.0,
        version_minor: number = message.version.1,
        init_spi: text = const_hex::encode(message.spis[0]),
        resp_spi: text = const_hex::encode(message.spis[1]),
        message_id: number = message.id,
        exchange_type: number.keywords(&[Name("ike.exchtype"), Name("ike.exchange_type")]) = message.exchange,
        role: text = (message.version.0 == 2).then_some(if message.is_from_initiator { "initiator" } else { "responder" }),
        alg_enc: text = message.chosen_name((1, CIPHERS), 1),
        alg_prf: text = message.chosen_name((13, &[]), 2),
        alg_auth: text = message.chosen_name((3, AUTHENTICATIONS), 3),
        alg_dh: text = message.chosen_name((4, GROUPS), 4),
        alg_esn: text = message.chosen_name((0, &[]), 5),
        chosen: with(chosen in message.chosen_in(1)) {
            alg_enc_raw: number = chosen.get(1),
            alg_hash: text = chosen.get(2).map(|value| v1_name(HASHES, value)),
            alg_hash_raw: number = chosen.get(2),
            alg_auth_raw: number = chosen.get(3),
            alg_dh_raw: number = chosen.get(4),
            sa_life_type: text = chosen.get(11).map(|value| v1_name(LIFE_TYPES, value)),
            sa_life_type_raw: number = chosen.get(11),
            sa_life_duration: text = chosen.get(12).map(|value| v1_name(&[], value)),
            sa_life_duration_raw: number = chosen.get(12),
            sa_key_length: text = chosen.get(14).map(|value| v1_name(&[], value)),
            sa_key_length_raw: number = chosen.get(14),
        },
        payload: texts = message.payloads.iter().map(|&kind| name_or_number(PAYLOADS, kind)),
        own: with(share in [&message.share]).for_rules() {
            chosen_attributes: numbers = message.choices(),
            vendor: texts = message.vendor_ids.iter().map(const_hex::encode),
            key_exchange_payload: text = unless_empty(&share.key),
            key_exchange_payload_length: number = unless_empty(&share.key).map(<[u8]>::len),
            nonce_payload: text = unless_empty(&share.nonce),
            nonce_payload_length: number = unless_empty(&share.nonce).map(<[u8]>::len),
        },
        ikev1: group(_ in message.chosen_in(1)).keywords(&[]) {
            doi: number = message.domain,
            encrypted_payloads: flag = message.is_encrypted,
            client: group(share in [&message.shares[ToServer]]) {
                key_exchange_payload: text = unless_empty(&share.key).map(const_hex::encode),
                key_exchange_payload_length: number = unless_empty(&share.key).map(<[u8]>::len),
                nonce_payload: text = unless_empty(&share.nonce).map(const_hex::encode),
                nonce_payload_length: number = unless_empty(&share.nonce).map(<[u8]>::len),
                proposals: list(proposal in message.proposals.iter().filter(|_| message.is_from_initiator)) {
                    alg_enc: text = proposal.get(1).map(|value| v1_name(CIPHERS, value)),
                    alg_enc_raw: number = proposal.get(1),
                    alg_hash: text = proposal.get(2).map(|value| v1_name(HASHES, value)),
                    alg_hash_raw: number = proposal.get(2),
                    alg_auth: text = proposal.get(3).map(|value| v1_name(AUTHENTICATIONS, value)),
                    alg_auth_raw: number = proposal.get(3),
                    alg_dh: text = proposal.get(4).map(|value| v1_name(GROUPS, value)),
                    alg_dh_raw: number = proposal.get(4),
                    sa_life_type: text = proposal.get(11).map(|value| v1_name(LIFE_TYPES, value)),
                    sa_life_type_raw: number = proposal.get(11),
                    sa_life_duration: text = proposal.get(12).map(|value| v1_name(&[], value)),
                    sa_life_duration_raw: number = proposal.get(12),
                    sa_key_length: text = proposal.get(14).map(|value| v1_name(&[], value)),
                    sa_key_length_raw: number = proposal.get(14),
                },
            },
            server: group(share in [&message.shares[ToClient]]) {
                key_exchange_payload: text = unless_empty(&share.key).map(const_hex::encode),
                key_exchange_payload_length: number = unless_empty(&share.key).map(<[u8]>::len),
                nonce_payload: text = unless_empty(&share.nonce).map(const_hex::encode),
                nonce_payload_length: number = unless_empty(&share.nonce).map(<[u8]>::len),
            },
            vendor_ids: texts = message.vendor_ids.iter().map(const_hex::encode),
        },
        ikev2: group(_ in message.chosen_in(2)) {
            errors: number = message.notifications.iter().filter(|&&kind| kind < FIRST_STATUS).count(),
            notify: texts = message.notifications.iter().map(|&kind| name_or_number(NOTIFICATIONS, kind)),
        },
    }

    fn role(&self) -> Option<Direction> {
        Some(if self.is_from_initiator { ToServer } else { ToClient })
    }
}
