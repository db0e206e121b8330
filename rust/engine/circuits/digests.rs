//! Checks the digests of mainnet's parameter files, one at a time, behind the daemon's work.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::engine::circuits::selection::Files;
use crate::engine::lock;
use crate::failure::{Failure, Result};
use crate::filecoin::{CircuitId, DigestCache, MainnetFile, ParamCache, Parameters, Stamp, UsableFile};
use crate::groth16::Basis;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Digest {
    Checking,
    Mainnet,
    Wrong,
}

impl Digest {
    pub fn of(verdict: &Result<()>) -> Self {
        if verdict.is_ok() { Self::Mainnet } else { Self::Wrong }
    }
}

#[derive(Clone)]
pub struct Inspector {
    params: ParamCache,
    verdicts: Arc<Mutex<BTreeMap<CircuitId, Digest>>>,
    queue: mpsc::Sender<(CircuitId, MainnetFile)>,
}

impl Inspector {
    pub fn start(params: ParamCache, cache: DigestCache) -> Self {
        let (queue, files) = mpsc::channel::<(CircuitId, MainnetFile)>();
        let inspector = Self { params, verdicts: Arc::default(), queue };
        let verdicts = inspector.verdicts.clone();
        std::thread::spawn(move || {
            for (circuit, file) in files {
                let verdict = file.judge(cache.digest_of(&file.path, |_| ()));
                match &verdict {
                    Ok(()) => tracing::info!(%circuit, "the parameter file has mainnet's digest"),
                    Err(error) => tracing::error!(%circuit, "{}", error.message),
                }
                lock(&verdicts).insert(circuit, Digest::of(&verdict));
            }
        });
        inspector
    }

    /// Test parameters have no digest to compare with.
    pub fn inspect(&self, circuit: CircuitId) {
        match self.params.mainnet_file(circuit) {
            Ok(Some(file)) => self.compare(circuit, file),
            _ => drop(lock(&self.verdicts).remove(&circuit)),
        }
    }

    /// Of the file as it is now. It waits only as long as a remembered digest takes.
    pub async fn fresh_digest(&self, circuit: CircuitId) -> Option<Digest> {
        self.inspect(circuit);
        for _ in (0..100).take_while(|_| self.digest(circuit) == Some(Digest::Checking)) {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        self.digest(circuit)
    }

    fn compare(&self, circuit: CircuitId, file: MainnetFile) {
        if lock(&self.verdicts).insert(circuit, Digest::Checking) != Some(Digest::Checking) {
            // The thread ends only after the last sender.
            let _ = self.queue.send((circuit, file));
        }
    }

    fn digest(&self, circuit: CircuitId) -> Option<Digest> {
        lock(&self.verdicts).get(&circuit).copied()
    }

    pub fn digests(&self) -> BTreeMap<String, Digest> {
        lock(&self.verdicts).iter().map(|(circuit, &digest)| (circuit.to_string(), digest)).collect()
    }
}

/// The real files. Each load of a circuit has its digest checked again.
pub struct InspectedFiles {
    pub params: ParamCache,
    pub inspector: Inspector,
}

impl Files for InspectedFiles {
    fn load(&self, id: CircuitId) -> Result<Arc<Parameters>> {
        self.params.load(id).inspect(|_| self.inspector.inspect(id)).map(Arc::new)
    }

    fn usable(&self, id: CircuitId, basis: Basis, parameters: &Parameters) -> Result<UsableFile> {
        self.params.usable(id, basis, parameters)
    }

    fn prepared_flaw(&self, id: CircuitId) -> Option<Failure> {
        // Without a usable key, the fault is not the prepared file's.
        self.params.prepared_stamp(id).and_then(|_| self.params.read_key(id).ok())?;
        self.params.open_prepared(id).err()
    }

    fn prepared_stamp(&self, id: CircuitId) -> Option<Stamp> {
        self.params.prepared_stamp(id)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_truncated_altered_or_swapped_file_is_found() {
        let (folder, circuit) = (tempfile::tempdir().unwrap(), "porep-2k".parse().unwrap());
        let inspector = Inspector::start(
            ParamCache { allow_test_params: false, ..ParamCache::with_any_keys(folder.path()) },
            DigestCache { folder: Some(folder.path().join("cache")) },
        );
        let verdict = |contents: &str| {
            let (path, draft) = (folder.path().join("params"), folder.path().join("draft"));
            std::fs::write(&draft, contents).and_then(|()| std::fs::rename(draft, &path)).unwrap();
            inspector.compare(circuit, MainnetFile { path, digest: "ba80a53f981c4d0d6a2797b69f12f6e9".into() });
            std::iter::repeat_with(|| inspector.digest(circuit).unwrap()).find(|&it| it != Digest::Checking).unwrap()
        };
        assert_eq!(
            ["abc", "ab", "abd", "abc"].map(verdict),
            [Digest::Mainnet, Digest::Wrong, Digest::Wrong, Digest::Mainnet]
        );
    }
}
