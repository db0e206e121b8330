//! A proof call in one zstd frame. Its head is in the clear, so the daemon's limits and quotas hold before it decompresses.

use bincode::Options;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::failure::Result;
use crate::filecoin::{Kind, Request};

/// The layout is part of the native protocol.
#[derive(Debug, Serialize, Deserialize)]
pub struct Compressed {
    pub head: Head,
    /// A label and a request, whose PoRep is bare.
    frame: ByteBuf,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Head {
    /// These three repeat the request's first fields.
    pub kind: Kind,
    pub registered_proof: Option<u64>,
    pub sector_size: u64,
    pub is_persistent: bool,
    /// The frame decompresses to no more.
    pub plain_bytes: u64,
}

impl Compressed {
    pub fn new(label: &str, request: Request) -> Result<Self> {
        let request = request.into_bare()?;
        let plain = bincode::options().serialize(&(label, &request)).expect("plain data has a form in bincode");
        let frame = zstd::bulk::compress(&plain, zstd::DEFAULT_COMPRESSION_LEVEL);
        let frame = frame.map_err(|error| failure!(Internal, "cannot compress the request: {error}"))?.into();
        let Request { kind, registered_proof, sector_size, .. } = request;
        let plain_bytes = plain.len() as u64;
        Ok(Self { head: Head { kind, registered_proof, sector_size, is_persistent: false, plain_bytes }, frame })
    }

    /// It takes `plain_bytes` twice over and no window, whatever the frame claims.
    pub fn open(self) -> Result<(String, Request)> {
        let Self { head: Head { kind, plain_bytes, .. }, frame } = self;
        let plain = zstd::bulk::decompress(&frame, plain_bytes as usize).map_err(|error| {
            failure!(Input, "the request does not decompress into its {plain_bytes} bytes: {error}")
        })?;
        drop(frame);
        let (label, request): (String, Request) = bincode::options()
            .deserialize(&plain)
            .map_err(|error| failure!(Input, "the decompressed request is malformed: {error}"))?;
        require!(request.kind == kind, Input, "the request is of another kind than its call says");
        Ok((label, Request { is_bare: true, ..request }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::filecoin::Statement;
    use crate::filecoin::sample::Sample;

    #[test]
    fn a_32_gib_porep_fits_four_seconds_of_a_20_megabit_link_and_is_the_same_statement() {
        let request = Sample::new("porep-32g".parse().unwrap(), 1).request().unwrap();
        let call = Compressed::new("label", request.clone()).unwrap();
        assert!(call.frame.len() < 9_000_000, "{}", call.frame.len());
        let (label, opened) = call.open().unwrap();
        let [sent, got] = [request, opened].map(|request| Statement::read(&request).unwrap());
        assert!(label == "label" && sent.public_inputs(9) == got.public_inputs(9));
    }
}
