//! Fetches mainnet's parameter files from an IPFS gateway. A file gets its name only once it has mainnet's digest.

mod download;
mod draft;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::path::{Path, PathBuf};

use storage_proofs_core::parameter_cache::{
    ParameterData, get_parameter_data, get_srs_parameter_data_from_id, get_verifying_key_data,
};

pub use self::download::Gateway;
use super::digest_cache::digest_of_file;
use super::param_cache::INNER_PRODUCT_SRS;
use super::{CircuitId, Kind, ParamCache, test_params};
use crate::failure::Result;

/// What a fetch is doing, for a display of its progress. It is called from several threads.
pub trait Observer: Sync {
    /// A stage of `bytes` begins, of which `done` are left from an earlier run.
    fn begin(&self, stage: &str, bytes: u64, done: u64);
    fn advance(&self, bytes: u64);
    /// A request has failed, and is about to be repeated.
    fn retry(&self, reason: &str);
}

/// One of mainnet's files, and where it belongs.
#[derive(Clone)]
pub struct Wanted {
    /// For people, since the file's own name says little.
    pub title: String,
    pub path: PathBuf,
    cid: String,
    digest: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    WasThere,
    Fetched,
}

/// The files that a circuit needs, smallest first. With a usable prepared file it needs no `.params`.
pub fn wanted_for(params: &ParamCache, circuit: CircuitId) -> Vec<Wanted> {
    let wanted = |title: String, path: PathBuf, listed: Option<&ParameterData>| {
        let ParameterData { cid, digest, .. } = listed.expect("upstream lists every file");
        Wanted { title, path, cid: cid.clone(), digest: digest.clone() }
    };
    let identifier = circuit.identifier();
    let mut files =
        vec![wanted(format!("the .vk of {circuit}"), params.key_path(circuit), get_verifying_key_data(identifier))];
    if circuit.kind == Kind::PoRep {
        let listed = get_srs_parameter_data_from_id(INNER_PRODUCT_SRS);
        files.push(wanted("the inner-product SRS".into(), params.mainnet_srs().path, listed));
    }
    if params.params_path(circuit).exists() || params.open_prepared(circuit).is_err() {
        files.push(wanted(
            format!("the .params of {circuit}"),
            params.params_path(circuit),
            get_parameter_data(identifier),
        ));
    }
    files
}

pub struct Fetcher<'a> {
    pub gateway: &'a Gateway,
    /// Whether a file may be one that `dev params` has made, instead of having mainnet's digest.
    pub allow_test_params: bool,
    pub observer: &'a dyn Observer,
}

impl Fetcher<'_> {
    /// A file that is there but wrong stays until its replacement is whole.
    pub fn fetch(&self, wanted: &Wanted) -> Result<Outcome> {
        if let Ok(existing) = wanted.path.metadata()
            && self.is_right(wanted, &wanted.path, existing.len())?
        {
            return Ok(Outcome::WasThere);
        }
        let draft = self.gateway.download(wanted, self.observer)?;
        if !self.is_right(wanted, draft.path(), draft.len())? {
            draft.discard()?;
            return Err(failure!(Parameters, "what the gateway sent does not have mainnet's digest, and was deleted"));
        }
        draft.publish(&wanted.path).map(|()| Outcome::Fetched)
    }

    /// Judges a file's first `len` bytes. No remembered digest is used, since that would hide the damage that a disk
    /// has done since, for which a fetch is the remedy.
    fn is_right(&self, wanted: &Wanted, path: &Path, len: u64) -> Result<bool> {
        if self.allow_test_params && test_params::is_whole_test_file(path, &wanted.path) {
            return Ok(true);
        }
        self.observer.begin(&format!("checking {}", wanted.title), len, 0);
        let found =
            File::open(path).and_then(|file| digest_of_file(&file, len, |bytes| self.observer.advance(bytes as u64)));
        Ok(found.map_err(|error| failure!(Parameters, "cannot read {}: {error}", path.display()))? == wanted.digest)
    }
}
