//! Reads a call's message within the daemon's limits, before tonic and prost can allocate whatever it claims.

use tokio::io::{AsyncRead, AsyncReadExt};

use super::kind_of;
use crate::filecoin::{MAX_VANILLA_PROOFS, Request};
use crate::rpc::message_reader::{Arriving, unless_stalled};
use crate::rpc::refusal::{Interruption, Reason, Refusal};
use crate::rpc::uploads::Announcement;

/// gRPC's prefix to a message: a byte that says whether it is compressed, and its length in four bytes.
pub(super) const PREFIX_BYTES: usize = 5;
/// The field numbers of `ProveRequest.submit`, and of fields of `SubmitProofRequest`.
const SUBMIT: u64 = 1;
const PROOF_KIND: u64 = 2;
const SECTOR_SIZE: u64 = 3;
const REGISTERED_PROOF: u64 = 4;
const VANILLA_PROOFS: u64 = 11;

/// The field numbers that lead to the `SubmitProofRequest` in a method's message, if it has one.
pub fn request_path(method: &str) -> Option<&'static [u64]> {
    match method {
        "Prove" => Some(&[SUBMIT]),
        "SubmitProof" => Some(&[]),
        _ => None,
    }
}

/// Reads the prefix. The message keeps it, as tonic expects.
pub async fn begin<R: AsyncRead + Unpin>(mut input: R) -> Result<Arriving<R>, Interruption> {
    let mut prefix = [0; PREFIX_BYTES];
    unless_stalled(input.read_exact(&mut prefix)).await?;
    let [_, length @ ..] = prefix;
    Ok(Arriving::new(prefix.into(), input, u32::from_be_bytes(length) as usize))
}

/// `None` until the first bytes of a message have named a kind.
pub fn announcement_in(start: &[u8], request_path: &[u64]) -> Option<Announcement> {
    let number_in = |field: u64| {
        let mut number = None;
        visit(&start[PREFIX_BYTES..], &[request_path, &[field]].concat(), &mut |value| {
            number = prost::decode_length_delimiter(value).ok().map(|it| it as u64);
        });
        number
    };
    let kind = kind_of(i32::try_from(number_in(PROOF_KIND)?).ok()?.try_into().ok()?)?;
    let circuit = Request::announced_circuit(kind, number_in(REGISTERED_PROOF), number_in(SECTOR_SIZE).unwrap_or(0));
    Some(Announcement { kind: Some(kind), circuit, plain_bytes: 0 })
}

/// Refuses a whole message that would take far more memory once it is decoded.
pub fn check(message: &[u8], request_path: &[u64]) -> Result<(), Refusal> {
    // tonic refuses a compressed message itself, and says why.
    let is_compressed = message[0] != 0;
    match count_vanilla_proofs(&message[PREFIX_BYTES..], request_path) {
        _ if is_compressed => Ok(()),
        Some(..=MAX_VANILLA_PROOFS) => Ok(()),
        Some(count) => Err(Reason::TooLong.because(format!("{count} vanilla proofs are over {MAX_VANILLA_PROOFS}"))),
        None => Err(Reason::Malformed.because("the request is not a protobuf message")),
    }
}

fn count_vanilla_proofs(message: &[u8], request_path: &[u64]) -> Option<usize> {
    let mut count = 0;
    visit(message, &[request_path, &[VANILLA_PROOFS]].concat(), &mut |_| count += 1).map(|()| count)
}

/// Calls `found` with each value of the field that the field numbers in `path` lead to. The message may be cut short.
/// Returns `None` if it is malformed.
fn visit(mut message: &[u8], path: &[u64], found: &mut impl FnMut(&[u8])) -> Option<()> {
    let Some((&wanted, inner)) = path.split_first() else {
        found(message);
        return Some(());
    };
    let varint = |bytes: &mut &[u8]| prost::decode_length_delimiter(bytes).ok();
    while !message.is_empty() {
        let key = varint(&mut message)? as u64;
        // A key is a field number and a wire type: 0 is a varint, 1 and 5 have fixed sizes, and 2 has a length first.
        let length = match key & 7 {
            0 => message.iter().position(|byte| byte & 0x80 == 0)? + 1,
            1 => 8,
            2 => varint(&mut message)?,
            5 => 4,
            _ => return None,
        };
        let value = message.split_off(..length.min(message.len()))?;
        if key >> 3 == wanted {
            visit(value, inner, found)?;
        }
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use prost::Message;

    use super::*;
    use crate::filecoin::Kind;
    use crate::rpc::cuzk::proto::{ProveRequest, SubmitProofRequest};

    #[test]
    fn vanilla_proofs_are_counted_as_prost_would_read_them() {
        let vanilla_proofs = vec![vec![], vec![0x5a, 0], vec![7; 300]];
        let submit = SubmitProofRequest { vanilla_proofs, miner_id: u64::MAX, priority: -1, ..Default::default() };
        assert_eq!(count_vanilla_proofs(&submit.encode_to_vec(), &[]), Some(3));
        let twice = ProveRequest { submit: Some(submit) }.encode_to_vec().repeat(2);
        assert_eq!(ProveRequest::decode(&twice[..]).unwrap().submit.unwrap().vanilla_proofs.len(), 6);
        assert_eq!(count_vanilla_proofs(&twice, &[SUBMIT]), Some(6));
        assert_eq!(count_vanilla_proofs(&[0x0f], &[SUBMIT]), None);
    }

    #[test]
    fn a_kind_is_known_by_its_first_bytes() {
        let start = |proof_kind| {
            let vanilla_proof = vec![7; 1000];
            let submit =
                SubmitProofRequest { request_id: "id".into(), proof_kind, vanilla_proof, ..Default::default() };
            [&[0; PREFIX_BYTES], &ProveRequest { submit: Some(submit) }.encode_to_vec()[..50]].concat()
        };
        assert_eq!([1, 2, 3, 4].map(|kind| announcement_in(&start(kind), &[SUBMIT])?.kind), Kind::ALL.map(Some));
    }
}
