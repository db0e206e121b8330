//! The worker's side: commands in, calls to a back end out.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use std::sync::Arc;

use super::channel::{Command, EncodedSums, read, receive, send};
use crate::backend::{Backend, Bases, CacheMemory, Deferred, DeviceReport, Outlook, Prover};
use crate::failure::Result;
use crate::groth16::Task;
use crate::r1cs::Witness;

/// Answers until the daemon hangs up. A back end that failed to open answers with its reason.
pub fn serve<B: Backend + 'static>(socket: UnixStream, backend: Result<B>) {
    let mut server = Server { socket, backend: backend.map(Rc::new), provers: HashMap::new(), loads: 0 };
    while receive(&server.socket).and_then(|(command, files)| server.answer(command, files)).is_ok() {}
}

struct Server<B> {
    socket: UnixStream,
    provers: HashMap<u64, Box<dyn Prover>>,
    backend: Result<Rc<B>>,
    loads: u64,
}

impl<B: Backend + 'static> Server<B> {
    fn answer(&mut self, command: Command, files: Vec<File>) -> io::Result<()> {
        match command {
            Command::Report => {
                let report = self.backend().and_then(|backend| backend.report());
                self.reply(report.map(|report| DeviceReport { process: Some(std::process::id()), ..report }))
            }
            Command::Load { bases, buffer_bytes } => {
                let loaded = self.load(bases, buffer_bytes, files);
                self.reply(loaded)
            }
            Command::HasTables { circuit } => {
                let has_tables = self.prover(circuit).and_then(|prover| prover.has_tables());
                self.reply(has_tables)
            }
            Command::Place { circuit, placement } => {
                let missing = self.prover(circuit).and_then(|prover| prover.place(&placement));
                self.reply(missing)
            }
            Command::LoadSegments { circuit, offered } => {
                let count = self.prover(circuit).and_then(|prover| prover.load_segments(&offered));
                self.reply(count)
            }
            Command::ReleaseBuffers { unpinned } => {
                self.reply(self.backend().and_then(|backend| backend.release_buffers(&unpinned)))
            }
            Command::Stop { circuit } => {
                let stopped = self.prover(circuit).map(|prover| prover.stop());
                self.reply(stopped)
            }
            Command::Unload { circuit } => {
                self.provers.remove(&circuit);
                self.reply(Ok(()))
            }
            Command::Start { circuit, work, witnesses, next_bit_sums, next_witness } => {
                let adopt = |((id, layout), file)| Witness::adopt(id, layout, file).map(Arc::new);
                let all = witnesses.into_iter().chain(next_witness).zip(files).map(adopt).collect::<Result<Vec<_>>>();
                let started = all.and_then(|mut witnesses| {
                    let witness = witnesses.pop_if(|_| next_witness.is_some());
                    self.prover(circuit)?.start(Task { work, witnesses }, Outlook { bit_sums: next_bit_sums, witness })
                });
                self.reply(started)
            }
            Command::Step { circuit, offered } => {
                let progress = self.prover(circuit).and_then(|prover| prover.step(&offered));
                self.reply(progress.map(|progress| progress.map(EncodedSums::new)))
            }
        }
    }

    /// Returns the circuit's number.
    fn load(&mut self, bases: Bases, buffer_bytes: usize, files: Vec<File>) -> Result<u64> {
        let backend = self.backend()?;
        let [cache, template] = files.try_into().map_err(|_| failure!(Internal, "a load came without its files"))?;
        let cache = Arc::new(CacheMemory::adopt(cache, buffer_bytes));
        let receive = || read(template).map_err(|error| failure!(Internal, "cannot receive a template: {error}"));
        self.loads += 1;
        self.provers
            .insert(self.loads, Deferred::spawn(receive, move |template| backend.load(&template, &bases, &cache)));
        Ok(self.loads)
    }

    fn backend(&self) -> Result<Rc<B>> {
        self.backend.clone()
    }

    fn prover(&mut self, circuit: u64) -> Result<&mut Box<dyn Prover>> {
        self.provers.get_mut(&circuit).ok_or_else(|| failure!(Internal, "the worker has no circuit {circuit}"))
    }

    fn reply(&self, result: Result<impl serde::Serialize>) -> io::Result<()> {
        send(&self.socket, &result, &[])
    }
}
