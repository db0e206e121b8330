//! The daemon's side: a back end that lives in another process.

use std::cell::RefCell;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{self, Child, Stdio};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use serde::de::DeserializeOwned;

use super::channel::{Command, PlainSums, receive, send};
use crate::failure::{Failure, Result};
use crate::groth16::{Backend, DeviceReport, Prover, Sums, Task};
use crate::r1cs::Template;

/// The process ends when this and its provers are dropped.
pub struct Worker(Rc<Link>);

impl Worker {
    /// `command` must serve on its standard input, which is a socket.
    pub fn spawn(mut command: process::Command) -> Result<Self> {
        let cannot_start = |error| failure!(Device, "cannot start a worker process: {error}");
        let (ours, theirs) = UnixStream::pair().map_err(cannot_start)?;
        // Its own process group keeps a terminal's Ctrl-C for the daemon to handle.
        command.stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).process_group(0);
        Ok(Self::over(ours, Some(command.spawn().map_err(cannot_start)?)))
    }

    pub(super) fn over(socket: UnixStream, child: Option<Child>) -> Self {
        Self(Rc::new(Link { socket, child: child.map(RefCell::new) }))
    }
}

impl Backend for Worker {
    fn report(&self) -> Result<DeviceReport> {
        self.0.call(&Command::Report, &[])
    }

    fn load(&self, template: &Arc<Template>, params: &Path) -> Result<Box<dyn Prover>> {
        let circuit = self.0.call(&Command::Load { template: template.clone(), params: params.into() }, &[])?;
        Ok(Box::new(RemoteProver { link: self.0.clone(), circuit }))
    }
}

struct RemoteProver {
    link: Rc<Link>,
    circuit: u64,
}

impl Prover for RemoteProver {
    fn start(&mut self, task: Task) -> Result<()> {
        let witnesses = task.witnesses.iter().map(|witness| (witness.id(), witness.layout())).collect();
        let files: Vec<BorrowedFd> = task.witnesses.iter().map(|witness| witness.fd()).collect();
        self.link.call(&Command::Start { circuit: self.circuit, work: task.work, witnesses }, &files)
    }

    fn step(&mut self) -> Result<Option<Vec<Sums>>> {
        let sums: Option<Vec<PlainSums>> = self.link.call(&Command::Step { circuit: self.circuit }, &[])?;
        let checked = |sums: &PlainSums| {
            sums.sums().ok_or_else(|| failure!(Device, "the card gave a point that is not on the curve"))
        };
        sums.map(|sums| sums.iter().map(checked).collect()).transpose()
    }
}

impl Drop for RemoteProver {
    fn drop(&mut self) {
        // A worker that cannot answer has lost its memory anyway.
        let _ = self.link.call::<()>(&Command::Unload { circuit: self.circuit }, &[]);
    }
}

struct Link {
    socket: UnixStream,
    child: Option<RefCell<Child>>,
}

impl Link {
    fn call<T: DeserializeOwned>(&self, command: &Command, files: &[BorrowedFd]) -> Result<T> {
        let reply = send(&self.socket, command, files).and_then(|()| receive::<Result<T>>(&self.socket));
        reply.map_err(|error| self.lost(error))?.0
    }

    fn lost(&self, error: std::io::Error) -> Failure {
        // A process's files close a moment before its exit shows.
        let exit = self.child.as_ref().and_then(|child| {
            (0..50).find_map(|_| {
                child.borrow_mut().try_wait().ok().flatten().or_else(|| {
                    std::thread::sleep(Duration::from_millis(10));
                    None
                })
            })
        });
        failure!(
            Device,
            "the card's worker process is gone ({})",
            exit.map_or(error.to_string(), |exit| exit.to_string())
        )
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        if let Some(child) = self.child.as_mut().map(RefCell::get_mut) {
            // Both fail only if it has already ended.
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}
