//! An HTTP server that answers as a test tells it to.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};
use std::thread;

#[derive(Clone)]
pub struct Request {
    /// The request line and the headers, in lower case.
    pub head: String,
    pub body: Vec<u8>,
    pub status: u16,
}

pub struct Webhook {
    pub url: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Webhook {
    /// `answer` gets how many requests came before, and the body. It gives a status and a body.
    pub fn start(answer: impl Fn(usize, &[u8]) -> (u16, &'static [u8]) + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let requests = Arc::<Mutex<Vec<Request>>>::default();
        let seen = requests.clone();
        let serve = move |stream| {
            let (mut stream, mut head) = (BufReader::new(stream), String::new());
            while !head.ends_with("\r\n\r\n") {
                stream.read_line(&mut head).ok().filter(|&len| len > 0)?;
            }
            head.make_ascii_lowercase();
            let len = head.lines().find_map(|line| line.strip_prefix("content-length: "))?;
            let mut body = vec![0; len.parse().ok()?];
            stream.read_exact(&mut body).ok()?;
            let mut seen = seen.lock().unwrap();
            let (status, reply) = answer(seen.len(), &body);
            seen.push(Request { head, body, status });
            let head = format!(
                "HTTP/1.1 {status} X\r\nContent-Length: {}\r\nConnection: close\r\n\r\n",
                reply.len()
            );
            let stream: &mut std::net::TcpStream = stream.get_mut();
            stream.write_all(&[head.as_bytes(), reply].concat()).ok()
        };
        thread::spawn(move || listener.incoming().flatten().for_each(|stream| _ = serve(stream)));
        Self { url, requests }
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }

    /// The bodies that it answered with 200, joined.
    pub fn accepted(&self) -> String {
        let accepted = self.requests().into_iter().filter(|request| request.status == 200);
        accepted.map(|request| String::from_utf8_lossy(&request.body).into_owned()).collect()
    }
}
