//! The way from a host to the recorder, which a test can cut, hold up and listen to.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex};
use std::thread;

#[derive(Clone, Copy, PartialEq)]
pub enum Weather {
    Clear,
    /// Connections stay, and no byte gets through until it clears.
    Held,
    /// Connections end, and new ones are hung up on.
    Cut,
}

struct State {
    weather: Weather,
    recorder: SocketAddr,
    open: Vec<TcpStream>,
    /// All that the host has sent on its latest connection.
    overheard: Vec<u8>,
}

#[derive(Clone)]
pub struct Network {
    pub address: SocketAddr,
    state: Arc<(Mutex<State>, Condvar)>,
}

impl Network {
    pub fn to(recorder: SocketAddr) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let state =
            State { weather: Weather::Clear, recorder, open: Vec::new(), overheard: Vec::new() };
        let address = listener.local_addr().unwrap();
        let network = Self { address, state: Arc::new((Mutex::new(state), Condvar::new())) };
        let served = network.clone();
        thread::spawn(move || listener.incoming().flatten().for_each(|host| served.join(host)));
        network
    }

    fn join(&self, host: TcpStream) {
        let mut state = self.state.0.lock().unwrap();
        let recorder = (state.weather != Weather::Cut).then(|| TcpStream::connect(state.recorder));
        let Some(Ok(recorder)) = recorder else { return };
        state.overheard.clear();
        for (from, to, is_hosts) in [(&host, &recorder, true), (&recorder, &host, false)] {
            let (from, to, network) =
                (from.try_clone().unwrap(), to.try_clone().unwrap(), self.clone());
            _ = to.set_nodelay(true);
            thread::spawn(move || network.carry(from, to, is_hosts));
        }
        state.open.extend([host, recorder]);
    }

    fn carry(&self, mut from: TcpStream, mut to: TcpStream, is_hosts: bool) {
        let ((state, changed), mut buffer) = (&*self.state, vec![0; 64 * 1024]);
        while let Ok(len @ 1..) = from.read(&mut buffer) {
            let is_held = |state: &mut State| state.weather == Weather::Held;
            let mut state = changed.wait_while(state.lock().unwrap(), is_held).unwrap();
            if is_hosts && state.overheard.len() < 1 << 20 {
                state.overheard.extend(&buffer[..len]);
            }
            drop(state);
            if to.write_all(&buffer[..len]).is_err() {
                break;
            }
        }
        _ = to.shutdown(Shutdown::Write);
    }

    pub fn set(&self, weather: Weather) {
        let mut state = self.state.0.lock().unwrap();
        state.weather = weather;
        if weather == Weather::Cut {
            state.open.drain(..).for_each(|stream| _ = stream.shutdown(Shutdown::Both));
        }
        self.state.1.notify_all();
    }

    /// Follows a recorder that has started again.
    pub fn lead_to(&self, recorder: SocketAddr) {
        self.state.0.lock().unwrap().recorder = recorder;
    }

    pub fn overheard(&self) -> Vec<u8> {
        self.state.0.lock().unwrap().overheard.clone()
    }
}
