//! One connection from `hkctl`. The name that it asks for in TLS says which host's manager gets it.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use hk_wire::relay::{MAX_INBOUND_BYTES, State};
use hk_wire::tcp::Permit;
use hkd::manager::Connection;

use crate::host::Host;
use crate::lock;
use crate::registry::Registry;

/// How long a connection may be idle. `hkctl` connects again by itself.
const IDLE: Duration = Duration::from_secs(600);

pub fn serve(registry: &Registry, stream: Arc<TcpStream>, stranger: Permit) -> Result<()> {
    stream.set_read_timeout(Some(IDLE))?;
    stream.set_write_timeout(Some(IDLE))?;
    let hello = hk_wire::tcp::read_hello(&stream)?;
    let host = registry.host_by_name(hk_wire::tls::asked_name(&hello)).context("no such host")?;
    let peer = stream.peer_addr()?;
    let peer = SocketAddr::new(peer.ip().to_canonical(), peer.port());
    let mut connection = lock(&host.manager).accept(peer).context("TLS cannot start")?;
    let ended = exchange(&host, &mut connection, &stream, hello, stranger);
    lock(&host.manager).finish(connection);
    ended
}

fn exchange(
    host: &Host,
    connection: &mut Connection,
    stream: &Arc<TcpStream>,
    mut bytes: Vec<u8>,
    mut _permit: Permit,
) -> Result<()> {
    let mut state = State::Stranger;
    while !bytes.is_empty() {
        let answer = lock(&host.manager).receive(connection, &bytes);
        (&**stream).write_all(&answer.bytes)?;
        match (std::mem::replace(&mut state, answer.state), state) {
            (_, State::Closed) => break,
            (State::Stranger, State::Admitted) => _permit = host.administrators.enter(stream),
            _ => {}
        }
        bytes.resize(MAX_INBOUND_BYTES, 0);
        let len = (&**stream).read(&mut bytes)?;
        bytes.truncate(len);
    }
    Ok(())
}
