//! Fills a [`Store`], one segment at a time. Every segment goes to the card once, even one that will be streamed,
//! so that the card checks that its points are on the curve.

use std::collections::VecDeque;
use std::fs::File;

use blstrs::{G1Projective, G2Projective};
use memmap2::MmapOptions;

use super::{Gathered, Piece, Store, Upload, segments};
use crate::backend::Placement;
use crate::failure::{Failure, Result};
use crate::gpu::bases::{Destination, gather};
use crate::gpu::device::{Address, Buffer};
use crate::gpu::order::Order;
use crate::gpu::pinned::HostBuffer;
use crate::gpu::uploader::Uploader;
use crate::groth16::Msm;
use crate::r1cs::Template;

pub struct Loader {
    pending: VecDeque<PendingSegment>,
    pinning: Pinning,
    pinned_bytes: u64,
}

struct PendingSegment {
    piece: Piece,
    destination: Tier,
}

/// Where the placement keeps a segment.
enum Tier {
    Card,
    /// At this offset of the host's copy, where every segment has a full segment's room.
    HostCopy {
        offset: u64,
    },
    File,
}

enum Pinning {
    Into {
        host_copy: File,
    },
    /// There is no host's copy, or pinning has failed once. Segments that were to be pinned stay in the file.
    Off,
}

impl Loader {
    pub fn new(store: &Store, template: &Template, placement: &Placement, host_copy: Option<File>) -> Self {
        let mut pending = VecDeque::new();
        let mut start = 0;
        for (index, piece) in segments(template, store.file.basis(), store.segment_bytes).enumerate() {
            let end = start + piece.bytes() as u64;
            let destination = if store.is_resident(&piece) {
                Tier::Card
            } else if start >= placement.resident.max(placement.pinned.start) && end <= placement.pinned.end {
                Tier::HostCopy { offset: (index * store.segment_bytes) as u64 }
            } else {
                Tier::File
            };
            pending.push_back(PendingSegment { piece, destination });
            start = end;
        }
        let copy_bytes = (pending.len() * store.segment_bytes) as u64;
        let pinning = match host_copy {
            Some(host_copy) if host_copy.set_len(copy_bytes).is_ok() => Pinning::Into { host_copy },
            _ => Pinning::Off,
        };
        Self { pending, pinning, pinned_bytes: 0 }
    }

    pub fn is_done(&self) -> bool {
        self.pending.is_empty()
    }

    pub fn pinned_bytes(&self) -> u64 {
        self.pinned_bytes
    }

    /// Loads the next segment. It overwrites both staging buffers.
    pub fn load_segment(&mut self, store: &mut Store, uploader: &mut Uploader, staging: &[Buffer; 2]) -> Result<()> {
        let Some(PendingSegment { piece, destination }) = self.pending.pop_front() else { return Ok(()) };
        let [encoded, index_buffer] = staging;
        if let Tier::HostCopy { offset } = destination {
            self.pin(store, &piece, offset)?;
        }
        store.continue_upload(&mut Upload::new(&piece), encoded, uploader)?;
        store.gpu.driver.await_uploads()?;

        let decoded = match destination {
            Tier::Card => resident_destination(store, &piece),
            Tier::HostCopy { .. } | Tier::File => Destination::natural(encoded.at(0)),
        };
        if let Some(index) = store.decoder.check(piece.msm.point_bytes(), encoded, piece.points.len(), decoded)? {
            return Err(explain_bad_point(store, piece.msm, piece.points.start + index));
        }
        if let Some(gathered) = &store.vectors[piece.msm].gathered {
            gather_from_segment(store, gathered, &piece, decoded.address, index_buffer)?;
        }
        store.gpu.driver.synchronize()
    }

    /// Reads a segment into the host's copy, and pins it there. Only a failure to read the file is an error.
    fn pin(&mut self, store: &mut Store, segment: &Piece, offset: u64) -> Result<()> {
        let Pinning::Into { host_copy } = &self.pinning else { return Ok(()) };
        // SAFETY: the copy never shrinks. Other workers write only this same file's bytes to it,
        // and no code of ours reads them: they go to the card.
        let pinned = match unsafe { MmapOptions::new().offset(offset).len(segment.bytes()).map_mut(host_copy) } {
            Ok(map) => {
                let mut buffer = HostBuffer::new(&store.gpu, map);
                store.file.read_into_shared(segment.msm, segment.points.start, buffer.bytes_mut())?;
                buffer.pin().map(|()| buffer).map_err(|error| error.message)
            }
            Err(error) => Err(error.to_string()),
        };
        match pinned {
            Ok(buffer) => {
                store.vectors[segment.msm].pinned.insert(segment.points.start, buffer);
                self.pinned_bytes += segment.bytes() as u64;
            }
            Err(error) => {
                tracing::warn!(error, "the parameters cannot be pinned");
                self.pinning = Pinning::Off;
            }
        }
        Ok(())
    }
}

fn resident_destination(store: &Store, segment: &Piece) -> Destination {
    match (segment.msm, store.h_order) {
        (Msm::H, order @ Order::BitReversed { .. }) => {
            Destination { address: store.vectors.h.resident.at(0), first_index: segment.points.start, order }
        }
        _ => Destination::natural(store.resident_address(segment)),
    }
}

/// Copies the wide variables' bases out of a segment, whose decoded points start at `decoded`.
fn gather_from_segment(
    store: &Store,
    gathered: &Gathered,
    segment: &Piece,
    decoded: Address,
    index_buffer: &Buffer,
) -> Result<()> {
    let count_before = |point: usize| gathered.indices.partition_point(|&index| (index as usize) < point);
    let range = count_before(segment.points.start)..count_before(segment.points.end);
    let first_point = segment.points.start as u32;
    let indices: Vec<u32> = gathered.indices[range.clone()].iter().map(|index| index - first_point).collect();
    index_buffer.upload(0, &indices)?;
    let point_bytes = segment.msm.point_bytes();
    let to = gathered.bases.slice(range.start * point_bytes, range.len() * point_bytes);
    gather(&store.gpu, decoded, point_bytes, index_buffer, &to)
}

/// The card has found a point off the curve. The host decodes the same point, to tell a damaged file from a faulty
/// card.
fn explain_bad_point(store: &Store, msm: Msm, index: usize) -> Failure {
    let read = match msm {
        Msm::B => store.file.points::<G2Projective>(msm, index..index + 1).map(drop),
        _ => store.file.points::<G1Projective>(msm, index..index + 1).map(drop),
    };
    let name = msm.bases_name(store.file.basis());
    read.err().unwrap_or_else(|| failure!(Device, "point {index} of {name} is sound in the file, but not on the card"))
}
