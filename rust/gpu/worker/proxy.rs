//! The daemon's side: a back end that lives in another process.

use std::cell::{OnceCell, RefCell};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{self, Child, Stdio};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;

use super::channel::{Command, EncodedSums, receive, send, write};
use crate::backend::{
    Backend, Bases, CacheMemory, CachedSegment, DeviceReport, Needs, Outlook, Placement, Progress, Prover,
};
use crate::failure::{Failure, Result};
use crate::groth16::Task;
use crate::r1cs::{Template, Witness};

/// A killed worker takes a while to give back its memory.
const EXIT_TIMEOUT: Duration = Duration::from_secs(30);

/// A worker hangs if it is asked this often for a circuit's tables, which takes the engine at least two minutes. The
/// largest take a few seconds. The time since the load says nothing, since the work has stages that only asking begins.
const MAX_TABLE_POLLS: usize = 12_000;

/// How long a worker may take to answer before it counts as hung: while it opens its card, and for any later
/// command.
#[derive(Clone, Copy)]
pub struct Timeouts {
    pub opening: Duration,
    pub step: Duration,
}

/// The process ends when this and its provers are dropped.
pub struct Worker(Rc<Connection>);

impl Worker {
    /// `command` must serve on its standard input, which is a socket.
    pub fn spawn(mut command: process::Command, timeouts: Timeouts) -> Result<Self> {
        let cannot_start = |error| failure!(Device, "cannot start a worker process: {error}");
        let (ours, theirs) = UnixStream::pair().map_err(cannot_start)?;
        // Its own process group keeps a terminal's Ctrl-C for the daemon to handle.
        command.stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).process_group(0);
        let child = command.spawn().map_err(cannot_start)?;
        drop(command);
        Self::over(ours, Some(child), timeouts)
    }

    pub fn over(socket: UnixStream, child: Option<Child>, timeouts: Timeouts) -> Result<Self> {
        let worker = Self(Rc::new(Connection { socket, child: RefCell::new(child), failure: OnceCell::new() }));
        worker.0.set_timeout(timeouts.opening)?;
        worker.report()?;
        worker.0.set_timeout(timeouts.step).map(|()| worker)
    }
}

impl Backend for Worker {
    fn report(&self) -> Result<DeviceReport> {
        self.0.call(&Command::Report, &[])
    }

    fn needs(&self, template: &Template, bases: &Bases) -> Needs {
        crate::gpu::card::needs(template, bases)
    }

    fn load(&self, template: &Arc<Template>, bases: &Bases, cache: &Arc<CacheMemory>) -> Result<Box<dyn Prover>> {
        let (ours, theirs) =
            UnixStream::pair().map_err(|error| failure!(Internal, "cannot send a template to the worker: {error}"))?;
        let load = Command::Load { bases: bases.clone(), buffer_bytes: cache.buffer_bytes() };
        let circuit = self.0.call(&load, &[cache.fd(), theirs.as_fd()])?;
        let template = template.clone();
        // If the write fails, the worker is gone or reports a template that is cut short.
        std::thread::spawn(move || write(ours, &template));
        Ok(Box::new(RemoteProver { connection: self.0.clone(), circuit, table_polls: 0 }))
    }

    fn release_buffers(&self, unpinned: &[usize]) -> Result<()> {
        self.0.call(&Command::ReleaseBuffers { unpinned: unpinned.into() }, &[])
    }
}

struct RemoteProver {
    connection: Rc<Connection>,
    circuit: u64,
    table_polls: usize,
}

impl Prover for RemoteProver {
    fn has_tables(&mut self) -> Result<bool> {
        let has_tables = self.connection.call(&Command::HasTables { circuit: self.circuit }, &[])?;
        self.table_polls += 1;
        let is_in_time = has_tables || self.table_polls < MAX_TABLE_POLLS;
        // The failure is the connection's, so that nothing more waits for this worker.
        let hang = || failure!(Device, "the card hangs: its worker has not made a circuit's tables in time");
        if is_in_time { Ok(has_tables) } else { Err(self.connection.failure.get_or_init(hang).clone()) }
    }

    fn place(&mut self, &placement: &Placement) -> Result<Vec<usize>> {
        self.connection.call(&Command::Place { circuit: self.circuit, placement }, &[])
    }

    fn load_segments(&mut self, offered: &[CachedSegment]) -> Result<usize> {
        self.connection.call(&Command::LoadSegments { circuit: self.circuit, offered: offered.into() }, &[])
    }

    fn start(&mut self, task: Task, outlook: Outlook) -> Result<()> {
        let described = |witness: &Arc<Witness>| (witness.id(), witness.layout());
        let files: Vec<BorrowedFd> = task.witnesses.iter().chain(&outlook.witness).map(|it| it.fd()).collect();
        let start = Command::Start {
            circuit: self.circuit,
            work: task.work,
            witnesses: task.witnesses.iter().map(described).collect(),
            next_bit_sums: outlook.bit_sums,
            next_witness: outlook.witness.as_ref().map(described),
        };
        self.connection.call(&start, &files)
    }

    fn step(&mut self, offered: &[CachedSegment]) -> Result<Progress> {
        let step = Command::Step { circuit: self.circuit, offered: offered.into() };
        Ok(self.connection.call::<Progress<EncodedSums>>(&step, &[])?.map(EncodedSums::sums))
    }

    fn stop(&mut self) {
        // A worker that cannot answer fails its next step.
        let _ = self.connection.call::<()>(&Command::Stop { circuit: self.circuit }, &[]);
    }
}

impl Drop for RemoteProver {
    fn drop(&mut self) {
        // A worker that cannot answer has lost its memory anyway.
        let _ = self.connection.call::<()>(&Command::Unload { circuit: self.circuit }, &[]);
    }
}

struct Connection {
    socket: UnixStream,
    child: RefCell<Option<Child>>,
    /// The connection's first failure, which every later call returns.
    failure: OnceCell<Failure>,
}

impl Connection {
    fn set_timeout(&self, timeout: Duration) -> Result<()> {
        let set = self.socket.set_read_timeout(Some(timeout)).and(self.socket.set_write_timeout(Some(timeout)));
        set.map_err(|error| failure!(Internal, "cannot limit the wait for a worker: {error}"))
    }

    fn call<T: DeserializeOwned>(&self, command: &Command, files: &[BorrowedFd]) -> Result<T> {
        self.failure.get().cloned().map_or(Ok(()), Err)?;
        let reply = send(&self.socket, command, files).and_then(|()| receive::<Result<T>>(&self.socket));
        reply.map_err(|error| self.failure.get_or_init(|| self.explain(error)).clone())?.0
    }

    fn explain(&self, error: std::io::Error) -> Failure {
        // A process's files close a moment before its exit shows.
        match self.exit_within(Duration::from_millis(500)) {
            Some(exit) => failure!(Device, "the card's worker process is gone ({exit})"),
            None if error.kind() == std::io::ErrorKind::WouldBlock => {
                failure!(Device, "the card hangs: its worker has not answered in time (gpus.step_timeout)")
            }
            None => failure!(Device, "the card's worker process is lost ({error})"),
        }
    }

    fn exit_within(&self, timeout: Duration) -> Option<process::ExitStatus> {
        let began = Instant::now();
        let mut child = self.child.borrow_mut();
        loop {
            let exit = child.as_mut()?.try_wait().ok()?;
            if exit.is_some() || began.elapsed() > timeout {
                return exit;
            }
            std::thread::sleep(Duration::from_millis(10));
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        let was_killed = self.child.get_mut().as_mut().is_some_and(|child| child.kill().is_ok());
        // A process that is stuck in the driver may never end.
        if was_killed
            && self.exit_within(EXIT_TIMEOUT).is_none()
            && let Some(mut child) = self.child.take()
        {
            std::thread::spawn(move || child.wait());
        }
    }
}
