//! The real aria2c fetches from gateways on loopback that misbehave on request.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, LazyLock, Mutex, mpsc};

use nix::fcntl::{FcntlArg, fcntl};
use rand::RngCore;
use tempfile::TempDir;

use super::*;
use crate::filecoin::digest_cache::digest;

const MIB: usize = 1 << 20;
/// Long enough for aria2c to open three connections.
static FILE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut bytes = vec![0; 64 * MIB + 7];
    crate::testing::rng(1).fill_bytes(&mut bytes);
    bytes
});

#[derive(Clone, Copy)]
enum Reply {
    Honest,
    /// Sends this many bytes of the body, and hangs up.
    CutOff(usize),
    /// Sends a byte a second.
    Crawling,
    IgnoringRanges,
    WithoutLength,
    Damaged,
    Status(u16),
    /// With status 200.
    ErrorPage,
    Latin1ErrorPage,
}

struct Gateway {
    url: String,
    requests: Arc<AtomicUsize>,
    /// The first byte of each request.
    starts: Arc<Mutex<Vec<usize>>>,
}

/// `choose` gets the request's number, and how many others are being answered.
fn serve(choose: impl Fn(usize, usize) -> Reply + Send + Sync + 'static) -> Gateway {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://user:secret@{}/ipfs", listener.local_addr().unwrap());
    let gateway = Gateway { url, requests: Arc::default(), starts: Arc::default() };
    let (requests, starts, open) = (gateway.requests.clone(), gateway.starts.clone(), Arc::new(()));
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let reply = choose(requests.fetch_add(1, SeqCst), Arc::strong_count(&open) - 1);
            let (starts, open) = (starts.clone(), open.clone());
            std::thread::spawn(move || (answer(stream, reply, &starts), drop(open)));
        }
    });
    gateway
}

fn always(reply: Reply) -> Gateway {
    serve(move |_, _| reply)
}

fn answer(mut stream: TcpStream, reply: Reply, starts: &Mutex<Vec<usize>>) -> std::io::Result<()> {
    let lines = BufReader::new(stream.try_clone()?).lines().map_while(std::result::Result::ok);
    let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
    assert!(head[0].starts_with("GET /ipfs/Qm1 "), "{head:?}");
    let range = head.iter().find_map(|line| line.strip_prefix("Range: bytes=")?.split_once('-'));
    let (first, last) = range.map_or((0, None), |(first, last)| (first.parse().unwrap(), last.parse().ok()));
    let last = last.unwrap_or(FILE.len() - 1);
    starts.lock().unwrap().push(first);
    let ranged = format!("206 x\r\nContent-Range: bytes {first}-{last}/{}", FILE.len());
    let (head, body) = match reply {
        Reply::Honest | Reply::CutOff(_) | Reply::Crawling => (ranged, FILE[first..=last].to_vec()),
        Reply::IgnoringRanges | Reply::WithoutLength => ("200 x".into(), FILE.clone()),
        Reply::Damaged => (ranged, FILE[first..=last].iter().map(|byte| !byte).collect()),
        Reply::Status(code) => (format!("{code} x"), b"no".into()),
        Reply::ErrorPage => ("200 x".into(), b"Sign in".into()),
        Reply::Latin1ErrorPage => ("200 x".into(), b"Occup\xe9".into()),
    };
    let length = if let Reply::WithoutLength = reply { "X-Length" } else { "Content-Length" };
    write!(stream, "HTTP/1.1 {head}\r\n{length}: {}\r\nConnection: close\r\n\r\n", body.len())?;
    match reply {
        Reply::CutOff(sent) => stream.write_all(&body[..sent.min(body.len())]),
        Reply::Crawling => body.chunks(1).try_for_each(|byte| {
            std::thread::sleep(Duration::from_secs(1));
            stream.write_all(byte)
        }),
        _ => stream.write_all(&body),
    }
}

impl Observer for mpsc::Sender<String> {
    fn advance(&self, _: &str, _: f64) {}

    fn tell(&self, line: &str) {
        assert!(!line.contains("secret"), "{line}");
        _ = self.send(line.into());
    }
}

struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn wanted(&self, gateways: &[&Gateway]) -> Wanted {
        let list: Vec<&str> = gateways.iter().map(|it| &*it.url).collect();
        let urls = list.join(", ").parse::<Gateways>().unwrap().urls_of("Qm1");
        Wanted { title: "it".into(), path: self.path("file"), urls, digest: digest(&FILE), is_mainnets: true }
    }

    fn fetch(&self, gateways: &[&Gateway]) -> Result<Outcome> {
        fetch(&self.wanted(gateways), Duration::from_secs(60), &mpsc::channel().0)
    }

    /// It ends after the first round that brings nothing.
    fn fail(&self, gateways: &[&Gateway]) -> String {
        fetch(&self.wanted(gateways), Duration::from_nanos(1), &mpsc::channel().0).unwrap_err().message
    }

    fn interrupt(&self) {
        self.fail(&[&serve(|number, _| if number == 0 { Reply::CutOff(5 * MIB) } else { Reply::Status(404) })]);
        assert_eq!(self.names(), ["file.fetching", "file.fetching.aria2"]);
    }

    fn names(&self) -> Vec<String> {
        let names = fs::read_dir(&self.0).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
        let mut names: Vec<String> = names.filter(|name| !name.ends_with(".lock")).collect();
        names.sort();
        names
    }

    fn assert_fetches(&self, gateways: &[&Gateway]) {
        assert_eq!(self.fetch(gateways), Ok(Outcome::Fetched));
        assert!(fs::read(self.path("file")).unwrap() == *FILE);
        assert_eq!(self.names(), ["file"]);
        assert_eq!(self.path("file").metadata().unwrap().permissions().mode() & 0o777, 0o644);
    }

    /// aria2c's first request is for the length, and has no range.
    fn assert_resumes(&self) {
        let gateway = always(Reply::Honest);
        self.assert_fetches(&[&gateway]);
        let starts = gateway.starts.lock().unwrap();
        assert!(starts.len() > 1 && starts[1..].iter().all(|&start| start >= 4 * MIB), "{starts:?}");
    }
}

fn fetch(wanted: &Wanted, patience: Duration, observer: &mpsc::Sender<String>) -> Result<Outcome> {
    Fetcher { allow_test_params: false, patience, observer }.fetch(wanted)
}

#[test]
#[ignore = "skipped: needs aria2c"]
fn with_aria2_honest_gateways_serve_however_odd_they_are() {
    let flaky = serve(|number, _| {
        [Reply::Status(429), Reply::Status(500), Reply::ErrorPage].get(number).copied().unwrap_or(Reply::Honest)
    });
    let two_at_a_time = serve(|_, others| if others < 2 { Reply::Honest } else { Reply::Status(429) });
    let odd = [Reply::Honest, Reply::CutOff(15 * MIB), Reply::IgnoringRanges, Reply::WithoutLength].map(always);
    for gateway in odd.iter().chain([&flaky, &two_at_a_time]) {
        let folder = Folder::new();
        folder.assert_fetches(&[gateway]);
        assert_eq!(folder.fetch(&[&always(Reply::Status(404))]), Ok(Outcome::WasThere));
    }
}

#[test]
#[ignore = "skipped: needs aria2c"]
fn with_aria2_the_next_gateway_takes_over() {
    for reply in [Reply::Status(404), Reply::Status(503), Reply::ErrorPage, Reply::Damaged, Reply::Crawling] {
        Folder::new().assert_fetches(&[&always(reply), &always(Reply::Honest)]);
    }
}

#[test]
#[ignore = "skipped: needs aria2c"]
fn with_aria2_a_failure_has_its_cause_and_leaves_no_file() {
    let folder = Folder::new();
    for (reply, cause) in [(Reply::Status(404), "not found"), (Reply::Damaged, "not have mainnet's digest")] {
        let message = folder.fetch(&[&always(reply)]).unwrap_err().message;
        assert!(message.starts_with("http://127.0.0.1:") && message.contains(cause), "{message}");
    }
    for (reply, cause) in [(Reply::Status(429), "429"), (Reply::ErrorPage, "a page of text")] {
        let message = folder.fail(&[&always(reply)]);
        assert!(message.contains(cause) && message.contains("another run goes on"), "{message}");
    }
    assert!(folder.names().is_empty(), "{:?}", folder.names());
}

#[test]
#[ignore = "skipped: needs aria2c"]
fn with_aria2_an_error_page_costs_no_progress() {
    let folder = Folder::new();
    folder.interrupt();
    folder.fail(&[&always(Reply::ErrorPage), &always(Reply::Latin1ErrorPage)]);
    folder.assert_resumes();
}

#[test]
#[ignore = "skipped: needs aria2c"]
fn with_aria2_another_fetchers_file_is_resumed() {
    let appended = Folder::new();
    fs::write(appended.path("file"), &FILE[..5 * MIB]).unwrap();
    appended.assert_resumes();

    let curios = Folder::new();
    curios.interrupt();
    for (ours, theirs) in [("file.fetching", "file"), ("file.fetching.aria2", "file.aria2")] {
        fs::rename(curios.path(ours), curios.path(theirs)).unwrap();
    }
    File::options().write(true).open(curios.path("file")).unwrap().set_len(FILE.len() as u64).unwrap();
    curios.assert_resumes();
}

#[test]
#[ignore = "skipped: needs aria2c"]
fn with_aria2_what_cannot_be_resumed_is_fetched_afresh() {
    for (name, len) in [("file", FILE.len()), ("file", 2 * MIB), ("file.fetching", FILE.len() + 40)] {
        let folder = Folder::new();
        fs::write(folder.path(name), vec![0; len]).unwrap();
        folder.assert_fetches(&[&always(Reply::Honest)]);
    }
    for reply in [Reply::IgnoringRanges, Reply::WithoutLength] {
        let folder = Folder::new();
        folder.interrupt();
        folder.assert_fetches(&[&always(reply)]);
    }
}

#[test]
#[ignore = "skipped: needs aria2c"]
fn with_aria2_a_link_keeps_its_file_on_the_other_disk() {
    for begun in [0, 5 * MIB] {
        let (folder, disk) = (Folder::new(), Folder::new());
        symlink(disk.path("large"), folder.path("file")).unwrap();
        if begun > 0 {
            fs::write(disk.path("large"), &FILE[..begun]).unwrap();
        }
        folder.assert_fetches(&[&always(Reply::Honest)]);
        assert!(folder.path("file").is_symlink());
        assert_eq!(disk.names(), ["large"]);
    }
}

#[test]
#[ignore = "skipped: needs aria2c"]
fn with_aria2_a_fetch_waits_for_another_of_ours_or_curios_and_takes_its_file() {
    let ours = |folder: &Folder| turn::wait_for_turn(folder.0.path(), &mpsc::channel().0).unwrap();
    let curios = |folder: &Folder| {
        let lock = File::create(folder.path("fetch.lock")).unwrap();
        // A lock of the open file, since the process's own would not count against it.
        fcntl(&lock, FcntlArg::F_OFD_SETLK(&turn::whole_file_lock())).unwrap();
        lock
    };
    for hold in [&ours as &dyn Fn(&Folder) -> File, &curios] {
        let (folder, gateway, (observer, lines)) = (Folder::new(), always(Reply::Honest), mpsc::channel());
        let lock = hold(&folder);
        std::thread::scope(|scope| {
            let second = scope.spawn(|| fetch(&folder.wanted(&[&gateway]), PATIENCE, &observer));
            assert!(lines.recv().unwrap().starts_with("waiting for"));
            fs::write(folder.path("file"), &*FILE).unwrap();
            drop(lock);
            assert_eq!(second.join().unwrap(), Ok(Outcome::WasThere));
        });
        assert_eq!(gateway.requests.load(SeqCst), 0);
    }
}

#[test]
#[ignore = "skipped: needs aria2c"]
fn with_aria2_a_mistyped_digest_costs_no_prepared_file() {
    let folder = Folder::new();
    fs::write(folder.path("file"), "another").unwrap();
    let wanted = Wanted { is_mainnets: false, ..folder.wanted(&[&always(Reply::Honest)]) };
    assert!(fetch(&wanted, PATIENCE, &mpsc::channel().0).unwrap_err().message.contains("with another digest"));
    assert_eq!(fs::read(folder.path("file")).unwrap(), b"another");
}
