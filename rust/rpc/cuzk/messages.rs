//! Reads a call's message within the limits, which tonic and prost would not keep to.

use tokio::io::{AsyncRead, AsyncReadExt};

use super::proto::ProofKind;
use crate::filecoin::MAX_VANILLA_PROOFS;
use crate::rpc::message_reader::{MessageReader, unless_stalled};
use crate::rpc::refusal::{Interruption, Reason};

/// A flag, and the length.
const PREFIX_BYTES: usize = 5;
/// The numbers of `ProveRequest.submit`, and of two of its fields.
const SUBMIT: u64 = 1;
const PROOF_KIND: u64 = 2;
const VANILLA_PROOFS: u64 = 11;

/// With its prefix, as tonic wants it.
pub async fn read_call(
    reader: &MessageReader,
    method: &str,
    mut input: impl AsyncRead + Unpin,
    on_bytes: impl Fn(),
) -> Result<Vec<u8>, Interruption> {
    let request: Option<&[u64]> = match method {
        "Prove" => Some(&[SUBMIT]),
        "SubmitProof" => Some(&[]),
        _ => None,
    };
    let mut prefix = [0; PREFIX_BYTES];
    unless_stalled(input.read_exact(&mut prefix)).await?;
    let [is_compressed, length @ ..] = prefix;
    let length = u32::from_be_bytes(length);
    reader.check_length(length as usize, request.is_some())?;
    let is_post = |start: &[u8]| request.is_some_and(|request| is_post(&start[PREFIX_BYTES..], request));
    let message = reader.read_rest(prefix.into(), &mut input.take(length.into()), is_post, on_bytes).await?;
    // tonic refuses a compressed one, and says why.
    let Some(request) = request.filter(|_| is_compressed == 0) else { return Ok(message) };
    match count_vanilla_proofs(&message[PREFIX_BYTES..], request) {
        Some(..=MAX_VANILLA_PROOFS) => Ok(message),
        Some(count) => {
            Err(Reason::TooLong.because(format!("{count} vanilla proofs are over {MAX_VANILLA_PROOFS}")).into())
        }
        None => Err(Reason::Malformed.because("the request is not a protobuf message").into()),
    }
}

/// `request` is the path to the `SubmitProofRequest` in the message.
fn is_post(start: &[u8], request: &[u64]) -> bool {
    let (posts, mut is_post) = ([ProofKind::WindowPostPartition, ProofKind::WinningPost], false);
    visit(start, &[request, &[PROOF_KIND]].concat(), &mut |value| {
        is_post = posts.iter().any(|&kind| value == [kind as u8])
    });
    is_post
}

fn count_vanilla_proofs(message: &[u8], request: &[u64]) -> Option<usize> {
    let mut count = 0;
    visit(message, &[request, &[VANILLA_PROOFS]].concat(), &mut |_| count += 1).map(|()| count)
}

/// Finds each value of the field at `path`, as far as the bytes go. `None` if the message is malformed.
fn visit(mut message: &[u8], path: &[u64], found: &mut impl FnMut(&[u8])) -> Option<()> {
    let Some((&wanted, inner)) = path.split_first() else {
        found(message);
        return Some(());
    };
    let number = |bytes: &mut &[u8]| prost::decode_length_delimiter(bytes).ok();
    while !message.is_empty() {
        let key = number(&mut message)? as u64;
        let length = match key & 7 {
            0 => message.iter().position(|byte| byte & 0x80 == 0)? + 1,
            1 => 8,
            2 => number(&mut message)?,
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
            let (request_id, vanilla_proof) = ("id".into(), vec![7; 1000]);
            let submit = SubmitProofRequest { request_id, proof_kind, vanilla_proof, ..Default::default() };
            ProveRequest { submit: Some(submit) }.encode_to_vec()[..50].to_vec()
        };
        assert_eq!([1, 2, 3, 4].map(|kind| is_post(&start(kind), &[SUBMIT])), [false, false, true, true]);
    }
}
