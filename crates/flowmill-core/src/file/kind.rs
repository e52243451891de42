//! What a file's first bytes show it to be.

use std::borrow::Cow;

/// So many bytes are looked at.
pub(super) const SAMPLE_LEN: usize = 1024;

const UNKNOWN: &str = "application/octet-stream";

/// How `file(1)` starts its description of these media types. Rules for Suricata search for those words.
const DESCRIPTIONS: &[(&str, &str)] = &[
    ("application/gzip", "gzip compressed data"),
    ("application/java", "compiled Java class data"),
    ("application/msword", "Composite Document File V2 Document"),
    ("application/pdf", "PDF document"),
    ("application/postscript", "PostScript document text"),
    ("application/rtf", "Rich Text Format data"),
    ("application/vnd.android.dex", "Dalvik dex file"),
    ("application/vnd.debian.binary-package", "Debian binary package"),
    ("application/vnd.ms-cab-compressed", "Microsoft Cabinet archive data"),
    (
        "application/vnd.openxmlformats-officedocument.presentationml.presentation",
        "Microsoft PowerPoint 2007+",
    ),
    ("application/vnd.openxmlformats-officedocument.spreadsheetml.sheet", "Microsoft Excel 2007+"),
    ("application/vnd.openxmlformats-officedocument.wordprocessingml.document", "Microsoft Word 2007+"),
    ("application/vnd.rar", "RAR archive data"),
    ("application/vnd.sqlite3", "SQLite 3.x database"),
    ("application/wasm", "WebAssembly (wasm) binary module"),
    ("application/x-7z-compressed", "7-zip archive data"),
    ("application/x-bzip2", "bzip2 compressed data"),
    ("application/x-mach-binary", "Mach-O"),
    ("application/x-ole-storage", "Composite Document File V2 Document"),
    ("application/x-rpm", "RPM"),
    ("application/x-shockwave-flash", "Macromedia Flash data"),
    ("application/x-tar", "POSIX tar archive"),
    ("application/x-xz", "XZ compressed data"),
    ("application/zip", "Zip archive data"),
    ("application/zstd", "Zstandard compressed data"),
    ("audio/mpeg", "MPEG ADTS, layer III"),
    ("image/bmp", "PC bitmap"),
    ("image/gif", "GIF image data"),
    ("image/jpeg", "JPEG image data"),
    ("image/png", "PNG image data"),
    ("image/tiff", "TIFF image data"),
    ("image/vnd.microsoft.icon", "MS Windows icon resource"),
    ("image/webp", "RIFF (little-endian) data, Web/P image"),
    ("text/html", "HTML document"),
    ("text/x-shellscript", "script text executable"),
    ("text/xml", "XML 1.0 document"),
    ("video/mp4", "ISO Media, MP4"),
    (UNKNOWN, "data"),
];

pub(super) fn media_type(sample: &[u8]) -> &'static str {
    match infer::get(sample) {
        Some(kind) => kind.mime_type(),
        None if is_text(sample) => "text/plain",
        None => UNKNOWN,
    }
}

/// The sample may end inside a character.
fn is_text(sample: &[u8]) -> bool {
    str::from_utf8(sample).err().is_none_or(|error| error.error_len().is_none())
        && sample.iter().all(|byte| !byte.is_ascii_control() || byte.is_ascii_whitespace() || *byte == 0x1B)
}

pub(super) fn describe(sample: &[u8], media_type: &'static str) -> Cow<'static, str> {
    match (media_type, sample) {
        (_, [b'M', b'Z', ..]) => {
            describe_windows_program(sample).map_or("MS-DOS executable".into(), Cow::Owned)
        }
        (_, [0x7F, b'E', b'L', b'F', class @ (1 | 2), order, ..]) => {
            format!("ELF {}-bit {}", 32 * class, if *order == 1 { "LSB" } else { "MSB" }).into()
        }
        ("text/plain", _) => {
            (if sample.is_ascii() { "ASCII text" } else { "Unicode text, UTF-8 text" }).into()
        }
        (media_type, _) => {
            DESCRIPTIONS.iter().find(|known| known.0 == media_type).map_or(media_type, |known| known.1).into()
        }
    }
}

/// By the COFF header and the optional header of the PE format.
fn describe_windows_program(sample: &[u8]) -> Option<String> {
    let offset = u32::from_le_bytes(*sample.get(0x3C..)?.first_chunk()?);
    let header = sample.get(offset as usize..)?.strip_prefix(b"PE\0\0")?;
    let number_at = |at: usize| header.get(at..)?.first_chunk().map(|bytes| u16::from_le_bytes(*bytes));
    let machine = match number_at(0)? {
        0x014C => " Intel 80386",
        0x8664 => " x86-64",
        0xAA64 => " Aarch64",
        _ => "",
    };
    let library = if number_at(18)? & 0x2000 != 0 { " (DLL)" } else { "" };
    let format = if number_at(20)? == 0x020B { "PE32+" } else { "PE32" };
    let subsystem = match number_at(88)? {
        1 => " (native)",
        2 => " (GUI)",
        3 => " (console)",
        _ => "",
    };
    Some(format!("{format} executable{library}{subsystem}{machine}, for MS Windows"))
}
