//! The sockets and their protocols. This layer translates calls for the engine, and enforces the limits on callers.
//!
//! `listener` accepts a `socket`, `server` admits it to `connections`, and `native` or `cuzk` serves it. Both protocols
//! read their messages through `message_reader`, when `uploads` lets them. `http` is a listener of its own, for `metrics`, `trace` and the
//! status page.

mod address;
mod calls;
mod connections;
mod cuzk;
mod http;
mod listener;
mod message_reader;
mod metrics;
pub mod native;
mod refusal;
mod server;
mod socket;
pub mod tls;
mod trace;
mod uploads;

use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite};

pub use self::address::Address;
#[cfg(any(test, feature = "fuzzing"))]
pub use self::cuzk::messages as grpc_messages;
pub use self::http::serve_http;
pub use self::listener::Listener;
pub use self::server::{Access, AllowedUsers, Server};

/// The protocols are told apart by a connection's first byte. A native frame starts with its length in big-endian
/// order, so one of this length would start with `P`, as HTTP/2's preface does.
const FIRST_AMBIGUOUS_LENGTH: usize = (b'P' as usize) << 24;

/// The most that `daemon.max_request_size` can be.
pub const MAX_REQUEST_BYTES: usize = 1 << 30;
const _: () = assert!(MAX_REQUEST_BYTES < FIRST_AMBIGUOUS_LENGTH);

/// How long a caller may take over a few bytes: its first, a message's head, or a piece of an answer. It covers TCP's
/// first five retransmissions.
const STALL_TIME: Duration = Duration::from_secs(10);

pub trait Duplex: AsyncRead + AsyncWrite + Unpin + Send + 'static {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send + 'static> Duplex for T {}

type Stream = Box<dyn Duplex>;
