//! Which files a folder should have, judging by the circuits that a host uses.

use std::collections::BTreeSet;

use super::{Aggregator, CircuitId, Kind, ParamCache};
use crate::failure::Result;

/// The circuits without which a host is not ready: those that it preloads, and both PoSts of each sector size for which
/// it preloads one or has a file of one. A PoSt is left out if no device is set to take its kind.
pub fn required_circuits(
    preloaded: &[CircuitId],
    with_files: &[CircuitId],
    is_taken: impl Fn(Kind) -> bool,
) -> BTreeSet<CircuitId> {
    let has_post = |size| preloaded.iter().chain(with_files).any(|id| id.kind.is_post() && id.size == size);
    let posts = CircuitId::all().filter(|id| id.kind.is_post() && is_taken(id.kind) && has_post(id.size));
    posts.chain(preloaded.iter().copied()).collect()
}

/// What a folder lacks.
pub struct MissingFiles {
    /// The circuits that have no file of bases, and without which the host is not ready.
    pub required: Vec<CircuitId>,
    /// The other circuits of the same sector sizes that have none.
    pub optional: Vec<CircuitId>,
    /// If the folder has a PoRep: whether it has a whole inner-product SRS too.
    pub inner_product_srs: Option<Result<()>>,
}

impl MissingFiles {
    pub fn of(params: &ParamCache, preloaded: &[CircuitId], is_taken: impl Fn(Kind) -> bool) -> Self {
        let present: Vec<CircuitId> = params.present().collect();
        let required = required_circuits(preloaded, &present, is_taken);
        let is_size_in_use = |id: &CircuitId| present.iter().chain(preloaded).any(|other| other.size == id.size);
        let absent = CircuitId::all().filter(|id| is_size_in_use(id) && !present.contains(id));
        let (required, optional) = absent.partition(|id| required.contains(id));
        let has_porep = present.iter().any(|id| id.kind == Kind::PoRep);
        let inner_product_srs = has_porep.then(|| Aggregator::require_complete(&params.mainnet_srs().path));
        Self { required, optional, inner_product_srs }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn required(preloaded: &[&str], with_files: &[&str], untaken: Option<Kind>) -> Vec<String> {
        let ids = |names: &[&str]| names.iter().map(|name| name.parse().unwrap()).collect::<Vec<_>>();
        let required = required_circuits(&ids(preloaded), &ids(with_files), |kind| Some(kind) != untaken);
        required.iter().map(CircuitId::to_string).collect()
    }

    #[test]
    fn one_post_brings_the_other_of_its_size_and_sealing_brings_nothing() {
        assert!(required(&[], &["porep-32g", "snap-32g"], None).is_empty());
        assert_eq!(required(&["snap-32g"], &["porep-32g"], None), ["snap-32g"]);
        assert_eq!(required(&[], &["porep-64g", "wpost-32g"], None), ["wpost-32g", "winning-32g"]);
        assert_eq!(required(&["winning-64g"], &[], None), ["wpost-64g", "winning-64g"]);
        assert_eq!(required(&[], &["winning-32g"], Some(Kind::WindowPoSt)), ["winning-32g"]);
    }
}
