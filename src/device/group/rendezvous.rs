//! How the processes of one job find each other: every rank connects to rank 0 and says who it is.

use std::io;
use std::net::{SocketAddr, TcpStream};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::address::{self, RETRY};
use super::launcher::RankEnv;
use super::wire::{self, Kind};
use crate::error::failure;
use crate::observer::Observer;

const LONGEST_GREETING: u64 = 1 << 12;
const PATIENCE_WITH_STRANGERS: Duration = Duration::from_secs(5);

#[derive(Serialize, Deserialize)]
struct Greeting {
    version: String,
    job: String,
    rank: usize,
    ranks: usize,
    settings: u32,
}

/// The sockets that this rank keeps, each with the rank at its other end: rank 0 has one to every other, and they
/// have one to rank 0. `settings` is whatever the ranks must agree on.
pub fn meet(env: &RankEnv, settings: &str, observer: &dyn Observer) -> Result<Vec<(usize, TcpStream)>> {
    let greeting = Greeting {
        version: env!("CARGO_PKG_VERSION").into(),
        job: env.job.clone(),
        rank: env.rank,
        ranks: env.ranks,
        settings: crc32c::crc32c(settings.as_bytes()),
    };
    match env.rank {
        0 => receive_all(env, &greeting, observer),
        _ => Ok(vec![(0, join(env, &greeting)?)]),
    }
}

fn receive_all(env: &RankEnv, own: &Greeting, observer: &dyn Observer) -> Result<Vec<(usize, TcpStream)>> {
    let listeners = address::listen(env)?;
    let deadline = Instant::now() + env.timeout;
    let (arrive, arrivals) = mpsc::channel();
    let mut joined: Vec<(usize, TcpStream)> = Vec::new();
    while joined.len() + 1 < env.ranks {
        while let Some((mut socket, address)) = listeners.iter().find_map(|listener| listener.accept().ok()) {
            // Each caller is heard on a thread of its own, so that a silent one holds up nobody.
            let arrive = arrive.clone();
            std::thread::spawn(move || drop(arrive.send((hear(&mut socket), socket, address))));
        }
        if let Ok((greeting, mut socket, address)) = arrivals.recv_timeout(RETRY) {
            let is_present = |rank| rank == 0 || joined.iter().any(|(present, _)| *present == rank);
            match admit(own, greeting, is_present) {
                Ok(rank) => joined.push((rank, socket)),
                Err(reason) => {
                    observer.warn(&format!("turned away {address}: {reason}"));
                    answer(&mut socket, Kind::Failure, &format!("rank 0 turned this process away: {reason}"));
                }
            }
        }
        if Instant::now() > deadline {
            return Err(give_up(env, listeners[0].local_addr()?, &mut joined));
        }
    }
    joined.iter_mut().for_each(|(_, socket)| answer(socket, Kind::Greeting, ""));
    Ok(joined)
}

fn hear(socket: &mut TcpStream) -> Option<Greeting> {
    socket.set_nonblocking(false).ok()?;
    socket.set_read_timeout(Some(PATIENCE_WITH_STRANGERS)).ok()?;
    serde_json::from_slice(&wire::read(socket, LONGEST_GREETING).ok()?.body).ok()
}

/// A rank that cannot be answered has gone, which shows as soon as its socket is used.
fn answer(socket: &mut TcpStream, kind: Kind, text: &str) {
    let _ = wire::write(socket, kind, (0, 0), text.as_bytes());
}

fn admit(own: &Greeting, other: Option<Greeting>, is_present: impl Fn(usize) -> bool) -> Result<usize, String> {
    let Some(other) = other else { return Err("it is not a melwave rank".into()) };
    let rank = other.rank;
    if other.job != own.job {
        Err("it belongs to another job".into())
    } else if other.version != own.version {
        Err(format!("rank {rank} runs another version of melwave"))
    } else if other.ranks != own.ranks || rank >= own.ranks {
        Err(format!("it is rank {rank} of {}, and this job has {} ranks", other.ranks, own.ranks))
    } else if other.settings != own.settings {
        Err(format!("rank {rank} has another config or other flags"))
    } else if is_present(rank) {
        Err(format!("rank {rank} has already joined"))
    } else {
        Ok(rank)
    }
}

const SAME_COMMAND: &str = "start the same command on every rank, with a MASTER_ADDR that all of them can reach; \
                            MELWAVE_TIMEOUT sets the seconds to wait";

fn give_up(env: &RankEnv, address: SocketAddr, joined: &mut [(usize, TcpStream)]) -> anyhow::Error {
    let missing = (1..env.ranks).filter(|rank| joined.iter().all(|(present, _)| present != rank));
    let missing: Vec<String> = missing.map(|rank| format!("rank {rank}")).collect();
    let cause = format!("{} did not join at {address} within {} s", missing.join(", "), env.timeout.as_secs());
    joined.iter_mut().for_each(|(_, socket)| answer(socket, Kind::Failure, &cause));
    failure(cause, SAME_COMMAND)
}

fn join(env: &RankEnv, greeting: &Greeting) -> Result<TcpStream> {
    let unanswered = |error: io::Error| {
        let host = &env.host;
        let port = env.port;
        let seconds = env.timeout.as_secs();
        failure(format!("rank 0 did not answer at {host}:{port} within {seconds} s: {error}"), SAME_COMMAND)
    };
    let mut socket = address::connect(env).map_err(unanswered)?;
    // Rank 0 answers when its own wait ends, at the latest.
    socket.set_read_timeout(Some(env.timeout + PATIENCE_WITH_STRANGERS))?;
    wire::write(&mut socket, Kind::Greeting, (env.rank, 0), &serde_json::to_vec(greeting)?).map_err(unanswered)?;
    let reply = wire::read(&mut socket, 1 << 20).map_err(unanswered)?;
    match reply.kind {
        Kind::Greeting => Ok(socket),
        _ => Err(failure(String::from_utf8_lossy(&reply.body), SAME_COMMAND)),
    }
}
