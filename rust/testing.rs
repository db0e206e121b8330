//! What tests share.

use std::path::PathBuf;

use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

pub fn rng(seed: u64) -> ChaCha8Rng {
    ChaCha8Rng::seed_from_u64(seed)
}

/// The folder of public test files. Tests that need it are ignored unless `make test` finds it.
pub fn public_data() -> PathBuf {
    std::env::var_os("OUTRIGGER_TEST_DATA")
        .expect("OUTRIGGER_TEST_DATA must name the folder of public test files")
        .into()
}
