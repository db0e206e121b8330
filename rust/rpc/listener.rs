//! Listening sockets: ours, and those that systemd hands over.

use std::net::SocketAddr;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fmt, fs, io};

use anyhow::{Context, bail, ensure};
use nix::sys::socket::{SockType, SockaddrStorage, getsockname, getsockopt, setsockopt, sockopt};
use tokio::net::{TcpListener, TcpStream, UnixListener, UnixSocket, UnixStream};

use super::Address;
use super::socket::Socket;

/// The kernel lowers this to `net.core.somaxconn`.
const BACKLOG: u32 = 4096;

pub struct Listener {
    socket: Listening,
    /// If port 0 was asked for, this has the port that the system chose.
    pub address: Address,
    /// `None` for TCP, and for a socket of systemd's whose path the daemon cannot see.
    file: Option<SocketFile>,
}

/// Its listener removes it at the end, unless another file has taken its name.
struct SocketFile {
    path: PathBuf,
    /// Its device and inode. No other file gets those while the socket is bound.
    identity: (u64, u64),
    /// systemd's is never removed.
    is_ours: bool,
}

impl SocketFile {
    fn at(path: &Path, is_ours: bool) -> io::Result<Self> {
        Ok(Self { path: path.into(), identity: identity_at(path)?, is_ours })
    }

    fn is_in_place(&self) -> bool {
        identity_at(&self.path).is_ok_and(|identity| identity == self.identity)
    }
}

fn identity_at(path: &Path) -> io::Result<(u64, u64)> {
    path.symlink_metadata().map(|metadata| (metadata.dev(), metadata.ino()))
}

enum Listening {
    Unix(UnixListener),
    Tcp(TcpListener),
}

/// The other end of a connection. It is displayed for the log.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Peer {
    /// `process` is 0 for one that lies outside the daemon's namespace of processes.
    Unix {
        user: u32,
        process: i32,
    },
    Tcp(SocketAddr),
    /// It is served only once it has shown its certificate.
    Tls(SocketAddr),
}

impl Peer {
    /// What all the connections of one process, or of one host, have in common.
    pub fn sender(self) -> Self {
        match self {
            Self::Unix { .. } => self,
            Self::Tcp(address) | Self::Tls(address) => Self::Tcp(SocketAddr::new(address.ip(), 0)),
        }
    }

    /// Whether it could be anyone on the network.
    pub fn is_stranger(self) -> bool {
        matches!(self, Self::Tcp(address) if !address.ip().to_canonical().is_loopback())
    }
}

impl fmt::Display for Peer {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Unix { user, process } => write!(out, "process {process} of user {user}"),
            Self::Tcp(sender) if sender.port() == 0 => write!(out, "{}", sender.ip()),
            Self::Tcp(address) | Self::Tls(address) => write!(out, "{address}"),
        }
    }
}

impl Listener {
    pub async fn bind(address: &Address) -> anyhow::Result<Self> {
        let bind = async || match address {
            Address::Unix(path) => {
                Self::new(Listening::Unix(bind_unix(path).await?), Some(SocketFile::at(path, true)?))
            }
            Address::Tcp(endpoint) => Self::new(Listening::Tcp(TcpListener::bind(endpoint).await?), None),
        };
        bind().await.with_context(|| format!("cannot listen on {address}"))
    }

    pub fn inherit(socket: OwnedFd) -> anyhow::Result<Self> {
        let is_stream = getsockopt(&socket, sockopt::SockType)? == SockType::Stream;
        ensure!(is_stream && getsockopt(&socket, sockopt::AcceptConn)?, "it must be a ListenStream, with Accept=no");
        if getsockname::<SockaddrStorage>(socket.as_raw_fd())?.as_unix_addr().is_some() {
            let listener = std::os::unix::net::UnixListener::from(socket);
            listener.set_nonblocking(true)?;
            let file = listener.local_addr()?.as_pathname().map(|path| {
                SocketFile::at(path, false).inspect_err(|error| {
                    tracing::error!(?path, %error, "systemd's socket may have lost its file: restart outrigger.socket")
                })
            });
            Self::new(Listening::Unix(listener.try_into()?), file.and_then(Result::ok))
        } else {
            let listener = std::net::TcpListener::from(socket);
            listener.set_nonblocking(true)?;
            Self::new(Listening::Tcp(listener.try_into()?), None)
        }
    }

    fn new(socket: Listening, file: Option<SocketFile>) -> anyhow::Result<Self> {
        let address = match &socket {
            Listening::Unix(listener) => {
                Address::Unix(listener.local_addr()?.as_pathname().context("a Unix socket must have a path")?.into())
            }
            Listening::Tcp(listener) => Address::Tcp(listener.local_addr()?.to_string()),
        };
        Ok(Self { socket, address, file })
    }

    /// Whether its file has been deleted or replaced, so that nobody can connect any more.
    pub(super) fn is_unreachable(&self) -> bool {
        self.file.as_ref().is_some_and(|file| !file.is_in_place())
    }

    pub(super) async fn accept(&self) -> (Socket, Peer) {
        loop {
            match self.try_to_accept().await {
                Ok(accepted) => return accepted,
                // Most likely no file descriptor is free, and one will be when a connection closes.
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            }
        }
    }

    async fn try_to_accept(&self) -> io::Result<(Socket, Peer)> {
        match &self.socket {
            Listening::Unix(listener) => {
                let stream = listener.accept().await?.0;
                let credentials = stream.peer_cred()?;
                let peer = Peer::Unix { user: credentials.uid(), process: credentials.pid().unwrap_or(0) };
                Ok((Socket::new(stream.into_std()?)?, peer))
            }
            Listening::Tcp(listener) => {
                let (stream, address) = listener.accept().await?;
                Ok((Socket::new(with_keep_alive(stream)?.into_std()?)?, Peer::Tcp(address)))
            }
        }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        // A file that is left behind is replaced at the next start.
        let _ = self
            .file
            .as_ref()
            .filter(|file| file.is_ours && file.is_in_place())
            .map(|file| fs::remove_file(&file.path));
    }
}

async fn bind_unix(path: &Path) -> anyhow::Result<UnixListener> {
    if let Ok(existing) = path.symlink_metadata() {
        if !existing.file_type().is_socket() {
            bail!("that file exists and is not a socket");
        }
        match UnixStream::connect(path).await {
            Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => fs::remove_file(path)?,
            Err(error) => return Err(error.into()),
            Ok(_) => bail!("another daemon is listening there, or systemd is on its behalf"),
        }
    }
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    // Nobody can connect before `listen`, so the mode is set in time whatever the umask.
    let socket = UnixSocket::new_stream()?;
    socket.bind(path)?;
    fs::set_permissions(path, PermissionsExt::from_mode(0o660))?;
    Ok(socket.listen(BACKLOG)?)
}

/// Keep-alive probes notice within two minutes that a caller's host has died. Nagle's algorithm is turned off too.
fn with_keep_alive(stream: TcpStream) -> io::Result<TcpStream> {
    setsockopt(&stream, sockopt::KeepAlive, &true)?;
    setsockopt(&stream, sockopt::TcpKeepIdle, &30)?;
    setsockopt(&stream, sockopt::TcpKeepInterval, &10)?;
    stream.set_nodelay(true).map(|()| stream)
}
