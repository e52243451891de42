//! A sensor, and the networks that it is tried in.

use std::io::Read;
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use flowmill_traffic::lab::{Host, Process, Signal, run, wait_for};
use serde_json::Value;
use tempfile::TempDir;

pub const FLOWMILL: &str = env!("CARGO_BIN_EXE_flowmill");
pub const SERVER: &str = "10.9.0.130";

/// A folder for one test.
pub struct Folder(TempDir);

impl Folder {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) -> String {
        std::fs::write(self.path(name), bytes).unwrap();
        self.path(name).to_str().unwrap().into()
    }

    /// A key that only its owner can read.
    pub fn write_key(&self, byte: &str) -> String {
        let path = self.write(byte, byte.repeat(32));
        std::fs::set_permissions(&path, PermissionsExt::from_mode(0o600)).unwrap();
        path
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    /// The whole lines of a log.
    pub fn events(&self, name: &str) -> Vec<Value> {
        let text = self.read(name);
        text[..text.rfind('\n').unwrap_or(0)]
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    /// The events that `analyze` gives.
    pub fn analyze(&self, arguments: &str) -> Vec<Value> {
        run(Command::new(FLOWMILL)
            .current_dir(self)
            .args(["analyze", "-o", "analyzed"])
            .args(arguments.split(' ')));
        self.events("analyzed")
    }
}

impl AsRef<Path> for Folder {
    fn as_ref(&self) -> &Path {
        self.0.path()
    }
}

pub fn of_type<'a>(events: &'a [Value], event_type: &'a str) -> impl Iterator<Item = &'a Value> {
    events.iter().filter(move |event| event["event_type"] == event_type)
}

/// `flowmill`, writing `events`, `stats` and `messages` in a folder of its own.
pub struct Sensor {
    pub process: Process,
    pub folder: Folder,
}

impl Sensor {
    /// Returns once it takes packets.
    pub fn start(host: &Host, arguments: &str) -> Self {
        Self::launch(&mut host.command(FLOWMILL), arguments)
    }

    /// The same for a command that ends in `flowmill`.
    pub fn launch(command: &mut Command, arguments: &str) -> Self {
        let folder = Folder::new();
        command
            .current_dir(&folder)
            .args(arguments.split_whitespace())
            .args(["-o", "events", "--stats", "stats"]);
        let mut sensor = Self {
            process: Process::start(command.stderr(std::fs::File::create(folder.path("messages")).unwrap())),
            folder,
        };
        wait_for("the sensor", || {
            assert!(sensor.process.0.try_wait().unwrap().is_none(), "{}", sensor.folder.read("messages"));
            ["watching", "bridging", "deciding"]
                .iter()
                .any(|word| sensor.folder.read("messages").contains(word))
        });
        sensor
    }

    /// Returns its counters and its events.
    pub fn stop(mut self) -> (Value, Vec<Value>) {
        self.process.signal(Signal::TERM);
        assert!(self.process.wait().success(), "{}", self.folder.read("messages"));
        (self.folder.events("stats").remove(0), self.folder.events("events"))
    }

    /// Waits for a reload to end with these words, and for the pipelines to take it on.
    pub fn reload(&self, expected: &str) {
        let count = || self.folder.read("messages").matches(expected).count();
        let before = count();
        self.process.signal(Signal::HUP);
        wait_for(expected, || count() > before);
        std::thread::sleep(Duration::from_millis(1500));
    }

    pub fn proc_file(&self, name: &str) -> String {
        std::fs::read_to_string(format!("/proc/{}/{name}", self.process.0.id())).unwrap()
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    Bridge,
    Queue,
}

pub const MODES: [Mode; 2] = [Mode::Bridge, Mode::Queue];

/// A client, a middlebox whose interfaces are `west` and `east`, and a server with nginx.
pub struct Network {
    _nginx: Process,
    pub client: Host,
    pub middle: Host,
    pub server: Host,
    pub site: Folder,
    pub mode: Mode,
}

impl Network {
    pub fn new(mode: Mode) -> Self {
        let [client, middle, server] = Host::several();
        middle.link("east", &server, "wire", 2);
        Self::of(mode, [client, middle, server])
    }

    /// The server's side must be linked.
    pub fn of(mode: Mode, [client, middle, server]: [Host; 3]) -> Self {
        middle.link("west", &client, "wire", 2);
        if mode == Mode::Bridge {
            client.sh("ip address add 10.9.0.2/24 dev wire");
            server.sh(&format!("ip address add {SERVER}/24 dev wire"));
        } else {
            middle.sh("ip address add 10.9.0.1/25 dev west; ip address add 10.9.0.129/25 dev east
                echo 1 > /proc/sys/net/ipv4/ip_forward; iptables -t mangle -A FORWARD -j NFQUEUE --queue-num 3");
            client.sh("ip address add 10.9.0.2/25 dev wire; ip route add 10.9.0.128/25 via 10.9.0.1");
            server
                .sh(&format!("ip address add {SERVER}/25 dev wire; ip route add 10.9.0.0/25 via 10.9.0.129"));
        }
        let site = Folder::new();
        let nginx = serve(&server, &site);
        Self { _nginx: nginx, client, middle, server, site, mode }
    }

    pub fn inline(&self, options: &str) -> Sensor {
        let place = if self.mode == Mode::Bridge { "west east" } else { "--nfqueue 3" };
        Sensor::start(&self.middle, &format!("inline {place} --pipelines 2 {options}"))
    }

    /// What curl gets from `place`, which follows the server's address.
    pub fn curl(&self, place: &str, seconds: u32) -> Option<Vec<u8>> {
        let mut curl = self.client.command("curl");
        curl.args(["-sf", "--noproxy", "*", "-m", &seconds.to_string(), &format!("http://{SERVER}{place}")]);
        Some(curl.stderr(Stdio::inherit()).output().unwrap())
            .filter(|output| output.status.success())
            .map(|output| output.stdout)
    }

    pub fn serves(&self, place: &str, seconds: u32) -> bool {
        self.curl(place, seconds).is_some_and(|body| body == b"a small secret")
    }

    #[track_caller]
    pub fn assert_download_is_intact(&self) {
        let mut bytes = Vec::new();
        std::fs::File::open("/dev/urandom").unwrap().take(100_000_000).read_to_end(&mut bytes).unwrap();
        self.site.write("large", &bytes);
        assert!(self.curl("/large", 200) == Some(bytes), "{:?}", self.mode);
    }

    /// Both ends of a new connection to port 5001.
    pub fn pair(&self) -> [TcpStream; 2] {
        pair(&self.client, &self.server, SERVER)
    }

    /// A client's socket that is connected to the server's.
    pub fn datagram_sockets(&self) -> [UdpSocket; 2] {
        let sockets =
            [&self.client, &self.server].map(|host| host.within(|| UdpSocket::bind("0.0.0.0:7")).unwrap());
        sockets[0].connect((SERVER, 7)).unwrap();
        for socket in &sockets {
            socket.set_read_timeout(Some(Duration::from_secs(2))).unwrap();
        }
        sockets
    }

    pub fn connect(&self) -> TcpStream {
        let stream = self.client.within(|| TcpStream::connect((SERVER, 80))).unwrap();
        stream.set_nodelay(true).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(3))).unwrap();
        stream
    }
}

/// nginx on port 80 of all of a host's addresses. It serves `site`, and stores there what is sent with `PUT`.
pub fn serve(server: &Host, site: &Folder) -> Process {
    let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|kind| format!("{kind}_temp_path {kind};"))
        .concat();
    let settings = format!(
        "daemon off; master_process off; pid pid; error_log stderr crit; events {{}}
        http {{ {temporary} access_log access.log; client_max_body_size 0;
            server {{ listen 80; root .; dav_methods PUT; location /who {{ return 200 $server_addr; }} }} }}"
    );
    site.write("small", "a small secret");
    let nginx = Process::start(
        server
            .command("nginx")
            .arg("-p")
            .arg(site.path(""))
            .args(["-c", &site.write("nginx.conf", settings)]),
    );
    wait_for("nginx", || server.within(|| TcpStream::connect("127.0.0.1:80").is_ok()));
    nginx
}

/// Whether nginx answers a request that is sent in these segments.
pub fn is_answered(mut stream: &TcpStream, segments: &[&str]) -> bool {
    for segment in segments {
        std::io::Write::write_all(&mut stream, segment.as_bytes()).unwrap();
        std::thread::sleep(Duration::from_millis(100));
    }
    stream.read(&mut [0; 4096]).is_ok_and(|len| len > 0)
}

/// Both ends of a new connection to port 5001 of `address`.
pub fn pair(client: &Host, server: &Host, address: &str) -> [TcpStream; 2] {
    let listener = server.within(|| TcpListener::bind((address, 5001))).unwrap();
    let connect = || TcpStream::connect_timeout(&listener.local_addr().unwrap(), Duration::from_secs(10));
    let ends = [client.within(connect).unwrap(), listener.accept().unwrap().0];
    for end in &ends {
        end.set_nodelay(true).unwrap();
        end.set_read_timeout(Some(Duration::from_secs(3))).unwrap();
    }
    ends
}

/// All that a socket gets, and what ends that, unless it is a FIN. Silence is `WouldBlock`.
pub fn drain(mut stream: &TcpStream) -> (Vec<u8>, Option<std::io::ErrorKind>) {
    let mut bytes = Vec::new();
    let error = stream.read_to_end(&mut bytes).err().map(|error| error.kind());
    (bytes, error)
}

pub fn receive(socket: &UdpSocket) -> Option<Vec<u8>> {
    let mut bytes = vec![0; 1 << 16];
    socket.recv(&mut bytes).ok().map(|len| bytes[..len].to_vec())
}
