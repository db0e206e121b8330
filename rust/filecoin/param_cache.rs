//! The folder of parameter files, and whether they are mainnet's.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use storage_proofs_core::parameter_cache::{
    get_parameter_data, get_srs_parameter_data_from_id, get_verifying_key_data, parameter_id, verifying_key_id,
};

use super::digest_cache::{digest, stamp};
use super::{CircuitId, TemplateCache};
use crate::failure::{Failure, Result};
use crate::groth16::{BaseFile, Basis, Key, Source, leading_key, prepared, require_complete};
use crate::r1cs::Template;

pub(super) const INNER_PRODUCT_SRS: &str = "v28-fil-inner-product-v1.srs";

#[derive(Clone, Debug)]
pub struct ParamCache {
    pub folder: PathBuf,
    /// Where prepared files lie, if not in `folder`.
    pub prepared_folder: Option<PathBuf>,
    /// Whether keys other than mainnet's may be used.
    pub allow_test_params: bool,
    pub templates: TemplateCache,
}

/// All that the daemon keeps of a circuit in memory. The bases are held by the devices.
pub struct Parameters {
    pub template: Arc<Template>,
    pub key: Key,
    pub is_mainnet: bool,
    pub key_digest: String,
}

/// Changes whenever a file does.
pub type Stamp = String;

/// A circuit's `.vk` file.
pub struct KeyFile {
    pub bytes: Vec<u8>,
    pub is_mainnet: bool,
}

pub struct MainnetFile {
    pub path: PathBuf,
    pub digest: String,
}

impl MainnetFile {
    /// Fails unless `found`, the digest that was computed from the file, is mainnet's.
    pub fn check_digest(&self, found: std::io::Result<String>) -> Result<()> {
        let path = self.path.display();
        let expected = &self.digest;
        let found = found.map_err(|error| failure!(Parameters, "cannot read {path}: {error}"))?;
        require!(
            found == *expected,
            Parameters,
            "{path} is DAMAGED, and must be fetched again: its digest is {found}, not {expected}"
        );
        Ok(())
    }
}

impl ParamCache {
    pub fn with_any_keys(folder: impl Into<PathBuf>) -> Self {
        Self {
            folder: folder.into(),
            prepared_folder: None,
            allow_test_params: true,
            templates: TemplateCache::default(),
        }
    }

    pub fn params_path(&self, circuit: CircuitId) -> PathBuf {
        self.folder.join(parameter_id(circuit.identifier()))
    }

    pub fn key_path(&self, circuit: CircuitId) -> PathBuf {
        self.folder.join(verifying_key_id(circuit.identifier()))
    }

    pub fn folder_of_prepared_files(&self) -> &Path {
        self.prepared_folder.as_ref().unwrap_or(&self.folder)
    }

    pub fn prepared_path(&self, circuit: CircuitId) -> PathBuf {
        self.folder_of_prepared_files().join(format!("{circuit}.prepared"))
    }

    pub fn source(&self, circuit: CircuitId, basis: Basis) -> Source {
        let path = if basis == Basis::Evaluation { self.prepared_path(circuit) } else { self.params_path(circuit) };
        Source { basis, path }
    }

    /// `None` only if there is no such file. One that cannot be reached has the error as its stamp, so that the caller
    /// tries to open it and reports why that fails.
    pub fn stamp_of(path: &Path) -> Option<Stamp> {
        match path.metadata() {
            Ok(metadata) => Some(stamp(&metadata)),
            Err(error) => (error.kind() != std::io::ErrorKind::NotFound).then(|| error.to_string()),
        }
    }

    pub fn prepared_stamp(&self, circuit: CircuitId) -> Option<Stamp> {
        Self::stamp_of(&self.prepared_path(circuit))
    }

    /// An error message if `srs.prepared_dir` is set and that folder cannot be entered.
    pub fn unreachable_prepared_folder(&self) -> Option<String> {
        let folder = self.prepared_folder.as_ref()?;
        folder
            .join(".")
            .metadata()
            .err()
            .map(|error| format!("cannot look into srs.prepared_dir, {}: {error}", folder.display()))
    }

    /// Whether the circuit has a `.params` file or a prepared one.
    pub fn has(&self, circuit: CircuitId) -> bool {
        self.params_path(circuit).exists() || self.prepared_path(circuit).exists()
    }

    pub fn present(&self) -> impl DoubleEndedIterator<Item = CircuitId> {
        CircuitId::all().filter(|&circuit| self.has(circuit))
    }

    /// The path and the expected digest of the `.params` file, if it exists and the key beside it is mainnet's.
    pub fn mainnet_file(&self, circuit: CircuitId) -> Result<Option<MainnetFile>> {
        let is_mainnet = self.read_key(circuit)?.is_mainnet;
        Ok((is_mainnet && self.params_path(circuit).exists()).then(|| self.mainnet_params(circuit)))
    }

    pub fn mainnet_params(&self, circuit: CircuitId) -> MainnetFile {
        let listed = get_parameter_data(circuit.identifier()).expect("upstream lists every circuit");
        MainnetFile { path: self.params_path(circuit), digest: listed.digest.clone() }
    }

    /// The path and the expected digest of the inner-product SRS.
    pub fn mainnet_srs(&self) -> MainnetFile {
        let listed = get_srs_parameter_data_from_id(INNER_PRODUCT_SRS).expect("upstream lists it");
        MainnetFile { path: self.folder.join(INNER_PRODUCT_SRS), digest: listed.digest.clone() }
    }

    pub fn read_key(&self, circuit: CircuitId) -> Result<KeyFile> {
        let path = self.key_path(circuit);
        let bytes = std::fs::read(&path).map_err(|error| {
            Failure::unreadable(format_args!("cannot read the verifying key of {circuit}, {}", path.display()), &error)
        })?;
        let identifier = circuit.identifier();
        let mainnet = get_verifying_key_data(identifier).expect("upstream lists every circuit");
        let is_mainnet = self.accept(&path, &bytes, &mainnet.digest)?;
        Ok(KeyFile { bytes, is_mainnet })
    }

    /// The checks that need no template, which may take seconds to record: the key must be usable, and so must one of
    /// the two files of bases.
    pub fn check(&self, id: CircuitId) -> Result<KeyFile> {
        let key = self.read_key(id)?;
        let path = self.params_path(id);
        let readable = std::fs::File::open(&path)
            .map_err(|error| failure!(Parameters, "cannot read the parameters of {id}, {}: {error}", path.display()));
        let has_params = readable.is_ok();
        let params = readable.and_then(|_| self.check_bases(id, Basis::Coefficient, &key));
        let prepared = self.prepared_stamp(id).map(|_| self.check_bases(id, Basis::Evaluation, &key));
        match (params, prepared) {
            (Ok(()), _) | (_, Some(Ok(()))) => Ok(key),
            (Err(error), None) if has_params => Err(error),
            (Err(error), None) => {
                Err(failure!(Parameters, "{}; and there is no {}", error.message, self.prepared_path(id).display()))
            }
            (Err(error), Some(Err(first))) if has_params => {
                Err(error.within(format_args!("{}; and without it", first.message)))
            }
            (Err(_), Some(Err(error))) => Err(error),
        }
    }

    /// Those checks for one file of bases. It reads no other file.
    pub fn check_bases(&self, id: CircuitId, basis: Basis, key: &KeyFile) -> Result<()> {
        match basis {
            Basis::Coefficient => require_complete(&self.params_path(id)),
            Basis::Evaluation => self.open_prepared_for(id, &digest(&key.bytes)).map(drop),
        }
    }

    pub fn load(&self, id: CircuitId) -> Result<Parameters> {
        let key = self.check(id)?;
        self.parameters(id, key, self.templates.template_of(id)?)
    }

    /// The part of [`Self::load`] that reads no file.
    pub fn parameters(&self, id: CircuitId, key: KeyFile, template: Arc<Template>) -> Result<Parameters> {
        let KeyFile { bytes: key_bytes, is_mainnet } = key;
        let key = Key::parse(&key_bytes).map_err(|error| error.within(self.key_path(id).display()))?;
        Ok(Parameters { template, key, is_mainnet, key_digest: digest(&key_bytes) })
    }

    /// Opens the circuit's file of this basis, unless its header or its size is wrong.
    pub fn open(&self, id: CircuitId, basis: Basis, parameters: &Parameters) -> Result<BaseFile> {
        let Parameters { template, key_digest, .. } = parameters;
        if basis == Basis::Evaluation {
            return self.open_prepared_for(id, key_digest)?.checked_against(template);
        }
        let source = self.source(id, basis);
        let file = BaseFile::open(&source, template)?;
        let is_ours = digest(&leading_key(&file, template)?) == *key_digest;
        require!(is_ours, Parameters, "{} does not belong with the .vk file beside it", source.path.display());
        Ok(file)
    }

    /// Opens the prepared file, if its header is valid and it was made from the expected key and `.params` file.
    pub fn open_prepared(&self, id: CircuitId) -> Result<BaseFile> {
        self.open_prepared_for(id, &digest(&self.read_key(id)?.bytes))
    }

    fn open_prepared_for(&self, id: CircuitId, key_digest: &str) -> Result<BaseFile> {
        let path = self.prepared_path(id);
        let (file, origin) = prepared::open(&path)?;
        let path = path.display();
        let key = hex::encode(origin.key);
        let params = hex::encode(origin.params);
        require!(
            key == key_digest,
            Parameters,
            "{path} was made from other parameters: its key's digest is {key}, and that of the .vk file is {key_digest}"
        );
        let identifier = id.identifier();
        let mainnet = &get_parameter_data(identifier).expect("upstream lists every circuit").digest;
        require!(
            params == *mainnet || self.allow_test_params,
            Parameters,
            "{path} was made from other parameters: the digest of their .params file is {params}, not mainnet's {mainnet}"
        );
        Ok(file)
    }

    /// The inner-product SRS.
    pub fn read_srs(&self) -> Result<Vec<u8>> {
        let MainnetFile { path, digest } = self.mainnet_srs();
        let bytes = std::fs::read(&path)
            .map_err(|error| failure!(Parameters, "a non-interactive PoRep needs {}: {error}", path.display()))?;
        self.accept(&path, &bytes, &digest).map(|_| bytes)
    }

    /// Whether a file has mainnet's digest. Another digest is an error unless test parameters are allowed.
    fn accept(&self, path: &Path, bytes: &[u8], mainnet: &str) -> Result<bool> {
        let digest = digest(bytes);
        require!(
            digest == mainnet || self.allow_test_params,
            Parameters,
            "{} is not mainnet's: its digest is {digest}, not {mainnet} (--allow-test-params accepts it, for tests only)",
            path.display()
        );
        Ok(digest == mainnet)
    }
}

pub(super) fn unwritable(path: &Path) -> impl Fn(std::io::Error) -> Failure + '_ {
    move |error| failure!(Parameters, "cannot write to {}: {error}", path.display())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_digest_is_the_first_half_of_a_half_of_blake2b_512() {
        let strict = ParamCache { allow_test_params: false, ..ParamCache::with_any_keys("") };
        // RFC 7693, appendix A.
        let of_abc = "ba80a53f981c4d0d6a2797b69f12f6e9";
        assert_eq!(strict.accept(Path::new("key"), b"abc", of_abc), Ok(true));
        assert!(strict.accept(Path::new("key"), b"abd", of_abc).unwrap_err().message.contains("not mainnet's"));
        assert_eq!(
            ParamCache { allow_test_params: true, ..strict }.accept(Path::new("key"), b"abd", of_abc),
            Ok(false)
        );
    }
}
