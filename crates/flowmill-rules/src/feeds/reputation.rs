//! The scores of hosts and networks in categories, for `iprep`.

use std::fs::File;
use std::net::IpAddr;
use std::path::Path;

use foldhash::HashMap;

use super::lines;
use super::table::Table;
use crate::ranges::number_of;

const MOST_CATEGORIES: u8 = 60;
const HIGHEST_SCORE: u8 = 127;

#[derive(Default)]
pub(crate) struct Reputations {
    /// Each category's number, by its short name in lower case.
    categories: HashMap<String, u8>,
    scores: Table,
    /// The numbers of host bits that networks have, in rising order.
    host_bits: Vec<u8>,
}

/// An IPv4 address is kept without the zeros that map it.
fn key(category: u8, address: u128, host_bits: u8, out: &mut [u8; 18]) -> &[u8] {
    let network = address & u128::MAX.unbounded_shl(host_bits.into());
    out[..2].copy_from_slice(&[category, host_bits]);
    out[2..].copy_from_slice(&network.to_le_bytes());
    &out[..if network >> 32 == 0xFFFF { 6 } else { 18 }]
}

fn open(path: &Path) -> Result<File, String> {
    File::open(path).map_err(|error| error.to_string())
}

/// The values of a line. A spreadsheet may have put them in quotes.
fn cells(line: &str) -> impl Iterator<Item = &str> {
    line.split(',').map(|cell| cell.trim().trim_matches('"'))
}

fn category_number(text: &str) -> Result<u8, String> {
    let number = text.parse().ok().filter(|&number| number < MOST_CATEGORIES);
    number.ok_or_else(|| format!("a category's number must be below {MOST_CATEGORIES}"))
}

impl Reputations {
    /// Reads lines of `NUMBER,SHORT NAME,DESCRIPTION`.
    pub(crate) fn add_categories(&mut self, path: &Path) -> Result<(), String> {
        lines::each(open(path)?, |line| {
            let mut parts = cells(line);
            let (number, name) =
                parts.next().zip(parts.next()).ok_or("it must be `NUMBER,NAME,DESCRIPTION`")?;
            self.categories.insert(name.to_ascii_lowercase(), category_number(number)?);
            Ok(())
        })
    }

    /// Reads lines of `ADDRESS OR NETWORK,CATEGORY,SCORE`.
    pub(crate) fn add_scores(&mut self, path: &Path) -> Result<(), String> {
        lines::each(open(path)?, |line| {
            let mut parts = cells(lines::uncommented(line));
            let [network, category, score] = std::array::from_fn(|_| parts.next().unwrap_or_default());
            if network.eq_ignore_ascii_case("ip") {
                // This is a line of headings.
                return Ok(());
            }
            let (address, len) =
                network.split_once('/').map_or((network, None), |(address, len)| (address, Some(len)));
            let address: IpAddr = address.parse().map_err(|_| "it must be `ADDRESS,CATEGORY,SCORE`")?;
            let bits: u8 = if address.is_ipv4() { 32 } else { 128 };
            let host_bits = len
                .map_or(Some(0), |len| bits.checked_sub(len.parse().ok()?))
                .ok_or("the prefix's length is wrong")?;
            let score = score.parse().ok().filter(|&score| score <= HIGHEST_SCORE);
            let score: u8 = score.ok_or_else(|| format!("a score must be from 0 to {HIGHEST_SCORE}"))?;
            if let Err(place) = self.host_bits.binary_search(&host_bits) {
                self.host_bits.insert(place, host_bits);
            }
            self.scores
                .push(key(category_number(category)?, number_of(address), host_bits, &mut [0; 18]), &[score])
        })
    }

    /// Makes what has been read ready for use.
    pub(crate) fn seal(&mut self) {
        self.scores.seal();
    }

    pub(crate) fn category(&self, name: &str) -> Option<u8> {
        self.categories.get(&name.to_ascii_lowercase()).copied()
    }

    /// The score of the smallest network that has `address`.
    pub(crate) fn score(&self, category: u8, address: u128) -> Option<u8> {
        let find = |&host_bits: &u8| {
            self.scores.get(key(category, address, host_bits, &mut [0; 18]))?.first().copied()
        };
        self.host_bits.iter().find_map(find)
    }
}
