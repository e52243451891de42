//! Folders, compressed captures, and files that change while they are read.

use std::io::Write;
use std::path::Path;

use flowmill::{CaptureFault, Error, PcapFile};
use flowmill_traffic::{Capture, Sender::Client, datagram, workload};

use crate::support::{Seen, engine, gzip, zstd};

fn lz4(bytes: &[u8]) -> Vec<u8> {
    let info = lz4_flex::frame::FrameInfo::new().content_checksum(true);
    let mut encoder = lz4_flex::frame::FrameEncoder::with_frame_info(info, Vec::new());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn xz(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = lzma_rust2::XzWriter::new(Vec::new(), lzma_rust2::XzOptions::with_preset(0)).unwrap();
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn bzip2(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = bzip2::write::BzEncoder::new(Vec::new(), bzip2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

type Compress = fn(&[u8]) -> Vec<u8>;
const COMPRESSORS: [(&str, Compress); 5] =
    [("gzip", gzip), ("zstd", zstd), ("lz4", lz4), ("xz", xz), ("bzip2", bzip2)];

/// A capture of one datagram to `port`, so many seconds in.
fn one_packet(port: u16) -> Vec<u8> {
    Capture::of([]).wait(port.into()).then([datagram(Client, port, "hello")]).pcap()
}

fn put(folder: impl AsRef<Path>, name: &str, bytes: &[u8]) -> std::path::PathBuf {
    let path = folder.as_ref().join(name);
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(&path, bytes).unwrap();
    path
}

#[test]
fn compressed_files_give_the_same_as_plain_ones() {
    let capture = workload::web(10);
    let (file, expected) = (capture.pcap(), Seen::capture(&capture).events);
    let (front, back) = file.split_at(file.len() / 3);
    for (name, compress) in COMPRESSORS {
        for packed in [compress(&file), [compress(front), compress(&[]), compress(back)].concat()] {
            let seen = Seen::with(engine(), PcapFile::from_bytes(packed).unwrap());
            assert!(seen.events == expected && seen.report.warnings.is_empty(), "{name}: {:?}", seen.report);
        }
    }
}

#[test]
fn a_flipped_bit_or_a_cut_in_a_compressed_file_is_never_silent() {
    let file = workload::chatty(2).pcap();
    let read = |packed: Vec<u8>| {
        let mut frames = Vec::new();
        let warnings = PcapFile::from_bytes(packed).and_then(|source| {
            source.for_each(|frame| {
                frames.push((frame.time, frame.bytes.to_vec()));
                Ok(())
            })
        });
        (frames, warnings.unwrap_or_else(|error| vec![error.to_string()]))
    };
    let expected = read(file.clone()).0;
    for (name, compress) in COMPRESSORS {
        let packed = compress(&file);
        for at in (0..packed.len()).step_by(packed.len() / 40) {
            let mut flipped = packed.clone();
            flipped[at] ^= 1 << (at % 8);
            for (frames, said) in [read(flipped), read(packed[..at].to_vec())] {
                assert!(frames == expected || !said.is_empty(), "{name} at {at}");
                assert!(said.iter().all(|line| !line.contains(['{', '('])), "{name}: {said:?}");
            }
        }
    }
}

#[cfg(unix)]
#[test]
fn sub_folders_are_read_and_no_file_twice() {
    let folder = tempfile::tempdir().unwrap();
    put(&folder, "monday/night/a", &one_packet(2));
    put(&folder, "tuesday/a", &xz(&one_packet(1)));
    std::os::unix::fs::symlink("tuesday", folder.path().join("latest")).unwrap();
    std::os::unix::fs::symlink("..", folder.path().join("monday/up")).unwrap();
    let seen = Seen::with(engine(), PcapFile::open(&folder).unwrap());
    assert_eq!(seen.values("flow", &["/dest_port", "/flow/pkts_toserver"]), ["1 1", "2 1"]);
}

#[test]
fn among_several_captures_an_empty_or_vanished_one_is_a_warning() {
    for pipelines in [1, 3] {
        let folder = tempfile::tempdir().unwrap();
        let paths = [1, 2, 3, 4].map(|port| put(&folder, &format!("file{port}"), &one_packet(port)));
        let empty = put(&folder, "file5", b"");
        let source = PcapFile::open_all(paths.iter().chain([&empty])).unwrap();
        std::fs::remove_file(&paths[1]).unwrap();
        std::fs::write(&paths[2], "").unwrap();
        let report = engine().pipelines(pipelines).pin(false).run(source).unwrap();
        assert_eq!((report.packets, report.warnings.len()), (2, 3), "{:?}", report.warnings);
        assert!(report.warnings.iter().all(|warning| warning.ends_with("so it is left out")));
        assert!(matches!(PcapFile::open_all([&empty, &empty]).unwrap_err().fault(), CaptureFault::Empty));
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_file_that_shrinks_while_it_is_read_is_an_error() {
    let folder = tempfile::tempdir().unwrap();
    let path = put(&folder, "capture", &workload::chatty(500).pcap());
    let truncate = |_: flowmill::CapturedFrame<'_>| {
        std::fs::File::options().write(true).open(&path).unwrap().set_len(5000).unwrap();
        Ok::<(), flowmill::CaptureError>(())
    };
    let error = PcapFile::open(&path).unwrap().for_each(truncate).unwrap_err();
    assert!(matches!(error.fault(), CaptureFault::Shrank) && error.path() == path, "{error}");
}

#[test]
fn only_so_many_compressed_files_may_overlap_in_time() {
    let run = |seconds_apart: u64| {
        let folder = tempfile::tempdir().unwrap();
        for number in 0..513 {
            let packet = || [datagram(Client, 7, "hello")];
            let capture = Capture::of([]).wait(number * seconds_apart).then(packet()).wait(1).then(packet());
            put(&folder, &number.to_string(), &gzip(&capture.pcap()));
        }
        engine().pipelines(1).pin(false).run(PcapFile::open(&folder).unwrap())
    };
    assert_eq!(run(2).unwrap().packets, 1026);
    let Err(Error::Capture(error)) = run(0) else { panic!("they were all opened") };
    assert!(matches!(error.fault(), CaptureFault::TooManyCompressed(512)));
}
