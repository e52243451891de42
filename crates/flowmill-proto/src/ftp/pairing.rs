//! Which waiting command a reply answers.
//!
//! Mostly it is the oldest. But a server may answer other commands while a transfer runs, and a gap may have
//! taken a command or a reply away. The reply's code shows both (RFC 959, 5.4).

use std::collections::VecDeque;

use super::FtpExchange;

/// The commands of the standards.
const KNOWN: &str = "ABOR ACCT ADAT ALLO APPE AUTH CCC CDUP CLNT CONF CWD DELE ENC EPRT EPSV FEAT HASH HELP HOST LANG \
    LIST LPRT LPSV MDTM MFMT MIC MKD MLSD MLST MODE NLST NOOP OPTS PASS PASV PBSZ PORT PROT PWD QUIT REIN REST RETR RMD \
    RNFR RNTO SITE SIZE SMNT STAT STOR STOU STRU SYST TYPE USER XCUP XCWD XMKD XPWD XRMD";
const TRANSFERS: &str = "APPE LIST MLSD NLST RETR STOR STOU";

fn is_among(commands: &str, command: &str) -> bool {
    commands.split_ascii_whitespace().any(|known| known == command)
}

pub(super) fn is_known(command: &str) -> bool {
    is_among(KNOWN, command)
}

/// Whether `code` can answer a command that has had no reply yet. An unknown or lost command can have any.
fn can_answer(code: u16, command: &str) -> bool {
    let askers = match code {
        125 | 150 => TRANSFERS,
        226 | 426 => return command == "ABOR" || is_among(TRANSFERS, command) || !is_known(command),
        215 => "SYST",
        221 => "QUIT",
        227 => "PASV",
        229 => "EPSV",
        257 => "MKD PWD XMKD XPWD",
        331 => "USER",
        350 => "REST RNFR",
        _ => return true,
    };
    is_among(askers, command) || command == "SITE" || !is_known(command)
}

/// Whether `code` can end a transfer that has begun.
fn can_end_transfer(code: u16) -> bool {
    matches!(code, ..200 | 226 | 250 | 400..500 | 521.. )
}

/// The index among `waiting` of the exchange that a reply with `code` belongs to, if its command was seen.
/// With `has_gap`, commands whose replies were lost may still be waiting, or the reply's own may be missing.
pub(super) fn find(waiting: &VecDeque<FtpExchange>, code: u16, has_gap: bool) -> Option<usize> {
    let oldest = waiting.front()?;
    let has_begun = !oldest.codes.is_empty();
    // A greeting answers nothing, even if an eager client has spoken first.
    if code == 220 && !matches!(oldest.command(), "" | "REIN" | "HOST") {
        return None;
    } else if has_begun && (can_end_transfer(code) || !is_among(TRANSFERS, oldest.command())) {
        return Some(0);
    }
    let mut unanswered = usize::from(has_begun)..waiting.len();
    match unanswered.find(|&index| !has_gap || can_answer(code, waiting[index].command())) {
        None if has_begun && !has_gap => Some(0),
        found => found,
    }
}
