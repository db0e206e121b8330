//! Runs a [`Preparation`]: checks its inputs and its disk space, and puts the finished file in place.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use bytesize::ByteSize;

use super::work_file::WorkFile;
use crate::failure::Result;
use crate::filecoin::digest_cache::digest_bytes;
use crate::filecoin::param_cache::unwritable;
use crate::filecoin::{CircuitId, DigestCache, ParamCache, Parameters, Stamp};
use crate::groth16::prepare::{PointArithmetic, Position, Preparation, Scratch, chunk_len, needs_scratch_vectors};
use crate::groth16::prepared::{Draft, Origin, file_bytes};
use crate::groth16::{BaseFile, Basis, Msm};
use crate::r1cs::Template;

/// Where a run keeps the file that it is making.
pub fn draft_path(cache: &ParamCache, circuit: CircuitId) -> PathBuf {
    cache.prepared_path(circuit).with_extension("draft")
}

/// A preparation whose input files have been checked, and which has enough disk space. It holds a lock on its
/// draft.
pub struct Run<'a> {
    circuit: CircuitId,
    cache: &'a ParamCache,
    pub parameters: Parameters,
    params: BaseFile,
    /// Of the `.params` file, from before it was opened.
    stamp: Option<Stamp>,
    draft: WorkFile,
    scratch: WorkFile,
}

/// In bytes.
#[derive(Clone, Copy)]
struct Sizes {
    /// The prepared file.
    whole: u64,
    /// The prepared file's `a` and `b_g2`, which are copied last.
    copied: u64,
    /// The scratch file, or zero if its vectors are no longer needed.
    scratch: u64,
}

/// The most disk that preparing takes, with the scratch file beside the prepared one.
#[cfg(test)]
pub fn peak_bytes(template: &Template) -> u64 {
    Sizes::of(template).still_needed(0, 0, true)[0]
}

impl Sizes {
    fn of(template: &Template) -> Self {
        let bytes = |msm: Msm| (msm.len(template, Basis::Coefficient) * msm.point_bytes()) as u64;
        Self { whole: file_bytes(template), copied: bytes(Msm::A) + bytes(Msm::B), scratch: Scratch::bytes(template) }
    }

    /// The free space that the draft's disk and the scratch file's disk still need, given the space that each file
    /// has taken. The scratch vectors are deleted before `a` and `b_g2` are written.
    fn still_needed(self, draft_taken: u64, scratch_taken: u64, share_a_disk: bool) -> [u64; 2] {
        if share_a_disk {
            [self.whole.max(self.whole - self.copied + self.scratch).saturating_sub(draft_taken + scratch_taken), 0]
        } else {
            [self.whole.saturating_sub(draft_taken), self.scratch.saturating_sub(scratch_taken)]
        }
    }
}

impl<'a> Run<'a> {
    /// The scratch file lies in `scratch_folder`, or else beside the prepared file.
    pub fn new(cache: &'a ParamCache, circuit: CircuitId, scratch_folder: Option<&Path>) -> Result<Self> {
        cache.check(circuit)?;
        let folder = cache.folder_of_prepared_files();
        let scratch_folder = scratch_folder.unwrap_or(folder);
        // A missing folder is not created: it may lie on a disk that is not mounted.
        for folder in [folder, scratch_folder] {
            require!(folder.is_dir(), Parameters, "{} is not a folder", folder.display());
        }
        let draft = WorkFile::open(draft_path(cache, circuit))?;
        let scratch = WorkFile::open(scratch_folder.join(format!("{circuit}.scratch")))?;
        require!(
            draft.len() == 0 || scratch.len() > 0,
            Parameters,
            "an earlier run left {}, but its scratch file is not in {}: give the same --scratch, or delete the draft to start afresh",
            draft.path.display(),
            scratch_folder.display()
        );
        let parameters = cache.load(circuit)?;
        let stamp = ParamCache::stamp_of(&cache.params_path(circuit));
        let params = cache.open(circuit, Basis::Coefficient, &parameters)?;
        let run = Self { circuit, cache, parameters, params, stamp, draft, scratch };
        run.require_room().map(|()| run)
    }

    fn require_room(&self) -> Result<()> {
        let template = &self.parameters.template;
        let mut sizes = Sizes::of(template);
        if !needs_scratch_vectors(Scratch::stated_phase(&self.scratch.file)) {
            sizes.scratch = 0;
        }
        let draft_disk = self.draft.disk()?;
        let scratch_disk = self.scratch.disk()?;
        let share_a_disk = draft_disk.id == scratch_disk.id;
        let [for_draft, for_scratch] =
            sizes.still_needed(self.draft.taken_bytes(), self.scratch.taken_bytes(), share_a_disk);
        let mut advice = "srs.prepared_dir can name another disk".to_owned();
        if share_a_disk && sizes.scratch > 0 {
            advice += &format!(", and so can --scratch, which leaves {} for this one", ByteSize(sizes.whole));
        }
        self.draft.require_room(for_draft, draft_disk.free_bytes, &advice)?;
        self.scratch.require_room(for_scratch, scratch_disk.free_bytes, "--scratch can name another disk")
    }

    /// The digests of the key and of the `.params` file. The latter must be mainnet's unless test parameters are
    /// allowed. If it has to be computed, `progress` is called with the size of each read.
    pub fn origin(&self, digests: &DigestCache, progress: impl Fn(usize)) -> Result<Origin> {
        let path = self.cache.params_path(self.circuit);
        let found = digests.digest_of(&path, progress);
        let found = found.map_err(|error| failure!(Parameters, "cannot read {}: {error}", path.display()))?;
        if let Some(mainnet) = self.cache.mainnet_file(self.circuit)?.filter(|_| !self.cache.allow_test_params) {
            mainnet.check_digest(Ok(found.clone()))?;
        }
        Ok(Origin { key: digest_bytes(&self.parameters.key_digest), params: digest_bytes(&found) })
    }

    /// Makes the draft, and renames it to the prepared file once it has passed its check.
    pub fn prepare(
        self,
        origin: Origin,
        arithmetic: &dyn PointArithmetic,
        progress: &(dyn Fn(&str, f64) + Sync),
    ) -> Result<()> {
        let template = &*self.parameters.template;
        let path = self.cache.prepared_path(self.circuit);
        let scratch = Scratch::new(&self.scratch.file, &self.scratch.path, origin, template, chunk_len(template));
        if self.draft.len() != file_bytes(template) || scratch.position() == Position::START {
            // What an earlier run left in the draft would take the room that the scratch file needs.
            scratch.record(Position::START)?;
            self.draft.file.set_len(0).map_err(unwritable(&self.draft.path))?;
            self.require_room()?;
        }
        let draft = Draft::new(&self.draft.file, &self.draft.path, template)?;
        let preparation = Preparation {
            template,
            params: &self.params,
            origin,
            draft: &draft,
            scratch: &scratch,
            arithmetic,
            progress,
        };
        let outcome = preparation.run();
        let source = self.cache.params_path(self.circuit);
        if ParamCache::stamp_of(&source) != self.stamp {
            scratch.record(Position::START)?;
            return Err(failure!(
                Parameters,
                "{} has changed since its digest was taken: prepare again",
                source.display()
            ));
        }
        outcome?;

        let folder = self.cache.folder_of_prepared_files();
        self.draft.file.set_permissions(PermissionsExt::from_mode(0o644)).map_err(unwritable(&path))?;
        require!(!path.exists(), Parameters, "{} has arrived meanwhile, and is never overwritten", path.display());
        fs::rename(&self.draft.path, &path).and_then(|()| File::open(folder)?.sync_all()).map_err(unwritable(&path))?;
        fs::remove_file(&self.scratch.path).map_err(unwritable(&self.scratch.path))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_room_still_needed_counts_what_an_earlier_run_has_taken() {
        let fresh = Sizes { whole: 41, copied: 17, scratch: 36 };
        let near_the_end = Sizes { whole: 41, copied: 17, scratch: 0 };
        assert_eq!([fresh.still_needed(0, 0, true), fresh.still_needed(0, 0, false)], [[60, 0], [41, 36]]);
        assert_eq!([fresh.still_needed(12, 24, true), fresh.still_needed(12, 24, false)], [[24, 0], [29, 12]]);
        assert_eq!(
            [near_the_end.still_needed(24, 0, true), near_the_end.still_needed(24, 36, false)],
            [[17, 0], [17, 0]]
        );
        // After a failed check the draft is emptied, and the scratch file can use its space.
        assert_eq!(fresh.still_needed(41, 0, true), [19, 0]);
    }
}
