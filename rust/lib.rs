//! Outrigger makes Filecoin's Groth16 proofs. The product is the `outrigger` binary and its
//! socket; this library exports nothing else.
//!
//! A request flows down through `cli`, `rpc`, `engine`, `filecoin`, `gpu` or `cpu`, `backend`,
//! `groth16` and `r1cs`, and no module uses one above it.

#[macro_use]
mod failure;

mod backend;
mod cli;
mod cpu;
mod engine;
mod filecoin;
mod files;
#[cfg(any(test, feature = "fuzzing"))]
#[doc(hidden)]
pub mod fuzzing;
mod gpu;
mod groth16;
mod r1cs;
mod rpc;
#[cfg(test)]
mod testing;
mod text;

#[doc(hidden)]
pub use cli::main;
