//! Which build this is.

use std::fmt;

use serde::Serialize;

use crate::gpu::KERNEL_BUILD;

#[derive(Serialize)]
pub struct BuildInfo {
    pub version: &'static str,
    /// Only `make dist` gives it.
    pub commit: Option<&'static str>,
    /// The version of the toolkit that compiled the kernels.
    pub cuda: Option<String>,
}

impl BuildInfo {
    pub fn ours() -> Self {
        Self {
            version: env!("CARGO_PKG_VERSION"),
            commit: option_env!("OUTRIGGER_COMMIT").filter(|commit| !commit.is_empty()),
            cuda: KERNEL_BUILD.map(|build| build.toolkit.to_string()),
        }
    }
}

/// The version and what follows it, without the product's name.
impl fmt::Display for BuildInfo {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match &self.cuda {
            Some(cuda) => write!(out, "{} for CUDA {cuda}", self.version)?,
            None => write!(out, "{} without CUDA", self.version)?,
        }
        self.commit.iter().try_for_each(|commit| write!(out, ", commit {commit}"))
    }
}
