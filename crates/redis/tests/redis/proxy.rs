//! A relay on loopback that delays what passes through it, and can reset its connections.

use std::{
    io::{Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{Arc, mpsc},
    thread,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

pub(crate) struct Proxy {
    pub(crate) port: u16,
    /// `None` once the proxy is dropped.
    sockets: Arc<Mutex<Option<Vec<TcpStream>>>>,
}

impl Proxy {
    pub(crate) fn to(server_port: u16, round_trip: Duration) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let this =
            Self { port: listener.local_addr().unwrap().port(), sockets: Arc::new(Mutex::new(Some(Vec::new()))) };
        let sockets = this.sockets.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let Some(sockets) = &mut *sockets.lock() else { return };
                let Ok(server) = TcpStream::connect(("127.0.0.1", server_port)) else { continue };
                relay(&client, &server, round_trip / 2);
                relay(&server, &client, round_trip / 2);
                sockets.extend([client, server]);
            }
        });
        this
    }

    /// Cuts every connection. What is on its way is lost.
    pub(crate) fn reset(&self) {
        self.sockets.lock().iter_mut().flat_map(std::mem::take).for_each(|socket| _ = socket.shutdown(Shutdown::Both));
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.reset();
        *self.sockets.lock() = None;
        _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}

#[expect(clippy::disallowed_methods, reason = "this is the network's delay")]
fn relay(from: &TcpStream, to: &TcpStream, delay: Duration) {
    let (mut from, mut to, (sender, on_the_way)) =
        (from.try_clone().unwrap(), to.try_clone().unwrap(), mpsc::channel());
    to.set_nodelay(true).unwrap();
    thread::spawn(move || {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            _ = sender.send((Instant::now() + delay, buffer[..length].to_vec()));
        }
    });
    thread::spawn(move || {
        for (due, bytes) in on_the_way {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            _ = to.write_all(&bytes);
        }
        _ = to.shutdown(Shutdown::Both);
    });
}
