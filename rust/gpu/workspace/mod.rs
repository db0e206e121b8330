//! A card's scratch memory. Its circuits use it in turn, so that a second one costs little room.

mod layout;

use std::collections::BTreeMap;

pub use self::layout::{Areas, WorkspaceLayout};
use super::device::{Buffer, Gpu};
use super::store::Staged;
use super::uploader::Uploader;
use crate::failure::Result;
use crate::groth16::Msm;

pub struct Workspace {
    gpu: Gpu,
    pub uploader: Uploader,
    memory: Option<Buffer>,
    /// The bytes that each prover was promised.
    shares: BTreeMap<u64, usize>,
    provers_seen: u64,
    user: Option<u64>,
    pub contents: Contents,
}

/// What the last user left there. A task that finds its part gone makes it again.
#[derive(Default)]
pub struct Contents {
    /// A witness's id, and how much of it has arrived.
    pub witness: Option<(u64, usize)>,
    pub scalars: Option<Scalars>,
    pub staged: Staged,
}

#[derive(PartialEq, Eq)]
pub enum Scalars {
    /// After this many of its steps.
    Quotient(usize),
    Wide(Msm),
    /// Not scalars, but the bitmaps of the witnesses with these ids.
    Bitmaps(Vec<u64>),
}

impl Workspace {
    pub fn new(gpu: &Gpu) -> Result<Self> {
        let (memory, shares, user, contents) = Default::default();
        Ok(Self { gpu: gpu.clone(), uploader: Uploader::new(gpu)?, memory, shares, provers_seen: 0, user, contents })
    }

    /// Gives a new prover its number.
    pub fn join(&mut self, bytes: usize) -> u64 {
        self.provers_seen += 1;
        self.shares.insert(self.provers_seen, bytes);
        self.provers_seen
    }

    pub fn leave(&mut self, prover: u64) {
        self.shares.remove(&prover);
        // Whoever uses it next meets the same error.
        let _ = self.hand_to(None).and_then(|()| self.resize());
    }

    pub fn use_for(&mut self, prover: u64) -> Result<Buffer> {
        self.hand_to(Some(prover))?;
        self.resize()?;
        Ok(self.memory.as_ref().expect("a prover has a share").slice(0, self.shares[&prover]))
    }

    fn hand_to(&mut self, user: Option<u64>) -> Result<()> {
        if std::mem::replace(&mut self.user, user) != user {
            self.contents = Contents::default();
            self.gpu.driver.await_uploads()?;
        }
        Ok(())
    }

    fn resize(&mut self) -> Result<()> {
        let bytes = self.shares.values().copied().max();
        if self.memory.as_ref().map(Buffer::bytes) != bytes {
            (self.memory, self.contents) = Default::default();
            self.memory = bytes.map(|bytes| self.gpu.allocate(bytes)).transpose()?;
        }
        Ok(())
    }
}
