//! A minimal HTTP server for the metrics. Each client has a thread and one deadline.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::{Duration, Instant};

const MAX_REQUEST_BYTES: usize = 8 * 1024;
const CLIENT_TIME: Duration = Duration::from_secs(10);
/// The most clients. One more displaces the oldest, so stalled ones cannot lock a scraper out.
const MAX_CLIENTS: usize = 16;

/// Answers `GET /metrics` for ever.
pub fn serve(listener: &TcpListener, render: impl Fn() -> String + Sync) {
    let (mut clients, render) = (VecDeque::<Weak<TcpStream>>::new(), &render);
    thread::scope(|scope| {
        for stream in listener.incoming() {
            let Ok(stream) = stream.map(Arc::new) else {
                thread::sleep(Duration::from_millis(100));
                continue;
            };
            clients.retain(|client| client.strong_count() > 0);
            clients.push_back(Arc::downgrade(&stream));
            if clients.len() > MAX_CLIENTS
                && let Some(oldest) = clients.pop_front().and_then(|oldest| oldest.upgrade())
            {
                _ = oldest.shutdown(Shutdown::Both);
            }
            // A failed answer affects only that client.
            _ = thread::Builder::new().spawn_scoped(scope, move || _ = answer(&stream, render));
        }
    });
}

fn answer(mut stream: &TcpStream, render: impl Fn() -> String) -> io::Result<()> {
    let started = Instant::now();
    // Once the time is up, setting a time-out of zero fails.
    let time_left = || Some(CLIENT_TIME.saturating_sub(started.elapsed()));
    let (mut request, mut len) = ([0; MAX_REQUEST_BYTES], 0);
    let is_whole = |head: &[u8]| head.ends_with(b"\n\r\n") || head.ends_with(b"\n\n");
    while !is_whole(&request[..len]) {
        stream.set_read_timeout(time_left())?;
        match stream.read(&mut request[len..])? {
            0 => return Err(ErrorKind::UnexpectedEof.into()),
            more => len += more,
        }
    }
    let target =
        request.strip_prefix(b"GET ").and_then(|it| it.split(|b| b" ?".contains(b)).next());
    let (status, body) = match target {
        Some(b"/metrics") => ("200 OK", render()),
        _ => ("404 Not Found", "See /metrics\n".into()),
    };
    let head = format!(
        "HTTP/1.1 {status}\r\nContent-Type: text/plain; version=0.0.4\r\n\
         Content-Length: {}\r\nConnection: close\r\n\r\n",
        body.len()
    );
    for mut rest in [head.as_bytes(), body.as_bytes()] {
        while !rest.is_empty() {
            stream.set_write_timeout(time_left())?;
            rest = &rest[stream.write(rest)?..];
        }
    }
    Ok(())
}
