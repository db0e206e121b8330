//! Reads a call's message within the daemon's limits, before tonic and prost can allocate whatever it claims.

use tokio::io::{AsyncRead, AsyncReadExt};

use super::proto::ProofKind;
use crate::filecoin::MAX_VANILLA_PROOFS;
use crate::rpc::message_reader::{MessageReader, Payload, unless_stalled};
use crate::rpc::refusal::{Interruption, Reason};

/// gRPC's prefix to a message: a byte that says whether it is compressed, and its length in four bytes.
const PREFIX_BYTES: usize = 5;
/// The field numbers of `ProveRequest.submit`, and of `proof_kind` and `vanilla_proofs` in `SubmitProofRequest`.
const SUBMIT: u64 = 1;
const PROOF_KIND: u64 = 2;
const VANILLA_PROOFS: u64 = 11;

/// Returns the message with its prefix, as tonic expects it. Calls `on_bytes` whenever bytes arrive.
pub async fn read_call(
    reader: &MessageReader,
    method: &str,
    mut input: impl AsyncRead + Unpin,
    on_bytes: impl Fn(),
) -> Result<Vec<u8>, Interruption> {
    // The field numbers that lead to the `SubmitProofRequest` in the message, if the method has one.
    let request_path: Option<&[u64]> = match method {
        "Prove" => Some(&[SUBMIT]),
        "SubmitProof" => Some(&[]),
        _ => None,
    };
    let mut prefix = [0; PREFIX_BYTES];
    unless_stalled(input.read_exact(&mut prefix)).await?;
    let [is_compressed, length @ ..] = prefix;
    let length = u32::from_be_bytes(length);
    reader
        .check_length(length as usize, if request_path.is_some() { Payload::ProofRequest } else { Payload::Control })?;
    let is_post = |start: &[u8]| request_path.is_some_and(|path| is_post(&start[PREFIX_BYTES..], path));
    let message = reader.read_rest(prefix.into(), &mut input.take(length.into()), is_post, on_bytes).await?;
    // tonic refuses a compressed message itself, and says why.
    let Some(request_path) = request_path.filter(|_| is_compressed == 0) else { return Ok(message) };
    match count_vanilla_proofs(&message[PREFIX_BYTES..], request_path) {
        Some(..=MAX_VANILLA_PROOFS) => Ok(message),
        Some(count) => {
            Err(Reason::TooLong.because(format!("{count} vanilla proofs are over {MAX_VANILLA_PROOFS}")).into())
        }
        None => Err(Reason::Malformed.because("the request is not a protobuf message").into()),
    }
}

/// Whether the first bytes of a message ask for a PoSt.
fn is_post(start: &[u8], request_path: &[u64]) -> bool {
    let posts = [ProofKind::WindowPostPartition, ProofKind::WinningPost];
    let mut is_post = false;
    visit(start, &[request_path, &[PROOF_KIND]].concat(), &mut |value| {
        is_post = posts.iter().any(|&kind| value == [kind as u8])
    });
    is_post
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
    fn a_post_is_known_by_its_first_bytes() {
        let start = |proof_kind| {
            let vanilla_proof = vec![7; 1000];
            let submit =
                SubmitProofRequest { request_id: "id".into(), proof_kind, vanilla_proof, ..Default::default() };
            ProveRequest { submit: Some(submit) }.encode_to_vec()[..50].to_vec()
        };
        assert_eq!([1, 2, 3, 4].map(|kind| is_post(&start(kind), &[SUBMIT])), [false, false, true, true]);
    }
}
