//! Tests of the binary, as its users meet it.

mod access;
mod commands;
mod deadline;
mod doctor;
mod faulty_disk;
mod grpc;
mod hold;
mod kinds;
mod lifetime;
mod limits;
mod native;
mod on_gpu;
mod preparing;
mod support;
mod systemd;
mod watching;
mod wire;
