//! Tests of the binary, as its users meet it.

mod access;
mod commands;
mod deadline;
mod doctor;
mod faulty_disk;
mod fetching;
mod finding;
mod flood;
mod grpc;
mod hold;
mod kinds;
mod lifetime;
mod limits;
mod native;
mod on_gpu;
mod planning;
mod preparing;
mod qualifying;
mod readiness;
mod reloading;
mod support;
mod systemd;
mod unessential;
mod uploads;
mod watching;
mod wire;
