//! Where a message ends. BodyLength alone says so, since data fields may hold anything.

pub(super) const SOH: u8 = 0x01;
pub(super) const BEGIN: &[u8] = b"8=FIX";
/// The length of `10=nnn` and its delimiter.
pub(super) const TRAILER: usize = 7;
/// The longest body. Security lists and embedded XML reach some hundred kilobytes.
const MAX_BODY: u64 = 16 << 20;
/// The most bytes of the version after `FIX`, and of BodyLength, which may be padded with zeros.
const MAX_VALUE: usize = 12;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Frame {
    /// A message of this length.
    Whole(usize),
    /// Nothing can be said with fewer bytes than this.
    Needs(usize),
    Garbled,
    TooLong,
}

/// Reads BeginString and BodyLength, and returns where the body starts and its length.
#[inline(always)]
pub(super) fn header(bytes: &[u8]) -> Result<(usize, u64), Frame> {
    let more = Frame::Needs(bytes.len() + 1);
    let expect = |at: usize, text: &[u8]| match &bytes[at..] {
        rest if rest.starts_with(text) => Ok(at + text.len()),
        rest if text.starts_with(rest) => Err(more),
        _ => Err(Frame::Garbled),
    };
    let version = expect(0, BEGIN)?;
    let is_version = |byte: &&u8| byte.is_ascii_alphanumeric() || **byte == b'.';
    let digits = match bytes[version..] {
        [b'.', b'4', b'.', b'0'..=b'9', SOH, b'9', b'=', ..] => version + 7,
        ref rest => expect(version + rest.iter().take(MAX_VALUE).take_while(is_version).count(), b"\x019=")?,
    };
    let (mut at, mut len) = (digits, 0);
    loop {
        match *bytes.get(at).ok_or(more)? {
            digit @ b'0'..=b'9' if at - digits < MAX_VALUE => len = len * 10 + u64::from(digit - b'0'),
            SOH if at > digits => return Ok((at + 1, len)),
            _ => return Err(Frame::Garbled),
        }
        at += 1;
    }
}

#[inline(always)]
pub(super) fn measure(bytes: &[u8]) -> Frame {
    let body_end = match header(bytes) {
        Ok((_, len)) if len > MAX_BODY => return Frame::TooLong,
        Ok((start, len)) => start + len as usize,
        Err(frame) => return frame,
    };
    match bytes.get(body_end - 1..body_end + TRAILER) {
        None => Frame::Needs(body_end + TRAILER),
        Some([SOH, b'1', b'0', b'=', _, _, _, SOH]) => Frame::Whole(body_end + TRAILER),
        Some(_) => Frame::Garbled,
    }
}
