//! What the ends of Hitchhiker's TCP connections share, below TLS.

pub mod call;
mod limit;

use alloc::vec;
use alloc::vec::Vec;
use std::io::{self, Read};
use std::net::{TcpStream, ToSocketAddrs};
use std::time::Duration;

pub use limit::{ConnectionLimit, Permit};
use rustix::net::sockopt;

use crate::relay::MAX_INBOUND_BYTES;

/// Tries each address of `place` for at most `timeout`.
pub fn connect(place: impl ToSocketAddrs, timeout: Duration) -> io::Result<TcpStream> {
    let mut stream = Err(io::Error::other("the name has no address"));
    for address in place.to_socket_addrs()? {
        stream = stream.or_else(|_| TcpStream::connect_timeout(&address, timeout));
    }
    stream
}

/// Keeps a NAT from forgetting an idle connection, and ends one whose peer is gone for a minute.
pub fn keep_alive(stream: &TcpStream) -> io::Result<()> {
    sockopt::set_socket_keepalive(stream, true)?;
    sockopt::set_tcp_keepidle(stream, Duration::from_secs(25))?;
    sockopt::set_tcp_keepintvl(stream, Duration::from_secs(10))?;
    Ok(sockopt::set_tcp_keepcnt(stream, 4)?)
}

/// Reads a client's first TLS record: a header that ends in its length, and so many bytes.
pub fn read_hello(mut stream: &TcpStream) -> io::Result<Vec<u8>> {
    let mut hello = vec![0; 5];
    stream.read_exact(&mut hello)?;
    let len = usize::from(u16::from_be_bytes([hello[3], hello[4]]));
    if len >= MAX_INBOUND_BYTES - hello.len() {
        return Err(io::Error::other("that is not TLS"));
    }
    stream.take(len as u64).read_to_end(&mut hello)?;
    Ok(hello)
}
