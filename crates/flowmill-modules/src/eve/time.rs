//! EVE's timestamps, such as `2023-11-14T22:13:20.000002+0000`.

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

#[inline(always)]
fn put<const N: usize>(text: &mut [u8; 31], pairs: [(usize, u32); N]) {
    for (at, pair) in pairs {
        (text[at], text[at + 1]) = (b'0' + (pair / 10) as u8, b'0' + (pair % 10) as u8);
    }
}

impl Clock {
    #[inline]
    pub(super) fn format(&mut self, time: Timestamp) -> [u8; 31] {
        if time.as_secs() / 60 != self.minute {
            self.enter(time.as_secs() / 60);
        }
        let (mut text, seconds, micros) = (self.text, time.as_secs() % 60, time.subsec_nanos() / 1000);
        put(
            &mut text,
            [(17, seconds as u32), (20, micros / 10_000), (22, micros / 100 % 100), (24, micros % 100)],
        );
        text
    }

    #[cold]
    fn enter(&mut self, minute: u64) {
        // A `Timestamp` ends in the year 2554, so it is in range.
        let start = jiff::Timestamp::from_second(minute as i64 * 60).unwrap_or_default();
        let start = jiff::tz::Offset::UTC.to_datetime(start);
        let (year, month, day) = (start.year() as u32, start.month() as u32, start.day() as u32);
        put(&mut self.text, [(0, year / 100), (2, year % 100), (5, month), (8, day)]);
        put(&mut self.text, [(11, start.hour() as u32), (14, start.minute() as u32)]);
        self.minute = minute;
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
