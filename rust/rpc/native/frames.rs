//! Frames, as the daemon reads and writes them. A frame's head is judged before the rest is taken in.

use std::time::Duration;

use bincode::Options;
use tarpc::{ClientMessage, Response};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, Take};

use super::{OutriggerRequest, OutriggerResponse};
use crate::failure::Failure;
use crate::filecoin::Kind;
use crate::rpc::MAX_REQUEST_BYTES;
use crate::rpc::message_reader::{MessageReader, unless_stalled};
use crate::rpc::refusal::{Interruption, Reason, Refusal};

/// Enough for all that comes before a call's arguments.
const HEAD_BYTES: usize = 64;
/// tarpc's timer panics a little beyond it.
const MAX_TIME_LEFT: Duration = Duration::from_secs(2 * 365 * 24 * 3600);
/// The methods that carry a request.
const PROVE: u32 = 2;
const SUBMIT: u32 = 3;

/// The sort of message, the time left, the trace, the call's id and its method.
type Head = (u8, Duration, tarpc::trace::Context, u64, u32);

pub enum Frame<R> {
    Whole(Box<ClientMessage<OutriggerRequest>>),
    /// It gets an answer, so the connection and its other calls go on once the rest has been read past.
    Refused(ProofCall, Refusal, Take<R>),
}

pub struct ProofCall {
    id: u64,
    method: u32,
}

impl ProofCall {
    /// `None` for a sound head of any other message.
    fn in_head(head: &[u8]) -> Result<Option<Self>, Refusal> {
        if head.first() == Some(&1) {
            return Ok(None);
        }
        match bincode::options().allow_trailing_bytes().deserialize::<Head>(head).map_err(malformed)? {
            (1.., ..) => Err(malformed("it is neither a call nor a cancel")),
            (_, time_left, ..) if time_left > MAX_TIME_LEFT => Err(malformed("its deadline is over two years away")),
            (.., id, method) => Ok([PROVE, SUBMIT].contains(&method).then_some(Self { id, method })),
        }
    }

    pub fn answer(self, failure: Failure) -> Response<OutriggerResponse> {
        let message = match self.method {
            PROVE => OutriggerResponse::Prove(Err(failure)),
            _ => OutriggerResponse::Submit(Err(failure)),
        };
        Response { request_id: self.id, message: Ok(message) }
    }
}

/// A request starts with its kind, and follows its label.
fn is_post(start: &[u8]) -> bool {
    bincode::options()
        .allow_trailing_bytes()
        .deserialize::<(Head, &str, Kind)>(start)
        .is_ok_and(|(.., kind)| kind.is_post())
}

fn malformed(why: impl std::fmt::Display) -> Refusal {
    Reason::Malformed.because(format!("a frame is malformed: {why}"))
}

/// Waits for as long as it takes a frame to begin.
pub async fn read<R: AsyncRead + Unpin>(
    reader: &MessageReader,
    mut input: R,
    on_bytes: impl Fn(),
) -> Result<Frame<R>, Interruption> {
    let mut length = [input.read_u8().await?, 0, 0, 0];
    on_bytes();
    unless_stalled(input.read_exact(&mut length[1..])).await?;
    let length = u32::from_be_bytes(length) as usize;
    if length > MAX_REQUEST_BYTES {
        return Err(Reason::TooLong.because(format!("a frame claims {length} bytes, more than any can have")).into());
    }
    let (mut head, mut rest) = (vec![0; length.min(HEAD_BYTES)], input.take(length as u64));
    unless_stalled(rest.read_exact(&mut head)).await?;
    let call = ProofCall::in_head(&head)?;
    let whole = async {
        reader.check_length(length, call.is_some())?;
        let frame = reader.read_rest(head, &mut rest, is_post, on_bytes).await?;
        Ok(bincode::options().deserialize(&frame).map_err(malformed)?)
    };
    match (whole.await, call) {
        (Err(Interruption::Refused(refusal)), Some(call)) if refusal.reason != Reason::Stalled => {
            Ok(Frame::Refused(call, refusal, rest))
        }
        (message, _) => message.map(Frame::Whole),
    }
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
    fn a_post_is_known_by_its_first_bytes() {
        let start = |kind: u8| [&[0, 10, 0][..], &[0; 17], &[1, 9, 2, 1, b'x', kind]].concat();
        assert_eq!([0, 1, 2, 3, 4].map(|kind| is_post(&start(kind))), [false, false, true, true, false]);
    }
}
