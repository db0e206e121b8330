//! What the engine says of itself.

pub mod histogram;
pub mod recorder;
pub mod status;
pub mod timeline;
