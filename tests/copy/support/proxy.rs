use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::SeqCst};

use super::wait_until;

/// What happens to a connection once the server has sent more than some number of bytes through the proxy.
#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    /// It is closed.
    Cut,
    /// It stays open and passes nothing more.
    Stall,
    /// It waits for [`Proxy::release`].
    Hold,
}

/// A loopback proxy in front of a test's own server. It lives until the tests end.
pub struct Proxy {
    pub port: u16,
    state: Arc<State>,
}

struct State {
    fault: Fault,
    every_bytes: u64,
    passed: AtomicU64,
    faults_left: AtomicU32,
    holding: AtomicBool,
}

/// Only a connection that is in the middle of rows is struck.
const STREAMING_BYTES: usize = 64 << 10;

impl Proxy {
    /// The fault strikes each time that `every_bytes` more have passed, up to `times` times.
    pub fn start(server_port: u16, fault: Fault, every_bytes: u64, times: u32) -> Proxy {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let state =
            Arc::new(State { fault, every_bytes, passed: 0.into(), faults_left: times.into(), holding: false.into() });
        let proxy = Proxy { port: listener.local_addr().unwrap().port(), state: state.clone() };
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let Ok(server) = TcpStream::connect(("127.0.0.1", server_port)) else { continue };
                [&client, &server].iter().for_each(|stream| stream.set_nodelay(true).unwrap());
                let (mut requests, mut to_server, state) =
                    (client.try_clone().unwrap(), server.try_clone().unwrap(), state.clone());
                std::thread::spawn(move || {
                    let _ = std::io::copy(&mut requests, &mut to_server);
                    let _ = to_server.shutdown(Shutdown::Both);
                });
                std::thread::spawn(move || state.relay(server, client));
            }
        });
        proxy
    }

    pub fn wait_until_holding(&self) {
        wait_until("the proxy holds a read", || self.state.holding.load(SeqCst));
    }

    pub fn release(&self) {
        self.state.holding.store(false, SeqCst);
    }

    pub fn faults_left(&self) -> u32 {
        self.state.faults_left.load(SeqCst)
    }
}

impl State {
    fn relay(&self, mut server: TcpStream, mut client: TcpStream) {
        let (mut buffer, mut relayed) = (vec![0; 16 << 10], 0);
        while let Ok(length @ 1..) = server.read(&mut buffer) {
            relayed += length;
            let due = self.passed.fetch_add(length as u64, SeqCst) > self.every_bytes && relayed > STREAMING_BYTES;
            if due && self.faults_left.fetch_update(SeqCst, SeqCst, |left| left.checked_sub(1)).is_ok() {
                self.passed.store(0, SeqCst);
                match self.fault {
                    Fault::Cut => break,
                    Fault::Stall => return,
                    Fault::Hold => self.holding.store(true, SeqCst),
                }
            }
            if relayed > STREAMING_BYTES {
                wait_until("the proxy is released", || !self.holding.load(SeqCst));
            }
            if client.write_all(&buffer[..length]).is_err() {
                break;
            }
        }
        let _ = client.shutdown(Shutdown::Both);
    }
}
