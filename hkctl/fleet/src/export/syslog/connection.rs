//! One connection to a syslog server.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr, TcpStream, ToSocketAddrs, UdpSocket};
use std::os::unix::net::UnixDatagram;
use std::sync::Arc;
use std::time::Duration;

use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ClientConnection, StreamOwned};

use super::Destination;

pub const TIMEOUT: Duration = Duration::from_secs(20);
/// How long a server has to close the connection after we have.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(3);

pub enum Connection {
    Tls(Box<StreamOwned<ClientConnection, TcpStream>>),
    Tcp(TcpStream),
    Udp(UdpSocket),
    Unix(UnixDatagram),
}

impl Connection {
    pub fn open(destination: &Destination, tls: Option<&Arc<ClientConfig>>) -> io::Result<Self> {
        match destination {
            Destination::Tls(address) => {
                let host = address.rsplit_once(':').map_or("", |(host, _)| host);
                let name = ServerName::try_from(host.trim_matches(['[', ']']).to_owned());
                let config = tls.ok_or(ErrorKind::InvalidInput)?.clone();
                let session = ClientConnection::new(config, name.map_err(io::Error::other)?);
                let (mut session, mut stream) =
                    (session.map_err(io::Error::other)?, dial(address)?);
                session.complete_io(&mut stream)?;
                Ok(Self::Tls(Box::new(StreamOwned::new(session, stream))))
            }
            Destination::Tcp(address) => dial(address).map(Self::Tcp),
            Destination::Udp(address) => connect_udp(address).map(Self::Udp),
            Destination::Unix(path) => {
                let socket = UnixDatagram::unbound()?;
                socket.set_write_timeout(Some(TIMEOUT))?;
                socket.connect(path).map(|()| Self::Unix(socket))
            }
        }
    }

    /// Sends one datagram, or any part of a stream.
    pub fn send(&mut self, bytes: &[u8]) -> io::Result<()> {
        match self {
            Self::Tls(stream) => stream.write_all(bytes).and_then(|()| stream.flush()),
            Self::Tcp(stream) => stream.write_all(bytes),
            Self::Udp(socket) => socket.send(bytes).map(drop),
            Self::Unix(socket) => socket.send(bytes).map(drop),
        }
    }

    fn stream(&self) -> Option<&TcpStream> {
        match self {
            Self::Tls(stream) => Some(&stream.sock),
            Self::Tcp(stream) => Some(stream),
            Self::Udp(_) | Self::Unix(_) => None,
        }
    }

    /// Whether the server has closed the connection. Anything that it sends is ignored.
    fn has_ended(&mut self) -> io::Result<bool> {
        let mut ignored = [0; 512];
        let read = match self {
            Self::Tls(stream) => stream.read(&mut ignored),
            Self::Tcp(stream) => stream.read(&mut ignored),
            Self::Udp(_) | Self::Unix(_) => return Ok(false),
        };
        match read {
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(false),
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => Ok(true),
            read => Ok(read? == 0),
        }
    }

    /// Fails if the server has closed the connection. A write would not show that: the first one
    /// succeeds.
    pub fn check(&mut self) -> io::Result<()> {
        self.stream().map(|stream| stream.set_nonblocking(true)).transpose()?;
        if self.has_ended()? {
            return Err(io::Error::other("the server closed the connection"));
        }
        self.stream().map_or(Ok(()), |stream| stream.set_nonblocking(false))
    }

    /// Closes the connection. It is an error if the server resets it, which means that it left
    /// something unread.
    pub fn close(mut self) -> io::Result<()> {
        if let Self::Tls(stream) = &mut self {
            stream.conn.send_close_notify();
            stream.flush()?;
        }
        let Some(stream) = self.stream() else { return Ok(()) };
        stream.shutdown(Shutdown::Write)?;
        stream.set_read_timeout(Some(CLOSE_TIMEOUT))?;
        self.has_ended().map(drop)
    }
}

fn dial(address: &str) -> io::Result<TcpStream> {
    let stream = hk_wire::tcp::connect(address, TIMEOUT)?;
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(TIMEOUT))?;
    stream.set_write_timeout(Some(TIMEOUT))?;
    // Without it, the kernel would try a server that has vanished for a quarter of an hour.
    rustix::net::sockopt::set_tcp_user_timeout(&stream, TIMEOUT.as_millis() as u32)?;
    Ok(stream)
}

/// A socket for the first of the name's addresses to which this machine has a route.
fn connect_udp(name: &str) -> io::Result<UdpSocket> {
    let connect = |address: SocketAddr| {
        let socket = match address {
            SocketAddr::V4(_) => UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?,
            SocketAddr::V6(_) => UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0))?,
        };
        socket.connect(address).map(|()| socket)
    };
    let none = Err(io::Error::other(format!("{name} has no address")));
    name.to_socket_addrs()?.fold(none, |result, address| result.or_else(|_| connect(address)))
}
