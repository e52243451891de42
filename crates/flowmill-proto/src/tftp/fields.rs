//! What events, filters and rules see of a TFTP request.

use super::TftpRequest;

flowmill_core::fields! {
    TftpRequest as request {
        packet: text = if request.is_write() { "write" } else { "read" },
        file: text = request.file(),
        mode: text = request.mode(),
    }
}
