//! The sockets and their protocols. This layer translates, and keeps callers within their limits.

mod address;
mod connections;
mod cuzk;
mod http;
mod listener;
mod message_reader;
mod metrics;
pub mod native;
mod refusal;
mod server;
pub mod tls;
mod trace;

use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite};

pub use self::address::Address;
#[cfg(any(test, feature = "fuzzing"))]
pub use self::cuzk::read_call as read_grpc_call;
pub use self::http::serve_http;
pub use self::listener::Listener;
#[cfg(any(test, feature = "fuzzing"))]
pub use self::message_reader::MessageReader;
pub use self::server::{Access, Server};

/// A frame this long would start with the first byte of HTTP/2's preface, `P`.
const FIRST_AMBIGUOUS_LENGTH: usize = (b'P' as usize) << 24;

/// The most that `daemon.max_request_size` can be.
pub const MAX_REQUEST_BYTES: usize = 1 << 30;
const _: () = assert!(MAX_REQUEST_BYTES < FIRST_AMBIGUOUS_LENGTH);

/// How long a caller may pause before its first byte, within a message, or in taking an answer.
const STALL_TIME: Duration = Duration::from_secs(10);

pub trait Duplex: AsyncRead + AsyncWrite + Unpin + Send + 'static {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send + 'static> Duplex for T {}

type Stream = Box<dyn Duplex>;
