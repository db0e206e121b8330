//! Checks the digests of mainnet's parameter files, one at a time, on a thread of its own.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use crate::engine::lock;
use crate::engine::report::status::Digest;
use crate::filecoin::{CircuitId, DigestCache, MainnetFile, ParamCache};

#[derive(Clone)]
pub struct DigestChecker {
    params: ParamCache,
    results: Arc<Mutex<BTreeMap<CircuitId, Digest>>>,
    /// The circuits whose check has not begun. One that changes during its check is queued again.
    queued: Arc<Mutex<BTreeSet<CircuitId>>>,
    queue: mpsc::Sender<(CircuitId, MainnetFile)>,
}

impl DigestChecker {
    pub fn start(params: ParamCache, cache: DigestCache) -> Self {
        let (queue, files) = mpsc::channel::<(CircuitId, MainnetFile)>();
        let checker = Self { params, results: Arc::default(), queued: Arc::default(), queue };
        let queued = checker.queued.clone();
        let results = checker.results.clone();
        std::thread::spawn(move || {
            for (circuit, file) in files {
                lock(&queued).remove(&circuit);
                let result = file.check_digest(cache.digest_of(&file.path, |_| ()));
                match &result {
                    Ok(()) => tracing::info!(%circuit, "the parameter file has mainnet's digest"),
                    Err(error) => tracing::error!(%circuit, "{}", error.message),
                }
                lock(&results).insert(circuit, Digest::of(&result));
            }
        });
        checker
    }

    /// Queues the circuit's `.params` file, unless it is a test file, which has no digest to compare with.
    pub fn check(&self, circuit: CircuitId) {
        match self.params.mainnet_file(circuit) {
            Ok(Some(file)) => self.compare(circuit, file),
            _ => drop(lock(&self.results).remove(&circuit)),
        }
    }

    /// Checks the file as it is now. It waits up to a second, which is enough only if the digest is cached.
    pub async fn fresh_digest(&self, circuit: CircuitId) -> Option<Digest> {
        self.check(circuit);
        for _ in (0..100).take_while(|_| self.digest(circuit) == Some(Digest::Checking)) {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        self.digest(circuit)
    }

    fn compare(&self, circuit: CircuitId, file: MainnetFile) {
        lock(&self.results).insert(circuit, Digest::Checking);
        if lock(&self.queued).insert(circuit) {
            // The thread ends only after the last sender.
            let _ = self.queue.send((circuit, file));
        }
    }

    fn digest(&self, circuit: CircuitId) -> Option<Digest> {
        lock(&self.results).get(&circuit).copied()
    }

    pub fn digests(&self) -> BTreeMap<String, Digest> {
        lock(&self.results).iter().map(|(circuit, &digest)| (circuit.to_string(), digest)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_truncated_altered_or_swapped_file_is_found() {
        let folder = tempfile::tempdir().unwrap();
        let circuit = "porep-2k".parse().unwrap();
        let checker = DigestChecker::start(
            ParamCache { allow_test_params: false, ..ParamCache::with_any_keys(folder.path()) },
            DigestCache { folder: Some(folder.path().join("cache")) },
        );
        let result = |contents: &str| {
            let (path, draft) = (folder.path().join("params"), folder.path().join("draft"));
            std::fs::write(&draft, contents).and_then(|()| std::fs::rename(draft, &path)).unwrap();
            checker.compare(circuit, MainnetFile { path, digest: "ba80a53f981c4d0d6a2797b69f12f6e9".into() });
            let poll = |_| {
                std::thread::sleep(Duration::from_millis(1));
                checker.digest(circuit).unwrap()
            };
            (0..60_000).map(poll).find(|&digest| digest != Digest::Checking).expect("the check ends within a minute")
        };
        assert_eq!(
            ["abc", "ab", "abd", "abc"].map(result),
            [Digest::Mainnet, Digest::Wrong, Digest::Wrong, Digest::Mainnet]
        );
    }
}
