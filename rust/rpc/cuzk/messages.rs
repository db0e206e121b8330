//! Reads a call's message within the limits, which tonic and prost would not keep to.

use tokio::io::{AsyncRead, AsyncReadExt};

use crate::filecoin::MAX_VANILLA_PROOFS;
use crate::rpc::intake::{Intake, promptly};
use crate::rpc::refusal::{Interruption, Reason};

/// A flag, and the length.
const PREFIX_BYTES: usize = 5;
/// The numbers of `ProveRequest.submit` and `SubmitProofRequest.vanilla_proofs`.
const SUBMIT: u64 = 1;
const VANILLA_PROOFS: u64 = 11;

/// With its prefix, as tonic wants it.
pub async fn read_call(
    intake: &Intake,
    method: &str,
    mut input: impl AsyncRead + Unpin,
    heard: impl Fn(),
) -> Result<Vec<u8>, Interruption> {
    let mut prefix = [0; PREFIX_BYTES];
    promptly(input.read_exact(&mut prefix)).await?;
    let [is_compressed, length @ ..] = prefix;
    let length = u32::from_be_bytes(length);
    intake.admit(length as usize)?;
    let message = intake.gather(prefix.into(), &mut input.take(length.into()), heard).await?;
    let path: &[u64] = match method {
        // tonic refuses it, and says why.
        _ if is_compressed != 0 => return Ok(message),
        "Prove" => &[SUBMIT, VANILLA_PROOFS],
        "SubmitProof" => &[VANILLA_PROOFS],
        _ => return Ok(message),
    };
    match count(&message[PREFIX_BYTES..], path) {
        Some(..=MAX_VANILLA_PROOFS) => Ok(message),
        Some(count) => {
            Err(Reason::TooLong.because(format!("{count} vanilla proofs are over {MAX_VANILLA_PROOFS}")).into())
        }
        None => Err(Reason::Malformed.because("the request is not a protobuf message").into()),
    }
}

/// How often the field at `path` occurs. `None` if the message is malformed.
fn count(mut message: &[u8], path: &[u64]) -> Option<usize> {
    let Some((&wanted, inner)) = path.split_first() else { return Some(1) };
    let number = |bytes: &mut &[u8]| prost::decode_length_delimiter(bytes).ok();
    let mut found = 0;
    while !message.is_empty() {
        let key = number(&mut message)? as u64;
        let length = match key & 7 {
            0 => number(&mut message).map(|_| 0)?,
            1 => 8,
            2 => number(&mut message)?,
            5 => 4,
            _ => return None,
        };
        let value = message.split_off(..length)?;
        found += if key >> 3 == wanted { count(value, inner)? } else { 0 };
    }
    Some(found)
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
        assert_eq!(count(&submit.encode_to_vec(), &[VANILLA_PROOFS]), Some(3));
        let twice = ProveRequest { submit: Some(submit) }.encode_to_vec().repeat(2);
        assert_eq!(ProveRequest::decode(&twice[..]).unwrap().submit.unwrap().vanilla_proofs.len(), 6);
        assert_eq!(count(&twice, &[SUBMIT, VANILLA_PROOFS]), Some(6));
        assert_eq!(count(&twice[..100], &[SUBMIT, VANILLA_PROOFS]), None);
    }
}
