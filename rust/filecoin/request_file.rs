//! Requests as files. A PoRep's is the envelope that Curio sends; the other kinds have no
//! upstream form, so theirs is JSON in the same style.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use serde_json::{Map, Value};

use super::parse::{parse_json, shortened};
use super::porep::vanilla::Envelope;
use super::{Kind, Request};
use crate::failure::Result;

/// Bytes are in base64. Keys are read in any letter case.
#[derive(Serialize, Deserialize)]
#[serde(rename_all(serialize = "PascalCase"))]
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

const KEYS: [&str; 8] = [
    "kind",
    "registered_proof",
    "randomness",
    "partition_index",
    "comm_r_old",
    "comm_r_new",
    "comm_d_new",
    "vanilla_proofs",
];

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
    let known = |key: &str| KEYS.into_iter().find(|known| known.replace('_', "").eq_ignore_ascii_case(key));
    if parse_json::<BTreeMap<String, IgnoredAny>>("the request", &bytes)?.keys().all(|key| known(key).is_none()) {
        let Envelope { sector, sector_size, .. } = Envelope::parse(&bytes)?;
        return Ok(Request { miner, sector, sector_size, vanilla_proofs: vec![bytes.into()], ..Request::default() });
    }
    let fields = parse_json::<Map<String, Value>>("the request", &bytes)?.into_iter();
    let mut fields: Map<String, Value> = fields.filter_map(|(key, value)| Some((known(&key)?.into(), value))).collect();
    if let Some(Value::String(kind)) = fields.get_mut("kind") {
        *kind = kind.trim().to_lowercase();
    }
    let stored: Stored = serde_path_to_error::deserialize(Value::Object(fields))
        .map_err(|error| failure!(Input, "the request is malformed: {}", shortened(error)))?;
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
