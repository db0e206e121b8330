//! Waits that fail the test when their time is up, so that no test can hang.

use std::io::{BufRead, BufReader, Read};
use std::process::{Child, ChildStderr, ChildStdout, Command, ExitStatus, Output, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

/// The longest wait for an answer, a line or a change of state.
pub const DEADLINE: Duration = Duration::from_secs(300);
/// The longest wait for a process to end. One may be making a large proof on two cores.
const PROCESS_DEADLINE: Duration = Duration::from_secs(3600);
const POLL_PERIOD: Duration = Duration::from_millis(10);

/// Calls `probe` until it finds something. `None` if the time runs out.
pub fn poll<T>(probe: impl FnMut() -> Option<T>) -> Option<T> {
    poll_for(DEADLINE, probe)
}

fn poll_for<T>(time: Duration, mut probe: impl FnMut() -> Option<T>) -> Option<T> {
    let deadline = Instant::now() + time;
    loop {
        match probe() {
            None if Instant::now() < deadline => std::thread::sleep(POLL_PERIOD),
            outcome => return outcome,
        }
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut is_so: impl FnMut() -> bool) {
    assert!(poll(|| is_so().then_some(())).is_some(), "timed out waiting until {what}");
}

pub async fn in_time<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(DEADLINE, work).await.expect("timed out")
}

/// The first message that `find` accepts. Those before it are skipped.
#[track_caller]
pub fn receive<T>(messages: &mpsc::Receiver<String>, find: impl FnMut(String) -> Option<T>) -> T {
    let deadline = Instant::now() + DEADLINE;
    let next = || messages.recv_timeout(deadline.checked_duration_since(Instant::now())?).ok();
    std::iter::from_fn(next).find_map(find).expect("the awaited message did not come")
}

/// Reads lines on another thread, which closes `stream` at the first line after the receiver is dropped.
pub fn lines_of(stream: impl Read + Send + 'static) -> mpsc::Receiver<String> {
    let (sender, lines) = mpsc::channel();
    std::thread::spawn(move || {
        BufReader::new(stream).lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
    });
    lines
}

/// A child process, which is killed when this is dropped.
pub struct Process(Child);

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        Self(command.spawn().unwrap())
    }

    /// Captures both streams, for `output`.
    pub fn spawn_captured(command: &mut Command) -> Self {
        Self::spawn(command.stdout(Stdio::piped()).stderr(Stdio::piped()))
    }

    pub fn id(&self) -> u32 {
        self.0.id()
    }

    pub fn take_stdout(&mut self) -> ChildStdout {
        self.0.stdout.take().unwrap()
    }

    pub fn take_stderr(&mut self) -> ChildStderr {
        self.0.stderr.take().unwrap()
    }

    pub fn has_ended(&mut self) -> bool {
        self.0.try_wait().unwrap().is_some()
    }

    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        poll_for(PROCESS_DEADLINE, || self.0.try_wait().unwrap()).expect("the process did not end in time")
    }

    #[track_caller]
    pub fn output(mut self) -> Output {
        let streams = [read_in_background(self.take_stdout()), read_in_background(self.take_stderr())];
        let status = self.wait();
        let [stdout, stderr] = streams.map(|bytes| bytes.recv_timeout(DEADLINE).expect("the stream was not closed"));
        Output { status, stdout, stderr }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // SIGKILL cannot be ignored, so this wait ends. An error means that the process has ended already.
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

fn read_in_background(mut stream: impl Read + Send + 'static) -> mpsc::Receiver<Vec<u8>> {
    let (sender, receiver) = mpsc::channel();
    std::thread::spawn(move || {
        let mut bytes = Vec::new();
        stream.read_to_end(&mut bytes).unwrap();
        sender.send(bytes)
    });
    receiver
}

pub trait OutputInTime {
    /// `Command::output`, with a deadline.
    fn output_in_time(&mut self) -> Output;
}

impl OutputInTime for Command {
    #[track_caller]
    fn output_in_time(&mut self) -> Output {
        Process::spawn_captured(self).output()
    }
}
