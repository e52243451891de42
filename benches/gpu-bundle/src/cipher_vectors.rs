//! Published test vectors of the ciphers.

use hex_literal::hex;

/// From NIST SP 800-38A, appendix F: the first two blocks of its text, and its IV and first counter.
pub const AES_TEXT: [u8; 32] = hex!("6bc1bee22e409f96e93d7e117393172a ae2d8a571e03ac9c9eb76fac45af8e51");
pub const AES_IV: [u8; 16] = hex!("000102030405060708090a0b0c0d0e0f");
pub const AES_COUNTER: [u8; 16] = hex!("f0f1f2f3f4f5f6f7f8f9fafbfcfdfeff");

/// Each of its keys, and the second block of the ciphertext in ECB, CBC, CTR, CFB and OFB.
pub const AES: [(&[u8], [u128; 5]); 3] = [
    (
        &hex!("2b7e151628aed2a6abf7158809cf4f3c"),
        [
            0xf5d3d58503b9699de785895a96fdbaaf,
            0x5086cb9b507219ee95db113a917678b2,
            0x9806f66b7970fdff8617187bb9fffdff,
            0xc8a64537a0b3a93fcde3cdad9f1ce58b,
            0x7789508d16918f03f53c52dac54ed825,
        ],
    ),
    (
        &hex!("8e73b0f7da0e6452c810f32b809079e562f8ead2522c6b7b"),
        [
            0x974104846d0ad3ad7734ecb3ecee4eef,
            0xb4d9ada9ad7dedf4e5e738763f69145a,
            0x090339ec0aa6faefd5ccc2c6f4ce8e94,
            0x67ce7f7f81173621961a2b70171d3d7a,
            0xfcc28b8d4c63837c09e81700c1100401,
        ],
    ),
    (
        &hex!("603deb1015ca71be2b73aef0857d77811f352c073b6108d72d9810a30914dff4"),
        [
            0x591ccb10d410ed26dc5ba74a31362870,
            0x9cfc4e967edb808d679f777bc6702c7d,
            0xf443e3ca4d62b59aca84e990cacaf5c5,
            0x39ffed143b28b1c832113c6331e5407b,
            0x4febdc6740d20b3ac88f6ad82a4fb08d,
        ],
    ),
];

/// From RSA Laboratories' example of RSAES-OAEP, whose public exponent is 17.
pub const OAEP_MODULUS: [u8; 128] = hex!(
    "bbf82f090682ce9c2338ac2b9da871f7368d07eed41043a440d6b6f07454f51fb8dfbaaf035c02ab61ea48ceeb6fcd48"
    "76ed520d60e1ec4619719d8a5b8b807fafb8e0a3dfc737723ee6b4b7d93a2584ee6a649d060953748834b2454598394e"
    "e0aab12d7b61a51f527a9a41f6c1687fe2537298ca2a8f5946f8e5fd091dbdcb"
);
pub const OAEP_ENCODED: [u8; 128] = hex!(
    "00eb7a19ace9e3006350e329504b45e2ca82310b26dcd87d5c68f1eea8f55267c31b2e8bb4251f84d7e0b2c04626f5af"
    "f93edcfb25c9c2b3ff8ae10e839a2ddb4cdcfe4ff47728b4a1b7c1362baad29ab48d2869d5024121435811591be392f9"
    "82fb3e87d095aeb40448db972f3ac14f7bc275195281ce32d2f1b76d4d353e2d"
);
pub const OAEP_CIPHERTEXT: [u8; 128] = hex!(
    "1253e04dc0a5397bb44a7ab87e9bf2a039a33d1e996fc82a94ccd30074c95df763722017069e5268da5d1c0b4f872cf6"
    "53c11df82314a67968dfeae28def04bb6d84b1c31d654a1970e5783bd6eb96a024c2ca2f4a90fe9f2ef5c9c140e5bb48"
    "da9536ad8700c84fc9130adea74e558d51a74ddf85d8b50de96838d6063e0955"
);

/// From RFC 7515, A.2, whose public exponent is 65,537.
pub const JWS_MODULUS: [u8; 256] = hex!(
    "a1f8160ae2e3c9b465ce8d2d656263362b927dbe29e1f02477fc1625cc90a136e38bd93497c5b6ea63dd7711e67c7429"
    "f956b0fb8a8f089adc4b69893cc1333f53edd019b87784252fec914fe4857769594bea4280d32c0f55bf62944f130396"
    "bc6e9bdf6ebdd2bda3678eeca0c668f701b38dbffb38c8342ce2fe6d27fade4a5a4874979dd4b9cf9adec4c75b05852c"
    "2c0f5ef8a5c1750392f944e8ed64c110c6b647609aa4783aeb9c6c9ad755313050638b83665c6f6f7a82a396702a1f64"
    "1b82d3ebf2392219491fb686872c5716f50af8358d9a8b9d17c340728f7f87d89a18d8fcab67ad84590c2ecf75933936"
    "3c07034d6f606f9e21e05456cae5e9a1"
);
pub const JWS_SIGNATURE: [u8; 256] = hex!(
    "702e218943e88fd11eb5d82dbf7845f34106ae1b81fff7731116add1717d83656d420afd3c96eedd73a2663e5166687b"
    "000b87226e0187ed1073f945e582adfcef16d85a798ee8c66ddb3db8975b17d09402beedd5d9d97007108db28160d5f8"
    "040ca7445762b81fbe7ff9d92e0ae76f24f25b33bbe6f44ae61eb1040acb20044d3ef9128ed40130795bd4bd3b41eeca"
    "d066ab651981fde48df77f372dc38b9fafdd3befb18b5da3cc3c2eb02f9e3a41d612caad15911273a05f23b9e838faaf"
    "849d698429ef5a1e88798236c3d40e604522a544c8f27a7a2db80663d16cf7caea56de405cb2215a45b2c25566b55ac1"
    "a748a070dfc8a32a469543d019eefb47"
);
/// What follows the padding in the block that it signs.
pub const JWS_DIGEST_INFO: [u8; 52] = hex!(
    "003031300d060960864801650304020105000420c88a34847b4ffb12a9326e540f144b3dcc4d5515f18701e7d6e0ee78"
    "66c9c705"
);
