//! Lets through only HTTP, TLS, QUIC and DNS for the domains in a file, and ICMP. SIGHUP reads the file again.
//!
//! `cargo run --example egress_filter -- examples/rules/allowed.txt examples/captures/sample.pcap`

mod place;

use std::sync::Arc;

use anyhow::{Result, bail};
use flowmill::{Context, Direction, Engine, Interest, Message, Module, Transport, Verdict, modules::Latest};
use flowmill::{dns::DnsMessage, http::HttpExchange, quic::QuicHello, tls::TlsHandshake};

const FORBIDDEN: &str = "HTTP/1.1 403 Forbidden\r\nContent-Length: 8\r\nConnection: close\r\n\r\nBlocked\n";

/// Each domain has a dot in front, so that it matches whole labels.
struct EgressFilter(Latest<Vec<String>>);

impl Module for EgressFilter {
    type FlowState = ();

    fn interest(&self) -> Interest {
        Interest::flows()
            .heads::<HttpExchange>()
            .heads::<TlsHandshake>()
            .heads::<QuicHello>()
            .heads::<DnsMessage>()
    }

    fn on_protocol(&mut self, cx: &mut Context<'_, Self>) -> Verdict {
        if matches!(cx.flow.protocol(), Some("http" | "tls" | "quic" | "dns"))
            || cx.flow.transport().is_icmp()
        {
            return Verdict::Pass;
        }
        cx.output.line(format_args!("refused {}: {}", cx.flow, cx.flow.protocol().unwrap_or("unknown")));
        Verdict::Reject
    }

    fn on_head(&mut self, cx: &mut Context<'_, Self>, message: &dyn Message, _: Direction) -> Verdict {
        let dns = message.downcast_ref::<DnsMessage>().filter(|dns| dns.questions().len() == 1);
        let name: Option<&[u8]> = (message.downcast_ref().and_then(HttpExchange::host))
            .or(message.downcast_ref().and_then(TlsHandshake::sni))
            .or(message.downcast_ref().and_then(QuicHello::sni))
            .or(dns.and_then(|dns| Some(dns.questions().next()?.name)));
        let name = format!(".{}", name.unwrap_or_default().escape_ascii()).to_ascii_lowercase();
        if self.0.iter().any(|domain| name.ends_with(domain)) {
            return Verdict::Pass;
        }
        cx.output.line(format_args!("refused {}: {}", cx.flow, &name[1..]));
        match (cx.flow.protocol(), cx.packet().map(|packet| packet.payload())) {
            (Some("http"), _) => cx.reply_to(Direction::ToServer, FORBIDDEN),
            // The query goes back as a response with the code REFUSED.
            (Some("dns"), Some(&[high, low, flags @ ..0x80, _, ref rest @ ..]))
                if cx.flow.transport() == Transport::UDP =>
            {
                cx.reply([&[high, low, flags | 0x80, 5], rest].concat())
            }
            _ => Verdict::Reject,
        }
    }

    fn is_stale(&self) -> bool {
        self.0.is_stale()
    }

    fn refresh(&mut self, _: &mut [()]) {
        self.0.refresh();
    }
}

fn read_domains(path: &str) -> Result<Arc<Vec<String>>> {
    let text = std::fs::read_to_string(path)?.to_ascii_lowercase();
    let lines =
        text.trim_start_matches('\u{feff}').split(['\r', '\n']).filter_map(|line| line.split('#').next());
    Ok(Arc::new(lines.flat_map(str::split_whitespace).map(|domain| format!(".{domain}")).collect()))
}

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [path, place @ ..] = &arguments[..] else { bail!("usage: egress_filter DOMAINS PLACE") };
    let domains = Latest::new(read_domains(path)?);
    #[cfg(unix)]
    {
        let mut signals = signal_hook::iterator::Signals::new([signal_hook::consts::SIGHUP])?;
        let (path, mut domains) = (path.clone(), domains.clone());
        std::thread::spawn(move || {
            for _ in signals.forever() {
                read_domains(&path)
                    .map_or_else(|error| eprintln!("{path}: {error}"), |read| domains.replace(read));
            }
        });
    }
    place::run(Engine::builder().module(move |_| EgressFilter(domains.clone())), place)
}
