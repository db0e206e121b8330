//! What commands write to standard output and standard error.

// This comes first, so that its macros replace the standard ones in every module declared after it.
#[macro_use]
pub mod printing;

pub mod logging;
pub mod progress;
pub mod table;
