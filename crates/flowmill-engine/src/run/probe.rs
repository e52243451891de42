//! The first stages on their own, so that `flowmill profile` can time them. It is not stable.

use flowmill_capture::{PcapFile, Read};
use flowmill_core::Error;
use flowmill_core::internal::Sequel;

use crate::builder::Builder;
use crate::ingress::{Next, ReaderHandle};

/// Finds the records of a capture, on the calling thread.
pub fn read(mut file: PcapFile) -> Result<(), Error> {
    let mut records = Vec::new();
    while !matches!(file.read(&mut records)?, Read::End) {}
    Ok(())
}

/// Reads and decodes a capture for so many `pipelines`, on the calling thread. Returns the packets that each gets.
pub fn ingress(builder: &Builder, file: PcapFile, pipelines: usize) -> Result<Vec<u64>, Error> {
    let reader = builder.shared_reader(file, pipelines);
    let mut handles: Vec<ReaderHandle<'_>> =
        (0..pipelines).map(|_| reader.handle(builder.decoder())).collect();
    let mut packets: Vec<u64> = vec![0; pipelines];
    let mut ended: usize = 0;
    while ended < pipelines {
        ended = 0;
        for (pipeline, handle) in handles.iter_mut().enumerate() {
            match handle.next(true) {
                Next::Stretch(stretch) => {
                    packets[pipeline] += stretch.packets(pipeline).len() as u64;
                    handle.release(stretch);
                }
                Next::Idle | Next::Sleep => {}
                Next::End => ended += 1,
            }
        }
    }
    handles.into_iter().find_map(|handle| handle.finish().1).map_or(Ok(packets), Err)
}

/// Keeps the parsers that nobody reads from running, so that identification runs alone.
pub fn without_handovers(mut builder: Builder) -> Builder {
    for (protocol, _) in &mut builder.parsers {
        protocol.expects_flows = false;
        if protocol.sequel == Sequel::Parsed {
            protocol.sequel = Sequel::Nothing;
        }
    }
    builder
}
