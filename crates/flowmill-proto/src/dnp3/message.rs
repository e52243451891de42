//! A DNP3 application fragment, as subscribers get it.

use super::objects::{Dnp3Object, Unread, read_objects};
use crate::common::wire::Reader;

pub(super) const RESPONSE: u8 = 129;
pub(super) const UNSOLICITED_RESPONSE: u8 = 130;

/// A request, a response or an unsolicited response.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Dnp3Message {
    /// The link address that sent it.
    pub source: u16,
    /// The link address that it is for.
    pub destination: u16,
    /// Its function, such as 1 for reading and 4 for operating.
    pub function: u8,
    /// The internal indications of a response, with the first octet in the high bits.
    pub indications: Option<u16>,
    /// Its objects.
    pub objects: Vec<Dnp3Object>,
    /// Whether those are all that it has.
    pub is_complete: bool,
    /// The fragment, without the headers and CRCs of the lower layers.
    pub data: Vec<u8>,
    pub(super) link_control: u8,
    pub(super) control: u8,
    pub(super) transaction: u32,
}

impl Dnp3Message {
    /// Fills in what `data` says.
    pub(super) fn read(&mut self) -> Result<(), Unread> {
        let mut reader = Reader(&self.data);
        [self.control, self.function] = reader.array().map_err(|_| "dnp3.malformed")?;
        if self.function >= RESPONSE {
            self.indications = Some(reader.u16().map_err(|_| "dnp3.malformed")?);
        }
        // Requests to read, to freeze at once and to choose what is reported only name their points.
        let has_values = !matches!(self.function, 1 | 7..=10 | 20..=22);
        read_objects(reader, has_values, &mut self.objects)?;
        self.is_complete = true;
        Ok(())
    }
}
