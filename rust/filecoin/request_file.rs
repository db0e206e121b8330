//! Requests as files. A PoRep's is the envelope that Curio sends; the other kinds have no
//! upstream form, so theirs is JSON in the same style.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::porep::vanilla::Envelope;
use super::request::parse_json;
use super::{Kind, Request};
use crate::failure::Result;

/// Bytes are in base64.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Stored {
    kind: Kind,
    registered_proof: u64,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    randomness: String,
    #[serde(default)]
    partition_index: u32,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    comm_r_old: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    comm_r_new: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    comm_d_new: String,
    vanilla_proofs: Vec<String>,
}

#[derive(Deserialize)]
struct Probe {
    #[serde(rename = "Kind")]
    kind: Option<Kind>,
}

pub fn write(request: &Request) -> Vec<u8> {
    if request.kind == Kind::PoRep {
        return request.vanilla_proofs[0].to_vec();
    }
    let text = |bytes: &ByteBuf| STANDARD.encode(bytes);
    let stored = Stored {
        kind: request.kind,
        registered_proof: request.registered_proof.unwrap_or_default(),
        randomness: text(&request.randomness),
        partition_index: request.partition_index,
        comm_r_old: text(&request.comm_r_old),
        comm_r_new: text(&request.comm_r_new),
        comm_d_new: text(&request.comm_d_new),
        vanilla_proofs: request.vanilla_proofs.iter().map(text).collect(),
    };
    serde_json::to_vec_pretty(&stored).expect("plain data is valid JSON")
}

pub fn read(bytes: Vec<u8>, miner: u64) -> Result<Request> {
    let bytes = crate::text::decode(bytes).map_err(|error| error.within("the request"))?.into_bytes();
    if parse_json::<Probe>("the request", &bytes)?.kind.is_none() {
        let sector = Envelope::parse(&bytes)?.sector;
        return Ok(Request { miner, sector, vanilla_proofs: vec![bytes.into()], ..Request::default() });
    }
    let stored: Stored = parse_json("the request", &bytes)?;
    let bytes = |name: &str, text: &String| {
        STANDARD
            .decode(text.trim())
            .map(ByteBuf::from)
            .map_err(|error| failure!(Input, "{name} is not base64: {error}"))
    };
    Ok(Request {
        kind: stored.kind,
        registered_proof: Some(stored.registered_proof),
        miner,
        vanilla_proofs: stored.vanilla_proofs.iter().map(|text| bytes("VanillaProofs", text)).collect::<Result<_>>()?,
        randomness: bytes("Randomness", &stored.randomness)?,
        partition_index: stored.partition_index,
        comm_r_old: bytes("CommROld", &stored.comm_r_old)?,
        comm_r_new: bytes("CommRNew", &stored.comm_r_new)?,
        comm_d_new: bytes("CommDNew", &stored.comm_d_new)?,
        ..Request::default()
    })
}
