//! A card's scratch memory. Its circuits use it in turn, so that a second circuit costs little room.

mod layout;

use std::cell::{RefCell, RefMut};
use std::collections::BTreeMap;
use std::rc::Rc;

pub use self::layout::{Areas, Mode, WorkspaceLayout};
use super::device::{Buffer, Gpu};
use super::store::StagingContents;
use super::uploader::Uploader;
use crate::failure::Result;
use crate::groth16::Msm;

pub struct Workspace {
    gpu: Gpu,
    pub uploader: Uploader,
    /// As large as the largest reservation, and not allocated while there is none.
    memory: Option<Buffer>,
    /// The bytes of each reservation, by its id.
    reservations: BTreeMap<u64, usize>,
    last_id: u64,
    /// The reservation whose data `contents` describes.
    user: Option<u64>,
    pub contents: Contents,
}

/// What the areas hold. It is forgotten when another circuit uses the workspace, and an interrupted task then
/// uploads or computes its data again.
#[derive(Default)]
pub struct Contents {
    pub witness: Option<UploadedWitness>,
    pub scalars: Option<Scalars>,
    pub staging: StagingContents,
}

/// The first `bytes` of the witness with this id.
#[derive(Clone, Copy)]
pub struct UploadedWitness {
    pub id: u64,
    pub bytes: usize,
}

/// What the scalars' area holds.
#[derive(PartialEq, Eq)]
pub enum Scalars {
    /// The quotient's scalars or, before the last of its parts is done, an intermediate vector.
    Quotient { parts_done: usize },
    /// The scalars of this MSM's wide sum.
    Wide(Msm),
    /// For bit sums: the bitmap of each witness, end to end.
    Bitmaps { witness_ids: Vec<u64> },
}

impl Workspace {
    pub fn new(gpu: &Gpu) -> Result<Self> {
        Ok(Self {
            gpu: gpu.clone(),
            uploader: Uploader::new(gpu)?,
            memory: None,
            reservations: BTreeMap::new(),
            last_id: 0,
            user: None,
            contents: Contents::default(),
        })
    }

    fn set_user(&mut self, user: Option<u64>) -> Result<()> {
        if std::mem::replace(&mut self.user, user) != user {
            self.contents = Contents::default();
            self.gpu.driver.await_uploads()?;
        }
        Ok(())
    }

    fn fit_to_reservations(&mut self) -> Result<()> {
        let bytes = self.reservations.values().copied().max();
        if self.memory.as_ref().map(Buffer::bytes) != bytes {
            // The card may not have room for the old allocation and the new one together.
            self.memory = None;
            self.contents = Contents::default();
            self.memory = bytes.map(|bytes| self.gpu.allocate(bytes)).transpose()?;
        }
        Ok(())
    }
}

/// One circuit's right to use the first bytes of the workspace. The workspace may shrink when this is dropped.
pub struct Reservation {
    workspace: Rc<RefCell<Workspace>>,
    id: u64,
    bytes: usize,
}

impl Reservation {
    /// Grows the workspace if it is smaller than `bytes`.
    pub fn new(workspace: &Rc<RefCell<Workspace>>, bytes: usize) -> Result<Self> {
        let id = {
            let workspace = &mut *workspace.borrow_mut();
            workspace.last_id += 1;
            workspace.reservations.insert(workspace.last_id, bytes);
            workspace.last_id
        };
        let reservation = Self { workspace: workspace.clone(), id, bytes };
        reservation.acquire()?;
        Ok(reservation)
    }

    /// Makes this circuit the workspace's user, and returns the reserved memory.
    pub fn acquire(&self) -> Result<Buffer> {
        let mut workspace = self.workspace();
        workspace.set_user(Some(self.id))?;
        workspace.fit_to_reservations()?;
        Ok(workspace.memory.as_ref().expect("there is a reservation").slice(0, self.bytes))
    }

    pub fn workspace(&self) -> RefMut<'_, Workspace> {
        self.workspace.borrow_mut()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let mut workspace = self.workspace();
        workspace.reservations.remove(&self.id);
        // The next call of `acquire` meets the same error, and reports it.
        let _ = workspace.set_user(None).and_then(|()| workspace.fit_to_reservations());
    }
}
