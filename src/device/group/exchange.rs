//! Ordered messages between replicas, whether they are threads of this process or ranks behind sockets.
//!
//! The first failure of any replica reaches all others, and ends every wait.

use std::collections::{HashMap, HashSet, VecDeque};
use std::io;
use std::net::{Shutdown, TcpStream};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::activity::Activity;
use super::wire::{self, Kind, Packet};
use crate::error::Problem;

const LONGEST_HEARTBEAT: Duration = Duration::from_millis(500);

pub type Message = Arc<Vec<u8>>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Failure {
    pub cause: String,
    pub remedy: Option<String>,
    pub exit_status: u8,
}

impl From<Failure> for anyhow::Error {
    fn from(Failure { cause, remedy, exit_status }: Failure) -> Self {
        match remedy {
            Some(remedy) => Problem { cause, remedy, exit_status }.into(),
            None => Self::msg(cause),
        }
    }
}

#[derive(Default)]
pub struct Exchange {
    /// By the rank at the other end; none when all replicas are in this process. Rank 0 relays between the others.
    sockets: HashMap<usize, Mutex<TcpStream>>,
    own_rank: usize,
    state: Mutex<State>,
    changed: Condvar,
    pub activity: Arc<Activity>,
}

#[derive(Default)]
struct State {
    /// By sender and receiver.
    queues: HashMap<(usize, usize), VecDeque<Message>>,
    /// Ranks that have said goodbye.
    departed: HashSet<usize>,
    failure: Option<Failure>,
}

impl Exchange {
    /// A rank that sends nothing for `timeout`, not even its heartbeat, counts as dead.
    pub fn over_sockets(own_rank: usize, sockets: Vec<(usize, TcpStream)>, timeout: Duration) -> Result<Arc<Self>> {
        let mut exchange = Self { own_rank, ..Self::default() };
        for (peer, socket) in &sockets {
            socket.set_nodelay(true)?;
            socket.set_read_timeout(Some(timeout))?;
            exchange.sockets.insert(*peer, Mutex::new(socket.try_clone()?));
        }
        exchange.activity.begin(own_rank);
        let exchange = Arc::new(exchange);
        for (peer, socket) in sockets {
            let listener = exchange.clone();
            let beater = exchange.clone();
            std::thread::Builder::new().spawn(move || listener.listen(peer, socket, timeout))?;
            std::thread::Builder::new().spawn(move || beater.beat(peer, LONGEST_HEARTBEAT.min(timeout / 8)))?;
        }
        Ok(exchange)
    }

    pub fn spans_processes(&self) -> bool {
        !self.sockets.is_empty()
    }

    /// Does not wait for the receiver. A socket that breaks is reported by its listener.
    pub fn send(&self, from: usize, to: usize, message: Message) {
        if self.spans_processes() && to != self.own_rank {
            let _ = self.write(if self.own_rank == 0 { to } else { 0 }, Kind::Message, (from, to), &message);
        } else {
            self.change(|state| state.queues.entry((from, to)).or_default().push_back(message));
        }
    }

    pub fn receive(&self, from: usize, to: usize) -> Result<Message> {
        self.wait_for(to, |state| state.queues.get_mut(&(from, to))?.pop_front())
    }

    /// Only the first failure counts: the later ones are its echoes.
    pub fn fail(&self, failure: Failure) {
        let body = serde_json::to_vec(&failure).unwrap_or_default();
        if self.change(|state| state.failure.is_none() && state.failure.replace(failure).is_none()) {
            self.tell_all(Kind::Failure, &body);
        }
    }

    pub fn check(&self) -> Result<()> {
        self.lock().failure.clone().map_or(Ok(()), |failure| Err(failure.into()))
    }

    pub fn wait_for_failure(&self) -> Failure {
        let state = self.changed.wait_while(self.lock(), |state| state.failure.is_none()).unwrap();
        state.failure.clone().expect("it was waited for")
    }

    /// Waits until every rank has called this, since a launcher may kill them all when the first one exits.
    pub fn part(&self) -> Result<()> {
        if self.own_rank != 0 && self.check().is_ok() {
            self.tell_all(Kind::Goodbye, &[]);
        }
        let _ = self.wait_for(self.own_rank, |state| (state.departed.len() == self.sockets.len()).then_some(()));
        self.activity.end(self.own_rank);
        let failure = self.lock().failure.clone();
        match &failure {
            // The thread that is passing it on may not get that far before this process ends.
            Some(failure) => self.tell_all(Kind::Failure, &serde_json::to_vec(failure)?),
            None if self.own_rank == 0 => self.tell_all(Kind::Goodbye, &[]),
            None => {}
        }
        failure.map_or(Ok(()), |failure| Err(failure.into()))
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut self.lock());
        self.changed.notify_all();
        result
    }

    fn wait_for<T>(&self, rank: usize, mut take: impl FnMut(&mut State) -> Option<T>) -> Result<T> {
        self.activity.waiting(rank, || {
            let mut state = self.lock();
            loop {
                if let Some(value) = take(&mut state) {
                    return Ok(value);
                }
                if let Some(failure) = &state.failure {
                    return Err(failure.clone().into());
                }
                state = self.changed.wait(state).unwrap();
            }
        })
    }

    fn write(&self, peer: usize, kind: Kind, route: (usize, usize), body: &[u8]) -> io::Result<()> {
        let socket = self.sockets.get(&peer).ok_or(io::ErrorKind::NotConnected)?;
        wire::write(&mut *socket.lock().unwrap(), kind, route, body)
    }

    fn tell_all(&self, kind: Kind, body: &[u8]) {
        for &peer in self.sockets.keys() {
            let _ = self.write(peer, kind, (self.own_rank, peer), body);
        }
    }

    fn beat(&self, peer: usize, interval: Duration) -> io::Result<()> {
        let mut told = 0;
        loop {
            let [progress, _] = self.activity.progress();
            let kind =
                if std::mem::replace(&mut told, progress) == progress { Kind::Heartbeat } else { Kind::Progress };
            self.write(peer, kind, (self.own_rank, peer), &[])?;
            std::thread::sleep(interval);
        }
    }

    fn listen(&self, peer: usize, mut socket: TcpStream, timeout: Duration) {
        let error = loop {
            if let Err(error) = wire::read(&mut socket, u64::MAX).and_then(|frame| self.handle(peer, frame)) {
                break error;
            }
        };
        // This also frees any thread that is stuck writing to the peer.
        let _ = socket.shutdown(Shutdown::Both);
        if !self.lock().departed.contains(&peer) {
            let cause = match error.kind() {
                io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut => {
                    format!("rank {peer} has been silent for {} s", timeout.as_secs())
                }
                _ => format!("rank {peer} has died or lost its connection"),
            };
            let remedy = "see that rank's log; the same command resumes from the last checkpoint, on any devices";
            self.fail(Failure { cause, remedy: Some(remedy.into()), exit_status: 1 });
        }
    }

    fn handle(&self, peer: usize, frame: Packet) -> io::Result<()> {
        match frame.kind {
            Kind::Message => self.send(frame.from, frame.to, Arc::new(frame.body)),
            Kind::Failure => self.fail(serde_json::from_slice(&frame.body)?),
            Kind::Goodbye => _ = self.change(|state| state.departed.insert(peer)),
            Kind::Progress => self.activity.advance_elsewhere(),
            Kind::Greeting | Kind::Heartbeat => {}
        }
        Ok(())
    }
}
