//! Requests as the commands take them.

use std::path::Path;

use anyhow::Context;

use crate::filecoin::{Request, request_file};

/// Takes a miner as people write it: 1000, f01000 or t01000.
pub fn parse_miner(text: &str) -> Result<u64, String> {
    let text = text.trim().to_ascii_lowercase();
    let digits = text.strip_prefix("f0").or(text.strip_prefix("t0")).unwrap_or(&text);
    digits.parse().map_err(|_| "a miner is a number like 1000 or f01000".into())
}

pub fn read_request(path: &Path, miner: u64) -> anyhow::Result<Request> {
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    request_file::read(bytes, miner).with_context(|| path.display().to_string())
}
