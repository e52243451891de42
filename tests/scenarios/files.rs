//! Files, in every protocol that carries them.

use flowmill::modules::{EveLog, FileSaver};
use flowmill::testing::Conversation;
use flowmill::{Direction, FileHash};
use flowmill_traffic::Sender::Server;
use flowmill_traffic::{Capture, Frame, Sender, Tcp, talks};

use crate::rules::{check, with, written};
use crate::support::{Seen, conversations, engine, gzip, plain, recording, source, steady};

const FIELDS: &[&str] = &["/fileinfo/filename", "/fileinfo/size", "/fileinfo/state", "/fileinfo/gaps"];

/// The events of the files in a capture, and what was saved of each, with whether that is marked as partial.
fn saved(frames: Vec<Frame>) -> (Vec<String>, Vec<(String, bool)>) {
    let folder = tempfile::tempdir().unwrap();
    let saver = FileSaver::new(folder.path()).unwrap();
    let seen = Seen::with(engine().module(move |_| saver.clone()), source(&Capture::of(frames)));
    let mut paths: Vec<_> = folder.path().read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    let read = |path: &std::path::PathBuf| {
        (std::fs::read_to_string(path).unwrap(), path.extension().is_some_and(|last| last == "partial"))
    };
    (seen.values("fileinfo", FIELDS), paths.iter().map(read).collect())
}

fn download(headers: &str, body: impl AsRef<[u8]>) -> Vec<u8> {
    [
        format!("HTTP/1.1 {headers}\r\nContent-Length: {}\r\n\r\n", body.as_ref().len()).as_bytes(),
        body.as_ref(),
    ]
    .concat()
}

const GET: &str = "GET /flour1.txt?x HTTP/1.1\r\nHost: mill\r\n\r\n";

#[test]
fn each_protocol_gives_a_files_name_and_bytes() {
    for protocol in ["smtp", "pop3", "smb", "nfs", "tftp"] {
        let talk = talks::named(protocol);
        let (events, files) = saved(talk.frames(1..2));
        assert_eq!(events.last().map(String::as_str), Some("flour1.txt 10 CLOSED false"), "{protocol}");
        assert_eq!(files.last(), Some(&("fine flour".into(), false)), "{protocol}");
        if !talk.is_udp {
            steady(talk.port, &talk.turns(1..3), "fileinfo");
        }
    }
}

#[test]
fn real_programs_give_the_same_file_over_ftp_and_http2() {
    let first = |name: &str| {
        let seen = Seen::with(
            engine().module(|_| EveLog::new().only(["fileinfo"]).file_hash(FileHash::Md5)),
            recording(name),
        );
        seen.values("fileinfo", &["/fileinfo/filename", "/fileinfo/size", "/fileinfo/md5"]).remove(0)
    };
    assert!(first("ftp").starts_with("note.txt 23 ") && !first("ftp").ends_with('-'));
    assert_eq!(format!("/{}", first("ftp")), first("http2"));
}

#[test]
fn a_download_is_decompressed_and_its_ranges_are_joined() {
    let compressed = Tcp::open(80)
        .client(GET)
        .server(download("200 OK\r\nContent-Encoding: gzip", gzip(b"fine flour")))
        .close()
        .take();
    let mut ranges = Tcp::open(80);
    ranges.client(GET).server(download("206 Part\r\nContent-Range: bytes 0-4/10", "fine "));
    ranges.client(GET).server(download("206 Part\r\nContent-Range: bytes 5-9/10", "flour"));
    for frames in [compressed, ranges.close().take()] {
        assert_eq!(
            saved(frames),
            (vec!["/flour1.txt 10 CLOSED false".into()], vec![("fine flour".into(), false)])
        );
    }
}

#[test]
fn a_file_with_a_gap_or_without_its_end_is_partial() {
    let whole = download("200 OK", "fine flour");
    let start = &whole[..whole.len() - 6];
    let gapped = Tcp::open(80).client(GET).server(start).unseen(Server, 1).server("flour").close().take();
    assert_eq!(
        saved(gapped),
        (vec!["/flour1.txt 10 TRUNCATED true".into()], vec![("fineflour".into(), true)])
    );
    let cut = Tcp::open(80).client(GET).server(start).close().take();
    assert_eq!(saved(cut), (vec!["/flour1.txt 4 TRUNCATED false".into()], vec![("fine".into(), true)]));
}

#[test]
fn a_form_gives_its_files_and_a_name_from_the_wire_names_nothing_on_disk() {
    let part = |name: &str, text: &str| {
        format!("--edge\r\nContent-Disposition: form-data; {name}\r\n\r\n{text}\r\n")
    };
    let form =
        part("name=a", "a field") + &part("name=b; filename=\"../flour.txt\"", "fine flour") + "--edge--\r\n";
    let head = format!(
        "POST / HTTP/1.1\r\nContent-Type: multipart/form-data; boundary=edge\r\nContent-Length: {}\r\n\r\n",
        form.len()
    );
    let (events, files) = saved(Tcp::open(80).client(head + &form).close().take());
    assert_eq!(
        (events, files),
        (vec!["../flour.txt 10 CLOSED false".into()], vec![("fine flour".into(), false)])
    );
}

#[test]
fn rules_see_the_files_of_every_protocol() {
    for protocol in ["smtp", "pop3", "smb", "nfs", "tftp"] {
        let cases = r#"
            + P: file.data; content:"fine flour";
            - P: file.data; content:"ZmluZSBm";
            + P: file.name; content:"flour1"; fileext:"txt"; filesize:10;
            - P: filesize:>10;
            + P: file.magic; content:"ASCII text";
            - P: filename:"sugar";
        "#;
        check(talks::named(protocol).frames(1..2), &cases.replace("P:", &format!("{protocol}:")));
    }
}

#[test]
fn a_rule_stops_a_file_before_it_arrives_whole() {
    let response = download("200 OK", "fine flour");
    let (start, end) = response.split_at(response.len() - 5);
    let conversation = Conversation::tcp(80).client(GET).server(start).server(end).close();
    for (rule, is_whole) in [("filesize:10;", false), ("filesize:11;", true), (r#"fileext:"txt";"#, false)] {
        let transcript = conversation.run(with(&written([format!("drop http: {rule}").as_str()]))).unwrap();
        assert_eq!(transcript.received(Direction::ToClient) == response, is_whole, "{rule}");
    }
}

#[test]
fn nfs_records_may_come_in_fragments() {
    let fragmented = |turns: &[(Sender, Vec<u8>)], size: usize| -> Vec<(Sender, Vec<u8>)> {
        let mut unread = [Vec::new(), Vec::new()];
        let recut = |(sender, bytes): &(Sender, Vec<u8>)| {
            let (unread, mut out) = (&mut unread[*sender as usize], Vec::new());
            unread.extend(bytes);
            while let Some(mark) = unread.first_chunk()
                && let len = (u32::from_be_bytes(*mark) & 0x7FFF_FFFF) as usize
                && unread.len() >= 4 + len
            {
                let record: Vec<u8> = unread.drain(..4 + len).skip(4).collect();
                for (number, fragment) in (1..).zip(record.chunks(size)) {
                    let last = if number * size >= len { 0x8000_0000 } else { 0 };
                    out.extend((last | fragment.len() as u32).to_be_bytes().iter().chain(fragment));
                }
            }
            (*sender, out)
        };
        turns.iter().map(recut).collect()
    };
    let mut large = talks::named("nfs").turns(0..1);
    let reply = &mut large.last_mut().unwrap().1;
    reply.truncate(reply.len() - 24);
    let data: String = (0..50_000).map(|number| format!("{number:7}\n")).collect();
    reply.extend([400_000, 1, 400_000].into_iter().flat_map(u32::to_be_bytes).chain(data.bytes()));
    let mark = (0x8000_0000 | (reply.len() as u32 - 4)).to_be_bytes();
    reply[..4].copy_from_slice(&mark);

    let mut files = 0;
    for turns in conversations("nfs").into_iter().chain([large]) {
        let expected = saved(plain(2049, &turns));
        for size in [20, 4000, 150_000] {
            assert!(saved(plain(2049, &fragmented(&turns, size))) == expected, "{size}");
        }
        files += expected.1.iter().filter(|(text, is_partial)| text.len() > 10_000 && !is_partial).count();
    }
    assert_eq!(files, 4);
}
