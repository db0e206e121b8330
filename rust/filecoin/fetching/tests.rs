//! Fetches from a gateway on loopback that misbehaves on request.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Barrier, LazyLock, Mutex};
use std::time::Duration;

use rand::RngCore;
use tempfile::TempDir;

use super::download::Limits;
use super::draft::Draft;
use super::*;
use crate::filecoin::digest_cache::digest;

const PIECE: usize = 10_000;
static FILE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut bytes = vec![0; 12 * PIECE + 7];
    crate::testing::rng(1).fill_bytes(&mut bytes);
    bytes
});

#[derive(Clone, Copy)]
enum Reply {
    Honest,
    /// Sends this many bytes of the body, and hangs up.
    CutOff(usize),
    /// Sends one byte, and then nothing until the client hangs up.
    Stalled,
    /// Ignores the range, and hangs up after this many bytes.
    FromTheStart(usize),
    Damaged,
    Status(u16),
    /// With status 200, and this content type.
    ErrorPage(&'static str),
}

/// Chooses the reply from the request's number and its first byte.
type Behaviour = Box<dyn Fn(usize, usize) -> Reply + Send + Sync>;

fn serve(behaviour: Behaviour) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let base = format!("http://{}/ipfs", listener.local_addr().unwrap());
    let behaviour = Arc::new(behaviour);
    std::thread::spawn(move || {
        for (number, stream) in listener.incoming().enumerate() {
            let behaviour = behaviour.clone();
            std::thread::spawn(move || answer(stream?, |start| behaviour(number, start)));
        }
    });
    base
}

fn answer(mut stream: TcpStream, choose: impl FnOnce(usize) -> Reply) -> std::io::Result<()> {
    let mut lines = BufReader::new(stream.try_clone()?).lines().map_while(std::result::Result::ok);
    let head: Vec<String> = lines.by_ref().take_while(|line| !line.is_empty()).collect();
    assert!(head[0].starts_with("GET /ipfs/Qm1 "), "{head:?}");
    let (first, last) = head.iter().find_map(|line| line.strip_prefix("range: bytes=")?.split_once('-')).unwrap();
    let [first, last] = [first, last].map(|number| number.parse::<usize>().unwrap());
    let part = &FILE[first..=last];
    let partial = format!("206 x\r\nContent-Range: bytes {first}-{last}/{}", FILE.len());
    let reply = choose(first);
    let (head, body, sent) = match reply {
        Reply::Honest => (partial, part.to_vec(), usize::MAX),
        Reply::CutOff(sent) => (partial, part.to_vec(), sent),
        Reply::Stalled => (partial, part.to_vec(), 1),
        Reply::FromTheStart(sent) => ("200 x".into(), FILE.clone(), sent),
        Reply::Damaged => (partial, part.iter().map(|byte| !byte).collect(), usize::MAX),
        Reply::Status(code) => (format!("{code} x"), b"no".into(), usize::MAX),
        Reply::ErrorPage(kind) => (format!("200 x\r\nContent-Type: {kind}"), b"Sign in".into(), usize::MAX),
    };
    write!(stream, "HTTP/1.1 {head}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n", body.len())?;
    stream.write_all(&body[..sent.min(body.len())])?;
    if let Reply::Stalled = reply {
        lines.next();
    }
    Ok(())
}

#[derive(Default)]
struct Counter {
    is_fetching: Mutex<bool>,
    fetched_bytes: AtomicU64,
}

impl Observer for Counter {
    fn begin(&self, stage: &str, _: u64, _: u64) {
        *self.is_fetching.lock().unwrap() = stage.starts_with("fetching");
    }

    fn advance(&self, bytes: u64) {
        self.fetched_bytes.fetch_add(if *self.is_fetching.lock().unwrap() { bytes } else { 0 }, SeqCst);
    }

    fn retry(&self, _: &str) {}
}

struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn target(&self) -> PathBuf {
        self.0.path().join("a.params")
    }

    /// Returns how many bytes were fetched.
    fn fetch(&self, behaviour: impl Fn(usize, usize) -> Reply + Send + Sync + 'static) -> Result<usize> {
        let limits = Limits { piece_bytes: PIECE as u64, stall: Duration::from_secs(3), first_pause: Duration::ZERO };
        let gateway = &Gateway::with_limits(&serve(Box::new(behaviour)), limits)?;
        let wanted = Wanted { title: "a".into(), path: self.target(), cid: "Qm1".into(), digest: digest(&FILE) };
        let observer = &Counter::default();
        Fetcher { gateway, allow_test_params: false, observer }.fetch(&wanted)?;
        assert!(std::fs::read(self.target()).unwrap() == *FILE && self.names() == ["a.params"]);
        Ok(observer.fetched_bytes.load(SeqCst) as usize)
    }

    fn names(&self) -> Vec<String> {
        self.0.path().read_dir().unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
    }

    /// Leaves a draft that lacks only the pieces from the tenth on.
    fn begin(&self) {
        let error =
            self.fetch(|_, start| if start < 9 * PIECE { Reply::Honest } else { Reply::Status(503) }).unwrap_err();
        assert!(error.message.contains("503 Service Unavailable, in 6 attempts"), "{error}");
        assert_eq!(self.names(), ["a.params.fetching"]);
    }
}

#[test]
fn pieces_come_side_by_side_and_a_file_that_is_there_is_not_fetched_again() {
    let folder = Folder::new();
    let together = Barrier::new(4);
    let once_four_have_come = move |number, _| {
        if (1..=4).contains(&number) {
            together.wait();
        }
        Reply::Honest
    };
    assert_eq!(folder.fetch(once_four_have_come), Ok(FILE.len()));
    assert_eq!(folder.fetch(|_, _| Reply::Status(404)), Ok(0));
}

#[test]
fn no_byte_is_fetched_twice_from_a_gateway_that_misbehaves() {
    let behaviours: [Behaviour; 5] = [
        Box::new(|_, _| Reply::CutOff(700)),
        Box::new(|number, _| if number == 3 { Reply::Stalled } else { Reply::Honest }),
        Box::new(|number, _| Reply::FromTheStart(number * 25_000)),
        Box::new(|number, _| if number % 3 == 1 { Reply::FromTheStart(usize::MAX) } else { Reply::Honest }),
        Box::new(|number, _| match number {
            0 => Reply::Status(429),
            1 | 4 => Reply::ErrorPage("text/html"),
            5 => Reply::ErrorPage("text/plain"),
            _ => Reply::Honest,
        }),
    ];
    for behaviour in behaviours {
        assert_eq!(Folder::new().fetch(behaviour), Ok(FILE.len()));
    }
}

#[test]
fn a_later_run_goes_on_and_an_error_page_costs_it_nothing() {
    for reply in [Reply::Honest, Reply::FromTheStart(usize::MAX)] {
        let folder = Folder::new();
        folder.begin();
        for (bad, words) in [
            (Reply::ErrorPage("text/html; charset=utf-8"), "a web page"),
            (Reply::ErrorPage("text/plain"), "offers 7 bytes"),
            (Reply::Status(404), "404 Not Found"),
        ] {
            assert!(folder.fetch(move |_, _| bad).unwrap_err().message.contains(words), "{words}");
        }
        assert_eq!(folder.fetch(move |_, _| reply), Ok(FILE.len() - 9 * PIECE));
    }
}

#[test]
fn an_error_page_that_passed_for_the_file_does_not_hold_up_the_next_run() {
    let folder = Folder::new();
    let at_first = |number, _| if number == 0 { Reply::ErrorPage("text/plain") } else { Reply::Honest };
    assert!(folder.fetch(at_first).unwrap_err().message.contains("and not 7"));
    assert_eq!(folder.fetch(|_, _| Reply::Honest), Ok(FILE.len()));
}

#[test]
fn a_draft_of_another_version_is_begun_again_and_a_locked_one_is_left_alone() {
    let folder = Folder::new();
    folder.begin();
    let held = Draft::open(&folder.target(), FILE.len() as u64, PIECE as u64).unwrap();
    assert!(folder.fetch(|_, _| Reply::Honest).unwrap_err().message.contains("another run"));
    let mut bytes = std::fs::read(held.path()).unwrap();
    *bytes.iter_mut().nth_back(16).unwrap() = b'2';
    std::fs::write(held.path(), bytes).unwrap();
    drop(held);
    assert_eq!(folder.fetch(|_, _| Reply::Honest), Ok(FILE.len()));
}

#[test]
fn wrong_bytes_never_get_the_name_and_a_damaged_file_stays_until_it_is_replaced() {
    let folder = Folder::new();
    std::fs::write(folder.target(), "damaged").unwrap();
    let one_bad_piece = |_, start| if start == PIECE { Reply::Damaged } else { Reply::Honest };
    for error in [folder.fetch(one_bad_piece), folder.fetch(|_, _| Reply::ErrorPage("text/plain"))] {
        assert!(error.unwrap_err().message.contains("does not have mainnet's digest"));
        assert!(folder.names() == ["a.params"] && std::fs::read(folder.target()).unwrap() == b"damaged");
    }
    assert_eq!(folder.fetch(|_, _| Reply::Honest), Ok(FILE.len()));
}

#[test]
fn a_file_that_the_disk_cannot_hold_is_refused_at_once() {
    let folder = Folder::new();
    assert!(Draft::open(&folder.target(), 1 << 60, 1 << 26).is_err_and(|error| error.message.contains("free")));
    assert!(folder.names().is_empty());
}
