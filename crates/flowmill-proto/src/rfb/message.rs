//! The handshake of an RFB connection, as subscribers get it.

/// How a VNC viewer has connected, as far as it has come.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct RfbHandshake {
    /// The client's version and the server's, each such as `003.008`.
    pub versions: [Option<[u8; 7]>; 2],
    /// The type of security, such as 1 for none and 2 for VNC's password.
    pub security: Option<u32>,
    /// The server's verdict, which is 0 for success.
    pub result: Option<u32>,
    /// Why it has refused.
    pub reason: Option<Vec<u8>>,
    /// Whether the client lets others stay connected.
    pub is_shared: Option<bool>,
    /// The desktop's name.
    pub name: Option<Vec<u8>>,
    /// Its width and its height.
    pub size: (u16, u16),
    pub(super) challenge: Option<[u8; 16]>,
    pub(super) response: Option<[u8; 16]>,
    pub(super) pixel_format: [u8; 16],
}
