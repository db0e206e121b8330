//! Fills a draft over HTTP, several pieces at a time, and repeats the requests that fail.

use std::io::Read;
use std::ops::Range;
use std::time::Duration;

use rayon::prelude::*;
use reqwest::blocking::{Client, Response};
use reqwest::header::{CONTENT_RANGE, CONTENT_TYPE, RANGE};
use reqwest::{StatusCode, Url};

use super::draft::Draft;
use super::{Observer, Wanted};
use crate::failure::{Failure, Result};

const CONNECTIONS: usize = 8;
/// A request is given up after this many failures in a row that bring nothing new.
const ATTEMPTS: u32 = 6;

#[derive(Clone, Copy)]
pub(super) struct Limits {
    pub piece_bytes: u64,
    /// How long the gateway may send nothing.
    pub stall: Duration,
    /// It doubles with each failure.
    pub first_pause: Duration,
}

const LIMITS: Limits =
    Limits { piece_bytes: 64 << 20, stall: Duration::from_secs(30), first_pause: Duration::from_secs(1) };

pub struct Gateway {
    /// It ends with a slash, and a file's CID follows it.
    base: String,
    client: Client,
    limits: Limits,
}

/// Why a request has failed.
enum Setback {
    /// Another attempt may succeed.
    Passing(String),
    Final(Failure),
}

impl From<Failure> for Setback {
    fn from(failure: Failure) -> Self {
        Self::Final(failure)
    }
}

/// A response, and what it says of the file.
struct Reply {
    body: Response,
    /// The offset of the body's first byte.
    start: u64,
    file_len: u64,
    is_ranged: bool,
}

struct Download<'a> {
    gateway: &'a Gateway,
    url: String,
    observer: &'a dyn Observer,
}

impl Gateway {
    /// The one that Filecoin's own fetcher uses.
    pub const DEFAULT: &str = "https://proofs.filecoin.io/ipfs/";

    pub fn new(base: &str) -> Result<Self> {
        Self::with_limits(base, LIMITS)
    }

    pub(super) fn with_limits(base: &str, limits: Limits) -> Result<Self> {
        let is_http = Url::parse(base).is_ok_and(|url| matches!(url.scheme(), "http" | "https"));
        require!(is_http, Input, "{base:?} is not a gateway's URL, like {}", Self::DEFAULT);
        let client = Client::builder()
            .user_agent(concat!("outrigger/", env!("CARGO_PKG_VERSION")))
            .timeout(limits.stall)
            .build();
        let client = client.map_err(|error| failure!(Internal, "no HTTP client: {}", with_causes(error)))?;
        Ok(Self { base: format!("{}/", base.trim().trim_end_matches('/')), client, limits })
    }

    /// For messages. The whole URL may have a password in it.
    pub fn host(&self) -> String {
        Url::parse(&self.base).map(|url| url.origin().ascii_serialization()).unwrap_or_default()
    }

    /// Returns the draft once it has every piece.
    pub(super) fn download(&self, wanted: &Wanted, observer: &dyn Observer) -> Result<Draft> {
        let download = Download { gateway: self, url: format!("{}{}", self.base, wanted.cid), observer };
        let Reply { file_len, is_ranged, .. } = download.persist(|_| download.request(0..1))?;
        let draft = Draft::open(&wanted.path, file_len, self.limits.piece_bytes)?;
        let missing = draft.missing()?;
        let missing_bytes: u64 = missing.iter().map(|piece| piece.end - piece.start).sum();
        observer.begin(&format!("fetching {}", wanted.title), file_len, file_len - missing_bytes);
        if is_ranged {
            let pool = rayon::ThreadPoolBuilder::new().num_threads(CONNECTIONS).build();
            let pool = pool.map_err(|error| failure!(Internal, "no threads: {error}"))?;
            pool.install(|| missing.chunks(1).par_bridge().try_for_each(|piece| download.fill(&draft, piece)))?;
        } else {
            download.fill(&draft, &missing)?;
        }
        Ok(draft)
    }
}

impl Download<'_> {
    /// Repeats `attempt`, which sets its argument if it has got further than those before it.
    fn persist<T>(&self, mut attempt: impl FnMut(&mut bool) -> Result<T, Setback>) -> Result<T> {
        let mut failures = 0;
        loop {
            let mut has_advanced = false;
            let reason = match attempt(&mut has_advanced) {
                Ok(value) => return Ok(value),
                Err(Setback::Final(failure)) => return Err(failure),
                Err(Setback::Passing(reason)) => reason,
            };
            failures = if has_advanced { 1 } else { failures + 1 };
            require!(
                failures < ATTEMPTS,
                Parameters,
                "{reason}, in {ATTEMPTS} attempts; another run goes on from here"
            );
            self.observer.retry(&reason);
            std::thread::sleep(self.gateway.limits.first_pause * (1 << (failures - 1)));
        }
    }

    fn request(&self, bytes: Range<u64>) -> Result<Reply, Setback> {
        let request =
            self.gateway.client.get(&self.url).header(RANGE, format!("bytes={}-{}", bytes.start, bytes.end - 1));
        let body = request.send().map_err(|error| Setback::Passing(with_causes(error.without_url())))?;
        let header = |name| body.headers().get(name).and_then(|value| value.to_str().ok());
        let status = body.status();
        let refusal = format!("the gateway answers {status}");
        let is_ranged = status == StatusCode::PARTIAL_CONTENT;
        let place = match status {
            StatusCode::OK | StatusCode::PARTIAL_CONTENT
                if header(CONTENT_TYPE).is_some_and(|it| it.starts_with("text/html")) =>
            {
                return Err(Setback::Passing("the gateway sends a web page instead of the file".into()));
            }
            StatusCode::OK => body.content_length().map(|len| (0, len)),
            StatusCode::PARTIAL_CONTENT => header(CONTENT_RANGE).and_then(parse_content_range),
            StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS => return Err(Setback::Passing(refusal)),
            _ if status.is_server_error() => return Err(Setback::Passing(refusal)),
            _ => return Err(failure!(Parameters, "{refusal}").into()),
        };
        match place {
            Some((start, file_len @ 1..)) if start <= bytes.start => Ok(Reply { body, start, file_len, is_ranged }),
            _ => {
                Err(Setback::Passing("the gateway does not say the file's length, or sends another part of it".into()))
            }
        }
    }

    /// Fetches pieces, which are in order, with one request if nothing goes wrong. It skips whatever else the gateway
    /// sends, so one that ignores ranges serves too.
    fn fill(&self, draft: &Draft, mut pieces: &[Range<u64>]) -> Result<()> {
        let (Some(first), Some(last)) = (pieces.first(), pieces.last()) else { return Ok(()) };
        let (mut next, end) = (first.start, last.end);
        let mut buffer = vec![0; 1 << 20];
        self.persist(|has_advanced| {
            let Reply { mut body, start: mut position, file_len, .. } = self.request(next..end)?;
            if file_len != draft.len() {
                return Err(Setback::Passing(format!(
                    "the gateway now offers {file_len} bytes, and not {}",
                    draft.len()
                )));
            }
            while let Some(piece) = pieces.first() {
                next = next.max(piece.start);
                let wanted = if position < next { next - position } else { piece.end - position };
                let count = match body.read(&mut buffer[..wanted.min(1 << 20) as usize]) {
                    Ok(0) => return Err(Setback::Passing("the gateway's answer ends early".into())),
                    outcome => outcome.map_err(|error| Setback::Passing(with_causes(error)))?,
                };
                if position == next {
                    draft.write(position, &buffer[..count])?;
                    self.observer.advance(count as u64);
                    next += count as u64;
                    *has_advanced = true;
                }
                position += count as u64;
                if next == piece.end {
                    draft.mark_done(piece)?;
                    pieces = &pieces[1..];
                }
            }
            Ok(())
        })
    }
}

/// The first byte and the whole length, from a header like `bytes 0-99/1000`.
fn parse_content_range(header: &str) -> Option<(u64, u64)> {
    let (range, len) = header.strip_prefix("bytes ")?.split_once('/')?;
    Some((range.split_once('-')?.0.parse().ok()?, len.parse().ok()?))
}

fn with_causes(error: impl std::error::Error + Send + Sync + 'static) -> String {
    format!("{:#}", anyhow::Error::new(error))
}
