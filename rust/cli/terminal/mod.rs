//! What commands write to standard error.

pub mod logging;
pub mod progress;
pub mod table;
