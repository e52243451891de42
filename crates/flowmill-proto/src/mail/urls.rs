//! Finding the URLs in a text that comes in pieces.

use flowmill_core::internal::password_in;

use crate::common::text::strip_caseless;

const MOST_URLS: usize = 256;
/// The rest of a longer one is cut off.
const LONGEST_URL: usize = 2048;

#[derive(Default)]
pub(super) struct UrlScanner {
    /// The latest bytes, the last one lowest, in which a scheme is looked for.
    recent: u64,
    /// The URL under way, from the slashes after its scheme.
    url: Option<Vec<u8>>,
}

impl UrlScanner {
    pub(super) fn memory(&self) -> usize {
        self.url.as_ref().map_or(0, Vec::capacity)
    }

    /// Adds the URLs that end in `text` to those `found`.
    pub(super) fn scan(&mut self, mut text: &[u8], found: &mut Vec<Vec<u8>>) {
        loop {
            if self.url.is_none() {
                // A URL is noticed at a slash, so only the bytes just before the next one matter.
                let slash = memchr::memchr(b'/', text).unwrap_or(text.len());
                let (passed, rest) = text.split_at(slash);
                let latest = &passed[slash.saturating_sub(size_of::<u64>())..];
                self.recent = latest.iter().fold(self.recent, |recent, &byte| recent << 8 | u64::from(byte));
                text = rest;
            }
            let Some(&byte) = text.split_off_first() else { return };
            self.recent = self.recent << 8 | u64::from(byte);
            let is_end = byte <= b' ' || matches!(byte, b'"' | b'\'' | b'<' | b'>' | b']');
            let is_start = byte == b'/' && self.is_after_scheme();
            match &mut self.url {
                Some(url) if is_end => {
                    add(url, found);
                    self.url = None;
                }
                Some(url) if url.len() < LONGEST_URL => url.push(byte.to_ascii_lowercase()),
                None if is_start && found.len() < MOST_URLS => self.url = Some(b"//".into()),
                _ => {}
            }
        }
    }

    fn is_after_scheme(&self) -> bool {
        let recent = self.recent.to_be_bytes();
        strip_caseless(&recent, b"https://").or(strip_caseless(&recent[1..], b"http://")).is_some()
    }
}

fn add(url: &mut Vec<u8>, found: &mut Vec<Vec<u8>>) {
    url.drain(password_in(url).unwrap_or_default());
    let url = &url[2..];
    if !url.is_empty() && !found.iter().any(|known| known == url) {
        found.push(url.into());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urls_are_found_wherever_the_text_is_cut() {
        let text = b"See a/b and the page at HTTPS://Example.org/a/b or <http://example.net>, not ftp://x ";
        for size in 1..=text.len() {
            let (mut scanner, mut found) = (UrlScanner::default(), Vec::new());
            text.chunks(size).for_each(|piece| scanner.scan(piece, &mut found));
            assert_eq!(found, [&b"example.org/a/b"[..], b"example.net"], "pieces of {size}");
        }
    }
}
