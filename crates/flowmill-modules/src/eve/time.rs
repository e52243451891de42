//! EVE's timestamps, such as `2023-11-14T22:13:20.000002+0000`.

use std::io::Write;

use flowmill_packet::Timestamp;

/// Formats times, and remembers the last minute because most follow in the same one.
#[derive(Clone, Debug)]
pub(super) struct Clock {
    minute: u64,
    text: [u8; 31],
}

impl Default for Clock {
    fn default() -> Self {
        Self { minute: 0, text: *b"1970-01-01T00:00:00.000000+0000" }
    }
}

impl Clock {
    #[inline]
    pub(super) fn format(&mut self, time: Timestamp) -> [u8; 31] {
        if time.as_secs() / 60 != self.minute {
            self.minute = time.as_secs() / 60;
            // A `Timestamp` ends in the year 2554, so it is in range and its text has this length.
            let start = jiff::Timestamp::from_second(self.minute as i64 * 60).unwrap_or_default();
            let _ = write!(&mut self.text[..16], "{start}");
        }
        let (mut text, micros) = (self.text, time.subsec_nanos() / 1000);
        for (at, pair) in [
            (17, (time.as_secs() % 60) as u32),
            (20, micros / 10_000),
            (22, micros / 100 % 100),
            (24, micros % 100),
        ] {
            (text[at], text[at + 1]) = (b'0' + (pair / 10) as u8, b'0' + (pair % 10) as u8);
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_from_the_first_to_the_last() {
        let mut clock = Clock::default();
        let mut text =
            |nanos| String::from_utf8(clock.format(Timestamp::from_nanos(nanos)).to_vec()).unwrap();
        assert_eq!(text(1_700_000_000_123_456_789), "2023-11-14T22:13:20.123456+0000");
        assert_eq!(text(0), "1970-01-01T00:00:00.000000+0000");
        assert_eq!(text(u64::MAX), "2554-07-21T23:34:33.709551+0000");
    }
}
