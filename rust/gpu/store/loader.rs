//! Fills a [`Store`], one segment at a time, and checks each segment's points when they first reach the card.

use blstrs::{G1Projective, G2Projective};
use group::prime::PrimeCurveAffine;

use super::{Gathered, SegmentState, Store};
use crate::backend::CachedSegment;
use crate::failure::{Failure, Result};
use crate::gpu::bases::{Destination, gather, to_hessian};
use crate::gpu::coordinates::Coordinates;
use crate::gpu::device::Buffer;
use crate::gpu::host_memory::HostMemory;
use crate::gpu::order::Order;
use crate::groth16::{Msm, Piece, Point};

impl Store {
    /// It overwrites both staging buffers, and has finished with the cache's buffer when it returns.
    pub fn load_segment(&mut self, cached: CachedSegment, host: &mut HostMemory, staging: &[Buffer; 2]) -> Result<()> {
        let [encoded, scratch] = staging;
        let piece = self.segments.piece(cached.segment);
        let encoded = &encoded.slice(0, piece.bytes());
        let is_resident = self.is_resident(&piece);
        let decoded = match self.coordinates(&piece) {
            Coordinates::Xyzz if is_resident => &self.resident_piece(&piece),
            _ => encoded,
        };
        host.buffer(&self.cache, cached.buffer)?.upload(encoded)?;
        self.check(cached, host, encoded, Some(decoded))?;
        if let Some(gathered) = &self.vectors[piece.msm].gathered {
            self.gather_from_segment(gathered, &piece, decoded, scratch)?;
        }
        if is_resident && self.coordinates(&piece) == Coordinates::Hessian {
            to_hessian(&self.gpu, decoded, self.resident_destination(&piece), scratch)?;
        }
        self.states[cached.segment] = SegmentState { is_checked: true, is_gathered: true, is_copied: is_resident };
        Ok(())
    }

    /// Checks a segment that has been uploaded to `encoded`, and decodes it to `decoded`. It waits for the card.
    pub(super) fn check(
        &self,
        cached: CachedSegment,
        host: &mut HostMemory,
        encoded: &Buffer,
        decoded: Option<&Buffer>,
    ) -> Result<()> {
        let Piece { msm, points } = self.segments.piece(cached.segment);
        let buffer = host.buffer(&self.cache, cached.buffer)?;
        let Some(index) = self.decoder.check(msm.point_bytes(), encoded, decoded)? else { return Ok(()) };
        let bytes = &buffer.bytes()[index * msm.point_bytes()..][..msm.point_bytes()];
        let point = Piece { msm, points: points.start + index..points.start + index + 1 };
        Err(match msm {
            Msm::B => self.explain_bad_point::<G2Projective>(&point, bytes),
            _ => self.explain_bad_point::<G1Projective>(&point, bytes),
        })
    }

    /// The card has found a point off the curve. The host decodes the same point, to tell a damaged file from a
    /// faulty card.
    fn explain_bad_point<P: Point>(&self, point: &Piece, bytes: &[u8]) -> Failure {
        self.source.decode::<P>(point, bytes, &mut [P::Affine::identity()]).err().unwrap_or_else(|| {
            let name = point.msm.bases_name(self.source.basis);
            failure!(Device, "point {} of {name} is sound in the file, but not on the card", point.points.start)
        })
    }

    fn resident_destination(&self, segment: &Piece) -> Destination {
        let order = if segment.msm == Msm::H { self.h_order() } else { Order::Natural };
        let address = self.resident(segment.msm).expect("the segment is resident").at(0);
        Destination { address, first_index: segment.points.start, order }
    }

    /// Copies the wide variables' bases out of a segment, whose points are `decoded`.
    fn gather_from_segment(
        &self,
        gathered: &Gathered,
        segment: &Piece,
        decoded: &Buffer,
        scratch: &Buffer,
    ) -> Result<()> {
        let count_before = |point: usize| gathered.indices.partition_point(|&index| (index as usize) < point);
        let range = count_before(segment.points.start)..count_before(segment.points.end);
        let first_point = segment.points.start as u32;
        let indices: Vec<u32> = gathered.indices[range.clone()].iter().map(|index| index - first_point).collect();
        scratch.upload(0, &indices)?;
        let point_bytes = segment.msm.point_bytes();
        let to = gathered.bases.slice(range.start * point_bytes, range.len() * point_bytes);
        gather(&self.gpu, decoded, point_bytes, scratch, &to)?;
        match Coordinates::of_msm(segment.msm) {
            Coordinates::Hessian => to_hessian(&self.gpu, &to, Destination::natural(to.at(0)), scratch),
            Coordinates::Xyzz => Ok(()),
        }
    }
}
