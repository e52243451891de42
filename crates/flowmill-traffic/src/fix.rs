//! FIX messages.

use rand::Rng;
use rand::seq::IndexedRandom;

/// A message around `body`, in which `|` stands for the delimiter.
pub fn message(version: &str, body: &str) -> Vec<u8> {
    let text = format!("8={version}|9={}|{body}", body.len()).replace('|', "\x01");
    let sum = text.bytes().fold(0u8, u8::wrapping_add);
    format!("{text}10={sum:03}\x01").into_bytes()
}

/// A new order, and the execution report that fills it.
pub fn trade(rng: &mut impl Rng, seq: u32) -> [Vec<u8>; 2] {
    let symbol = ["ACME", "GLOBEX", "INIT", "UMBR"].choose(rng).unwrap_or(&"ACME");
    let (side, quantity) = (rng.random_range(1..=2), 100 * rng.random_range(1..50));
    let price = f64::from(rng.random_range(1000..50_000)) / 100.0;
    let (time, order) = ("20260101-00:00:00.000", format!("11=O{seq}|55={symbol}|54={side}|38={quantity}"));
    let fill = format!("37=X{seq}|17=E{seq}|150=F|39=2|32={quantity}|31={price:.2}|151=0|14={quantity}");
    [
        format!("35=D|49=BUYSIDE|56=VENUE|34={seq}|52={time}|{order}|40=2|44={price:.2}|59=0|60={time}|"),
        format!("35=8|49=VENUE|56=BUYSIDE|34={seq}|52={time}|{order}|{fill}|6={price:.2}|"),
    ]
    .map(|body| message("FIX.4.4", &body))
}
