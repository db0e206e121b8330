//! The worker's side: commands in, calls to a back end out.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use super::channel::{Command, EncodedSums, receive, send};
use crate::backend::{Backend, DeviceReport, Prover};
use crate::failure::Result;
use crate::groth16::Task;
use crate::r1cs::Witness;

/// Answers until the daemon hangs up. A back end that failed to open answers with its reason.
pub fn serve<B: Backend>(socket: UnixStream, backend: Result<B>) {
    let mut server = Server { socket, backend, provers: HashMap::new(), loads: 0 };
    while receive(&server.socket).and_then(|(command, files)| server.answer(command, files)).is_ok() {}
}

struct Server<B> {
    socket: UnixStream,
    provers: HashMap<u64, Box<dyn Prover>>,
    backend: Result<B>,
    loads: u64,
}

impl<B: Backend> Server<B> {
    fn answer(&mut self, command: Command, files: Vec<File>) -> io::Result<()> {
        match command {
            Command::Report => {
                let report = self.backend().and_then(B::report);
                self.reply(report.map(|report| DeviceReport { process: Some(std::process::id()), ..report }))
            }
            Command::Load { template, source, placement } => {
                self.loads += 1;
                let loaded = self
                    .backend()
                    .and_then(|backend| backend.load(&template, &source, &placement, files.into_iter().next()));
                let loaded = loaded.map(|prover| self.provers.insert(self.loads, prover)).map(|_| self.loads);
                self.reply(loaded)
            }
            Command::LoadMore { circuit } => {
                let loaded = self.prover(circuit).and_then(|prover| prover.load_more());
                self.reply(loaded)
            }
            Command::Stop { circuit } => {
                let stopped = self.prover(circuit).map(|prover| prover.stop());
                self.reply(stopped)
            }
            Command::Unload { circuit } => {
                self.provers.remove(&circuit);
                self.reply(Ok(()))
            }
            Command::Start { circuit, work, witnesses } => {
                let adopt = |((id, layout), file)| Witness::adopt(id, layout, file).map(Arc::new);
                let witnesses = witnesses.into_iter().zip(files).map(adopt).collect::<Result<_>>();
                let started = witnesses.and_then(|witnesses| self.prover(circuit)?.start(Task { work, witnesses }));
                self.reply(started)
            }
            Command::Step { circuit } => {
                let stepped = self.prover(circuit).and_then(|prover| prover.step());
                self.reply(stepped.map(|sums| sums.map(|sums| sums.iter().map(EncodedSums::new).collect::<Vec<_>>())))
            }
        }
    }

    fn backend(&self) -> Result<&B> {
        self.backend.as_ref().map_err(Clone::clone)
    }

    fn prover(&mut self, circuit: u64) -> Result<&mut Box<dyn Prover>> {
        self.provers.get_mut(&circuit).ok_or_else(|| failure!(Internal, "the worker has no circuit {circuit}"))
    }

    fn reply(&self, result: Result<impl serde::Serialize>) -> io::Result<()> {
        send(&self.socket, &result, &[])
    }
}
