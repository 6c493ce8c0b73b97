//! Events as RFC 5424 messages whose text is the JSON record.

use std::io::{self, BufWriter, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream, ToSocketAddrs, UdpSocket};
use std::os::unix::net::UnixDatagram;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use hk_event::search::texts;
use hk_event::{Alarm, Bytes, Event, Kind, json, rfc3339};

use crate::export::Sink;

/// Below rsyslog's default limit. Past that it splits a message, and reads the rest, which a host
/// chose, as a message of its own.
pub const DEFAULT_MAX_BYTES: usize = 8000;

const DEFAULT_PORT: u16 = 514;
const TIME_OUT: Duration = Duration::from_secs(30);

/// The facility "log audit".
const FACILITY: u8 = 13;

/// One message without framing, in printable ASCII. Past `max_bytes`, its longest strings are cut
/// and the record says `truncated`.
pub fn message(event: &Event, max_bytes: usize) -> String {
    let mut message = whole_message(event);
    let mut longest = max_bytes;
    while message.len() > max_bytes && longest > 0 {
        longest = longest * 3 / 4;
        message = whole_message(&shortened(event, longest));
    }
    message
}

fn whole_message(event: &Event) -> String {
    let severity = match (Alarm::of(event), event.kind) {
        (Some(Alarm::Violation | Alarm::Tamper), _) => 1,
        (Some(_), _) => 2,
        _ if !event.verified => 3,
        (_, Kind::Syscall | Kind::App | Kind::Net) => 6,
        _ => 5,
    };
    let priority = FACILITY * 8 + severity;
    // The format allows six decimals.
    let time = &rfc3339(event.time)[..26];
    let printable = |c: char| if c.is_ascii_graphic() { c } else { '_' };
    let host: String = event.host.name.chars().map(printable).take(255).collect();
    let host = if host.is_empty() { "-" } else { &host };
    let pid = event.pid().map_or("-".into(), |pid| pid.to_string());
    let mut message =
        format!("<{priority}>1 {time}Z {host} hitchhiker {pid} {} - ", event.kind.name());

    // Text in UTF-8 would have to start with a byte-order mark, which JSON parsers refuse.
    let mut record = Vec::new();
    json::write(event, &mut record);
    for character in String::from_utf8_lossy(record.trim_ascii_end()).chars() {
        if character.is_ascii() {
            message.push(character);
        } else {
            let mut units = [0; 2];
            let units = character.encode_utf16(&mut units);
            message.extend(units.iter().map(|unit| format!("\\u{unit:04x}")));
        }
    }
    message
}

/// With no string, nor the arguments together, over `longest` bytes.
fn shortened(event: &Event, longest: usize) -> Event {
    let cut = |text: &[u8], len: usize| -> Bytes {
        let len = str::from_utf8(text).map_or(len, |text| text.floor_char_boundary(len));
        text[..len.min(text.len())].into()
    };
    let mut event = Event { truncated: true, ..event.clone() };
    texts::rewrite(&mut event, |_, text| (text.len() > longest).then(|| cut(text, longest)));
    if let Some(argv) = &mut event.argv {
        let within = |room: &mut usize, arg: &Bytes| {
            let kept = (*room > 0).then(|| cut(arg, *room));
            *room = room.saturating_sub(arg.len() + 1);
            kept
        };
        *argv = argv.iter().scan(longest, within).collect();
    }
    event
}

/// `tcp://HOST[:PORT]`, `udp://HOST[:PORT]` or `unix:///PATH`. A bare `HOST[:PORT]` is TCP.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Destination {
    Tcp(String),
    Udp(String),
    Unix(PathBuf),
}

impl Destination {
    /// One URL for all the ways to spell it. It looks up no name, since addresses change.
    pub fn canonical(&self) -> String {
        let plain = |address: &str| {
            let (host, port) = address.rsplit_once(':').unwrap_or((address, ""));
            let host = host.trim_matches(['[', ']', '.']).to_lowercase();
            let host = match host.parse::<IpAddr>().map(|ip| ip.to_canonical()) {
                Ok(ip) if ip == Ipv4Addr::LOCALHOST || ip == Ipv6Addr::LOCALHOST => {
                    "localhost".into()
                }
                Ok(IpAddr::V6(ip)) => format!("[{ip}]"),
                Ok(ip) => ip.to_string(),
                Err(_) => host,
            };
            format!("{host}:{}", port.parse::<u16>().unwrap_or(DEFAULT_PORT))
        };
        match self {
            Self::Tcp(address) => format!("tcp://{}", plain(address)),
            Self::Udp(address) => format!("udp://{}", plain(address)),
            Self::Unix(path) => {
                // The socket itself comes and goes with its server, so only its folder is resolved.
                let folder = path.parent().and_then(|folder| folder.canonicalize().ok());
                let real = folder.zip(path.file_name()).map(|(folder, name)| folder.join(name));
                format!("unix://{}", real.unwrap_or_else(|| path.components().collect()).display())
            }
        }
    }
}

impl FromStr for Destination {
    type Err = &'static str;

    fn from_str(typed: &str) -> Result<Self, Self::Err> {
        let (scheme, rest) = typed.split_once("://").unwrap_or(("tcp", typed));
        let host = rest.trim_end_matches('/');
        let address = match host.rsplit_once(':').filter(|_| !host.ends_with(']')) {
            Some((_, port)) => port.parse::<u16>().ok().map(|_| host.to_owned()),
            None => (!host.is_empty()).then(|| format!("{host}:{DEFAULT_PORT}")),
        };
        match (scheme.to_lowercase().as_str(), address) {
            ("tcp" | "unix", _) if rest.starts_with('/') => Ok(Self::Unix(rest.into())),
            ("tcp", Some(address)) => Ok(Self::Tcp(address)),
            ("udp", Some(address)) => Ok(Self::Udp(address)),
            _ => Err("give tcp://HOST:PORT, udp://HOST:PORT or unix:///PATH"),
        }
    }
}

enum Connection {
    Tcp(BufWriter<TcpStream>),
    Udp(UdpSocket),
    Unix(UnixDatagram),
}

impl Connection {
    fn open(destination: &Destination) -> io::Result<Self> {
        match destination {
            Destination::Tcp(address) => first_that_works(address, |address| {
                let stream = TcpStream::connect_timeout(&address, TIME_OUT)?;
                stream.set_write_timeout(Some(TIME_OUT))?;
                Ok(Self::Tcp(BufWriter::new(stream)))
            }),
            Destination::Udp(address) => first_that_works(address, |address| {
                let socket = match address {
                    SocketAddr::V4(_) => UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?,
                    SocketAddr::V6(_) => UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0))?,
                };
                socket.connect(address).map(|()| Self::Udp(socket))
            }),
            Destination::Unix(path) => {
                let socket = UnixDatagram::unbound()?;
                socket.set_write_timeout(Some(TIME_OUT))?;
                socket.connect(path).map(|()| Self::Unix(socket))
            }
        }
    }

    fn send(&mut self, message: &str) -> io::Result<()> {
        match self {
            // RFC 6587's octet counting.
            Self::Tcp(stream) => write!(stream, "{} {message}", message.len()),
            Self::Udp(socket) => socket.send(message.as_bytes()).map(drop),
            Self::Unix(socket) => socket.send(message.as_bytes()).map(drop),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        let Self::Tcp(stream) = self else { return Ok(()) };
        stream.flush()?;
        // The first write to a server that has gone succeeds, so look for its goodbye.
        let stream = stream.get_ref();
        stream.set_nonblocking(true)?;
        let answer = stream.peek(&mut [0]);
        stream.set_nonblocking(false)?;
        match answer {
            Ok(0) => Err(io::Error::other("the syslog server closed the connection")),
            Err(error) if error.kind() != io::ErrorKind::WouldBlock => Err(error),
            _ => Ok(()),
        }
    }
}

fn first_that_works(
    address: &str,
    connect: impl Fn(SocketAddr) -> io::Result<Connection>,
) -> io::Result<Connection> {
    let none = Err(io::Error::other(format!("{address} has no address")));
    address.to_socket_addrs()?.fold(none, |result, address| result.or_else(|_| connect(address)))
}

/// Connects on first use, and again after an error.
pub struct Syslog {
    destination: Destination,
    max_bytes: usize,
    connection: Option<Connection>,
}

impl Syslog {
    pub fn new(destination: Destination, max_bytes: usize) -> Self {
        Self { destination, max_bytes, connection: None }
    }
}

impl Sink for Syslog {
    fn send(&mut self, event: &Event) -> io::Result<()> {
        let connection = self.connection.take();
        let mut connection = connection.map_or_else(|| Connection::open(&self.destination), Ok)?;
        connection.send(&message(event, self.max_bytes))?;
        self.connection = Some(connection);
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        let flushed = self.connection.as_mut().map_or(Ok(()), Connection::flush);
        flushed.inspect_err(|_| self.connection = None)
    }
}
