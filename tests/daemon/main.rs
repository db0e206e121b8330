//! Tests of the binary, as its users meet it.

mod commands;
mod grpc;
mod kinds;
mod lifetime;
mod native;
mod support;
