//! Each card runs in a process of its own, because after a CUDA fault a process cannot use the card again. The
//! daemon drives the worker with messages over a socket, and never opens CUDA itself.

mod channel;
mod proxy;
mod server;

pub use proxy::{Timeouts, Worker};
pub use server::serve;

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixStream;
    use std::sync::mpsc;
    use std::time::Duration;

    use super::*;
    use crate::backend::conformance;
    use crate::cpu::CpuBackend;
    use crate::failure::Cause;

    const TIMEOUTS: Timeouts = Timeouts { opening: Duration::from_secs(60), step: Duration::from_secs(60) };

    #[test]
    fn a_back_end_behind_a_socket_gives_bellpersons_proofs() {
        let (ours, theirs) = UnixStream::pair().unwrap();
        let (report_end, ended) = mpsc::channel();
        std::thread::spawn(move || {
            serve(theirs, Ok(CpuBackend));
            report_end.send(())
        });
        conformance::proofs_equal_bellpersons(&Worker::over(ours, None, TIMEOUTS).unwrap());
        ended.recv_timeout(TIMEOUTS.step).expect("the server ends when the daemon hangs up");
    }

    #[test]
    fn a_card_that_cannot_be_opened_gives_its_reason() {
        let (ours, theirs) = UnixStream::pair().unwrap();
        std::thread::spawn(|| serve::<CpuBackend>(theirs, Err(failure!(Device, "no such card"))));
        assert_eq!(Worker::over(ours, None, TIMEOUTS).err(), Some(failure!(Device, "no such card")));
    }

    #[test]
    fn a_dead_worker_is_a_device_fault() {
        let error = Worker::spawn(std::process::Command::new("false"), TIMEOUTS).err().unwrap();
        assert_eq!(error.cause, Cause::Device);
        assert!(error.message.contains("exit status: 1"), "{error}");
    }
}
