//! Notices a read that returns wrong bytes without an error, from a file that has no checksums. A host with little RAM
//! reads such a file again for every proof, and one wrong read would otherwise look like a card's wrong result.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Mutex;

use crate::engine::lock;
use crate::failure::Result;
use crate::groth16::checksum;

/// For each segment, the distinct checksums that its reads have had.
#[derive(Default)]
pub struct Rereads(Mutex<BTreeMap<usize, Vec<u64>>>);

impl Rereads {
    /// Accepts a segment's first read, and any that agrees with an earlier one. The first may itself be the wrong one,
    /// so a read that is refused still counts as an earlier one. `stripes` has the checksum of each stripe of the read.
    pub fn check(&self, path: &Path, segment: usize, stripes: &[u64]) -> Result<()> {
        let hash = checksum(bytemuck::cast_slice(stripes));
        let mut hashes = lock(&self.0);
        let seen = hashes.entry(segment).or_default();
        if !seen.contains(&hash) {
            seen.push(hash);
            require!(seen.len() == 1, Parameters, "{} gave different bytes when it was read again", path.display());
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_wrong_read_costs_one_failure_whether_it_is_the_first_or_a_later_one() {
        let rereads = Rereads::default();
        let accepted = |segment, reads: [&str; 4]| {
            reads.map(|bytes| rereads.check(Path::new("file"), segment, &[1, checksum(bytes.as_bytes())]).is_ok())
        };
        assert_eq!(accepted(0, ["right", "right", "wrong", "right"]), [true, true, false, true]);
        assert_eq!(accepted(1, ["wrong", "right", "right", "right"]), [true, false, true, true]);
        assert_eq!(accepted(2, ["a", "b", "c", "d"]), [true, false, false, false]);
    }
}
