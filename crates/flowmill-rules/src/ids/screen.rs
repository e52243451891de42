//! The second stage on a device: the candidates' expressions, for a whole batch at a time.
//!
//! It asks whether each matches anywhere in the buffers of messages and in payloads that are tried on their
//! own. The steps then find those answers by their texts' addresses, and work out the rest on the CPU.

use std::ops::Range;

use flowmill_core::staged::Scanned;
use flowmill_match::device::{Acceptor, Walker};
use foldhash::HashMap;

use super::apply::{Applier, Scan};
use super::submit::Part;
use crate::buffer::{Buffer, Packed};
use crate::groups::Index;
use crate::program::Op;
use crate::search::{Question, question};

impl Applier {
    pub(super) fn screen(
        &mut self,
        index: &Index,
        parts: impl Iterator<Item = Part>,
        scanned: Scanned<'_>,
        walker: &mut Walker,
    ) {
        let (known, candidates) = (&mut self.room.searcher.known, &mut self.candidates);
        let mut asked: Vec<(Question, &Acceptor)> = Vec::new();
        let mut copies: HashMap<[usize; 2], Option<Range<u32>>> = HashMap::default();
        candidates.clear();
        for (part, (bytes, hits)) in parts.zip(scanned) {
            let (payload, buffers) = match part {
                Part::Field(group) => {
                    candidates.gather(index, [group].into_iter(), &Scan::new((bytes, hits), 0), 0);
                    candidates.rules.extend(index.group(group).unpatterned(false));
                    continue;
                }
                Part::Message { .. } => (None, Packed(bytes)),
                Part::Payload => {
                    candidates.gather(index, std::iter::empty(), &Scan::new((bytes, hits), 0), 0);
                    (Some(bytes), Packed::default())
                }
                _ => continue,
            };
            candidates.sort();
            for section in candidates
                .rules
                .iter()
                .flat_map(|&id| &index.rule(id).sections)
                .filter(|section| section.transforms.is_empty())
            {
                for op in &section.ops {
                    let Op::Regex { regex, is_relative: false, .. } = op else { continue };
                    for text in buffers
                        .texts(section.buffer)
                        .chain(payload.filter(|_| section.buffer == Buffer::Payload))
                    {
                        let question @ [_, address, len] = question(regex, text);
                        if let Some(acceptor) = regex.acceptor()
                            && let Some(copy) =
                                copies.entry([address, len]).or_insert_with(|| walker.add_text(text))
                        {
                            walker.add_walk(&acceptor.table, acceptor.start, copy.clone());
                            asked.push((question, acceptor));
                        }
                    }
                }
            }
            candidates.clear();
        }
        known.clear();
        known.extend(
            asked
                .into_iter()
                .zip(walker.run())
                .map(|((question, acceptor), &exit)| (question, acceptor.accepts(exit))),
        );
    }
}
