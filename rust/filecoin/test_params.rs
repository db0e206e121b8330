//! Puts insecure test parameters into a folder, under upstream's names.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use bellperson::groth16::aggregate::setup_fake_srs;
use blstrs::Bls12;
use rand::SeedableRng;
use tempfile::NamedTempFile;

use super::digest_cache::{digest, digest_bytes};
use super::param_cache::{INNER_PRODUCT_SRS, unwritable};
use super::{CircuitId, Kind, ParamCache};
use crate::failure::Result;
use crate::groth16::prepared::{Draft, Origin};
use crate::groth16::setup::{self, Multiples, Output};
use crate::groth16::{Basis, require_complete};
use crate::r1cs::Template;

/// Enough for the 126 partitions of the largest non-interactive PoRep.
const AGGREGATED_PROOFS: usize = 128;

/// A run locks its drafts, so an unlocked one was left by a run that was stopped.
const DRAFT_PREFIX: &str = "outrigger-unfinished-";

/// Deletes abandoned drafts. Fails if the folder already has this circuit's file of this basis, or has any Filecoin
/// parameters that are not test parameters. Those are recognised by their first bytes and not by mainnet's digests,
/// which a download in progress would not match yet.
pub fn check_destination(folder: &Path, circuit: CircuitId, basis: Basis) -> Result<()> {
    fs::create_dir_all(folder).map_err(unwritable(folder))?;
    for entry in fs::read_dir(folder).map_err(unwritable(folder))? {
        let path = entry.map_err(unwritable(folder))?.path();
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        if name.starts_with(DRAFT_PREFIX) && File::open(&path).is_ok_and(|draft| draft.try_lock().is_ok()) {
            fs::remove_file(&path).map_err(unwritable(&path))?;
        } else if name.starts_with("v28-") {
            require!(
                starts_like_test_file(&path, &path),
                Parameters,
                "{} holds parameters that may be real ({name:?}); test parameters need a folder of their own",
                folder.display()
            );
        }
    }
    let path = ParamCache::with_any_keys(folder).source(circuit, basis).path;
    require!(!path.exists(), Parameters, "{} exists, and is never overwritten", path.display());
    Ok(())
}

/// Whether the file at `path` starts as the test file does whose own path is `named`.
fn starts_like_test_file(path: &Path, named: &Path) -> bool {
    let ours = if named.ends_with(INNER_PRODUCT_SRS) {
        inner_product_srs(AGGREGATED_PROOFS)
    } else {
        setup::test_file_prefix().to_vec()
    };
    let mut head = vec![0; ours.len()];
    File::open(path).and_then(|mut file| file.read_exact(&mut head)).is_ok() && head == ours
}

/// Test files have no listed digest, so this checks only the first bytes, and the length of a `.params` file.
pub fn is_whole_test_file(path: &Path, named: &Path) -> bool {
    let is_params = named.extension().is_some_and(|extension| extension == "params");
    starts_like_test_file(path, named) && (!is_params || require_complete(path).is_ok())
}

/// A file gets its name only once it is whole.
pub fn write(
    folder: &Path,
    circuit: CircuitId,
    basis: Basis,
    template: &Template,
    multiples: &dyn Multiples,
    progress: &(dyn Fn(usize) + Sync),
) -> Result<()> {
    let draft = || {
        let file = NamedTempFile::with_prefix_in(DRAFT_PREFIX, folder);
        file.and_then(|file| file.as_file().lock().map(|()| file)).map_err(unwritable(folder))
    };
    let publish = |mut file: NamedTempFile, bytes: &[u8], path: &Path| {
        file.write_all(bytes)
            .and_then(|()| file.as_file().set_permissions(PermissionsExt::from_mode(0o644)))
            .map_err(unwritable(path))?;
        file.persist_noclobber(path).map(drop).map_err(|error| unwritable(path)(error.error))
    };
    let cache = ParamCache::with_any_keys(folder);
    let bases = draft()?;
    let key = match basis {
        Basis::Coefficient => setup::write(template, multiples, Output::Params(bases.as_file()), progress)?,
        Basis::Evaluation => {
            let prepared = Draft::new(bases.as_file(), bases.path(), template)?;
            let key = setup::write(template, multiples, Output::Prepared(&prepared), progress)?;
            prepared.finish(Origin { key: digest_bytes(&digest(&key)), params: [0; 16] }).map(|()| key)?
        }
    };
    // Another run may have written these already, with the same bytes.
    let share = |bytes: &[u8], path: &Path| {
        publish(draft()?, bytes, path).or_else(|error| if path.exists() { Ok(()) } else { Err(error) })
    };
    let srs = folder.join(INNER_PRODUCT_SRS);
    if circuit.kind == Kind::PoRep && !srs.exists() {
        share(&inner_product_srs(AGGREGATED_PROOFS), &srs)?;
    }
    share(&key, &cache.key_path(circuit))?;
    publish(bases, &[], &cache.source(circuit, basis).path)
}

pub fn inner_product_srs(proofs: usize) -> Vec<u8> {
    let mut rng = rand_chacha::ChaCha20Rng::from_seed(*b"outrigger insecure inner product");
    let mut bytes = Vec::new();
    setup_fake_srs::<Bls12, _>(&mut rng, proofs).write(&mut bytes).expect("memory takes every write");
    bytes
}
