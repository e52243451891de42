//! Saves the HTTP downloads of one media type, decompressed. It shows a module with state for each flow.
//!
//! `cargo run --example extract_files -- examples/captures/sample.pcap text/html target/pages`

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Result, bail};
use flowmill::http::HttpExchange;
use flowmill::{Body, Context, Direction, Engine, Interest, Module, PcapFile, Verdict};

#[derive(Clone)]
struct Extractor {
    media_type: String,
    folder: PathBuf,
    saved: u64,
}

#[derive(Default)]
struct Downloads {
    count: u32,
    /// Only the path is kept, since there may be more downloads under way than open files allowed.
    current: Option<PathBuf>,
}

impl Extractor {
    fn save(&mut self, cx: &mut Context<'_, Self>, http: &HttpExchange, body: &Body<'_>) -> io::Result<()> {
        let path = match cx.state.current.take() {
            Some(path) => path,
            None => {
                // A name from the wire could lead out of the folder, so the flow's id is used.
                cx.state.count += 1;
                let path = self.folder.join(format!("{}-{}", cx.flow.id(), cx.state.count));
                File::create(&path)?;
                path
            }
        };
        OpenOptions::new().append(true).open(&path)?.write_all(body.bytes)?;
        if body.is_last {
            self.saved += 1;
            cx.output.line(format_args!("{}  {http}", path.display()));
        } else {
            cx.state.current = Some(path);
        }
        Ok(())
    }
}

impl Module for Extractor {
    type FlowState = Downloads;

    fn interest(&self) -> Interest {
        Interest::flows().bodies::<HttpExchange>().passively()
    }

    fn on_body(&mut self, cx: &mut Context<'_, Self>, body: &Body<'_>) -> Verdict {
        if let Some(http) = body.message.downcast_ref::<HttpExchange>()
            && body.direction == Direction::ToClient
            && http.content_type().is_some_and(|kind| kind.eq_ignore_ascii_case(self.media_type.as_bytes()))
        {
            self.save(cx, http, body).unwrap_or_else(|error| cx.fail(error));
        }
        Verdict::Pass
    }
}

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [capture, media_type, folder] = &arguments[..] else {
        bail!("usage: extract_files CAPTURE MEDIA_TYPE FOLDER")
    };
    fs::create_dir_all(folder)?;
    let extractor = Extractor { media_type: media_type.clone(), folder: folder.into(), saved: 0 };
    let report = Engine::builder()
        .module(move |_pipeline| extractor.clone())
        .output(io::stdout())
        .run(PcapFile::open(capture)?)?;
    println!("{} saved", report.modules::<Extractor>().map(|extractor| extractor.saved).sum::<u64>());
    Ok(())
}
