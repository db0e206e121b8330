//! Frames, as the daemon reads and writes them. A frame's head is checked before the rest is read.

use std::time::Duration;

use bincode::Options;
use serde::Deserialize;
use tarpc::{ClientMessage, Response};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::{OutriggerRequest, OutriggerResponse, compression};
use crate::failure::Failure;
use crate::filecoin::{Kind, Request};
use crate::rpc::MAX_REQUEST_BYTES;
use crate::rpc::message_reader::{Arriving, unless_stalled};
use crate::rpc::refusal::{Interruption, Reason, Refusal};
use crate::rpc::uploads::Announcement;

/// Enough for everything that comes before a call's arguments.
const HEAD_BYTES: usize = 64;
/// The furthest that a call's deadline may be. A little beyond this, tarpc's timer panics.
const MAX_TIME_LEFT: Duration = Duration::from_secs(2 * 365 * 24 * 3600);
/// The numbers of the methods that carry a proof request.
const PROVE: u32 = 2;
const SUBMIT: u32 = 3;
const PROVE_PERSISTENTLY: u32 = 10;
const PROVE_COMPRESSED: u32 = 11;

/// The numbers of the variants of tarpc's `ClientMessage`, with which every frame's payload starts.
const CALL: u8 = 0;
const CANCEL: u8 = 1;

/// What comes before a call's arguments.
#[derive(Deserialize)]
struct Head {
    variant: u8,
    time_left: Duration,
    _trace: tarpc::trace::Context,
    id: u64,
    method: u32,
}

/// A frame whose head has been read and found valid.
pub struct Frame<R> {
    /// `None` for a message that carries no proof request.
    pub call: Option<ProofCall>,
    pub payload: Arriving<R>,
}

/// A call that carries a proof request.
pub struct ProofCall {
    id: u64,
    method: u32,
}

impl ProofCall {
    /// `None` if the head is valid, but belongs to any other message.
    fn in_head(head: &[u8]) -> Result<Option<Self>, Refusal> {
        if head.first() == Some(&CANCEL) {
            return Ok(None);
        }
        match bincode::options().allow_trailing_bytes().deserialize::<Head>(head).map_err(malformed)? {
            Head { variant, .. } if variant != CALL => Err(malformed("it is neither a call nor a cancel")),
            Head { time_left, .. } if time_left > MAX_TIME_LEFT => {
                Err(malformed("its deadline is over two years away"))
            }
            Head { id, method, .. } => Ok([PROVE, SUBMIT, PROVE_PERSISTENTLY, PROVE_COMPRESSED]
                .contains(&method)
                .then_some(Self { id, method })),
        }
    }

    pub fn answer(self, failure: Failure) -> Response<OutriggerResponse> {
        let message = match self.method {
            PROVE => OutriggerResponse::Prove(Err(failure)),
            SUBMIT => OutriggerResponse::Submit(Err(failure)),
            PROVE_COMPRESSED => OutriggerResponse::ProveCompressed(Err(failure)),
            _ => OutriggerResponse::ProvePersistently(Err(failure)),
        };
        Response { request_id: self.id, message: Ok(message) }
    }
}

/// `None` until a proof call's first bytes have come.
pub fn announcement_in(start: &[u8]) -> Option<Announcement> {
    let options = bincode::options().allow_trailing_bytes();
    let (kind, registered_proof, sector_size, plain_bytes) = match options.deserialize(start).ok()? {
        Head { method: PROVE_COMPRESSED, .. } => {
            let (_, call): (Head, compression::Head) = options.deserialize(start).ok()?;
            (call.kind, call.registered_proof, call.sector_size, call.plain_bytes as usize)
        }
        _ => {
            let (_, _label, kind, proof, size): (Head, &str, Kind, Option<u64>, u64) =
                options.deserialize(start).ok()?;
            (kind, proof, size, 0)
        }
    };
    let circuit = Request::announced_circuit(kind, registered_proof, sector_size);
    Some(Announcement { kind: Some(kind), circuit, plain_bytes })
}

pub fn decode(payload: &[u8]) -> Result<ClientMessage<OutriggerRequest>, Refusal> {
    bincode::options().deserialize(payload).map_err(malformed)
}

fn malformed(why: impl std::fmt::Display) -> Refusal {
    Reason::Malformed.because(format!("a frame is malformed: {why}"))
}

/// The wait for a frame's first byte has no time limit. Calls `on_first_byte` when that has come.
pub async fn begin<R: AsyncRead + Unpin>(mut input: R, on_first_byte: impl Fn()) -> Result<Frame<R>, Interruption> {
    let mut length = [input.read_u8().await?, 0, 0, 0];
    on_first_byte();
    unless_stalled(input.read_exact(&mut length[1..])).await?;
    let length = u32::from_be_bytes(length) as usize;
    if length > MAX_REQUEST_BYTES {
        return Err(Reason::TooLong.because(format!("a frame claims {length} bytes, more than any can have")).into());
    }
    let mut head = vec![0; length.min(HEAD_BYTES)];
    unless_stalled(input.read_exact(&mut head)).await?;
    let more = length - head.len();
    Ok(Frame { call: ProofCall::in_head(&head)?, payload: Arriving::new(head, input, more) })
}

pub(super) async fn write(
    output: &mut (impl AsyncWrite + Unpin),
    answer: &Response<OutriggerResponse>,
) -> Result<(), Interruption> {
    let payload = bincode::options().serialize(answer).expect("plain data has a form in bincode");
    let frame = [&(payload.len() as u32).to_be_bytes(), &payload[..]].concat();
    for chunk in frame.chunks(64 << 10) {
        unless_stalled(output.write_all(chunk)).await?;
    }
    unless_stalled(output.flush()).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kind_is_known_by_its_first_bytes() {
        let start = |kind: u8| [&[0, 10, 0][..], &[0; 17], &[1, 9, 2, 1, b'x', kind, 0, 0]].concat();
        assert_eq!([0, 1, 2, 3].map(|kind| announcement_in(&start(kind))?.kind), Kind::ALL.map(Some));
        assert_eq!(announcement_in(&start(4)), None);
    }
}
