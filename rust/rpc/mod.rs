//! The socket and its two protocols. This layer only translates.

mod address;
mod cuzk;
mod http;
mod listener;
mod metrics;
pub mod native;

pub use address::Address;
pub use http::serve_http;
pub use listener::Listener;

/// A frame this long would start with the first byte of HTTP/2's preface, `P`.
const FIRST_AMBIGUOUS_LENGTH: usize = (b'P' as usize) << 24;

/// The most that `daemon.max_request_size` can be.
pub const MAX_REQUEST_BYTES: usize = 1 << 30;
const _: () = assert!(MAX_REQUEST_BYTES < FIRST_AMBIGUOUS_LENGTH);
