//! Accepts connections, and tells the protocols apart by the first byte.

use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use anyhow::{Context, bail};
use nix::sys::socket::{MsgFlags, recv, setsockopt, sockopt};
use tokio::io::{AsyncRead, AsyncWrite, Interest};
use tokio::net::{TcpListener, TcpStream, UnixListener, UnixStream};
use tokio::sync::mpsc;
use tonic::transport::server::Connected;

use super::{Address, cuzk, native};
use crate::engine::Engine;

pub enum Listener {
    Unix(UnixListener, SocketFile),
    Tcp(TcpListener),
}

/// Removes the file when dropped.
pub struct SocketFile(PathBuf);

impl Drop for SocketFile {
    fn drop(&mut self) {
        // A file that is left behind is replaced at the next start.
        let _ = fs::remove_file(&self.0);
    }
}

impl Listener {
    pub async fn bind(address: &Address) -> anyhow::Result<Self> {
        let bound = match address {
            Address::Unix(path) => Self::bind_unix(path).await,
            Address::Tcp(endpoint) => TcpListener::bind(endpoint).await.map(Self::Tcp).map_err(Into::into),
        };
        bound.with_context(|| format!("cannot listen on {address}"))
    }

    async fn bind_unix(path: &Path) -> anyhow::Result<Self> {
        if let Ok(existing) = path.symlink_metadata() {
            if !existing.file_type().is_socket() {
                bail!("that file exists and is not a socket");
            }
            match UnixStream::connect(path).await {
                Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => fs::remove_file(path)?,
                Err(error) => return Err(error.into()),
                Ok(_) => bail!("another daemon is listening there"),
            }
        }
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        let listener = Self::Unix(UnixListener::bind(path)?, SocketFile(path.into()));
        // The group may always connect; others only if the umask says so, as with cuzk.
        let by_umask = path.metadata()?.permissions().mode();
        fs::set_permissions(path, PermissionsExt::from_mode(0o660 | if by_umask & 0o002 == 0 { 0 } else { 0o006 }))?;
        Ok(listener)
    }

    /// With the port that the system chose, if port 0 was asked for.
    pub fn address(&self) -> io::Result<Address> {
        match self {
            Self::Unix(_, file) => Ok(Address::Unix(file.0.clone())),
            Self::Tcp(listener) => Ok(Address::Tcp(listener.local_addr()?.to_string())),
        }
    }

    /// Runs until it is dropped.
    pub async fn serve(self, engine: Arc<Engine>) -> anyhow::Result<()> {
        match &self {
            Self::Unix(listener, _) => serve_streams(engine, async || Ok(listener.accept().await?.0)).await,
            Self::Tcp(listener) => serve_streams(engine, async || tuned(listener.accept().await?.0)).await,
        }
    }
}

/// Keep-alive probes notice within two minutes that a caller's host has died.
fn tuned(stream: TcpStream) -> io::Result<TcpStream> {
    setsockopt(&stream, sockopt::KeepAlive, &true)?;
    setsockopt(&stream, sockopt::TcpKeepIdle, &30)?;
    setsockopt(&stream, sockopt::TcpKeepInterval, &10)?;
    stream.set_nodelay(true).map(|()| stream)
}

pub trait Stream: AsyncRead + AsyncWrite + Connected + Unpin + Send + Sync + 'static {
    /// Without taking it. Zero at the end of the stream.
    fn first_byte(&self) -> impl Future<Output = io::Result<u8>> + Send;
}

impl Stream for UnixStream {
    async fn first_byte(&self) -> io::Result<u8> {
        let mut byte = [0];
        self.async_io(Interest::READABLE, || Ok(recv(self.as_raw_fd(), &mut byte, MsgFlags::MSG_PEEK)?))
            .await
            .map(|_| byte[0])
    }
}

impl Stream for TcpStream {
    async fn first_byte(&self) -> io::Result<u8> {
        let mut byte = [0];
        self.peek(&mut byte).await.map(|_| byte[0])
    }
}

async fn serve_streams<S: Stream>(engine: Arc<Engine>, accept: impl AsyncFn() -> io::Result<S>) -> anyhow::Result<()> {
    let (to_grpc, grpc_streams) = mpsc::unbounded_channel();
    let route = |stream: S| {
        let (engine, to_grpc) = (engine.clone(), to_grpc.clone());
        async move {
            match stream.first_byte().await {
                Ok(b'P') => drop(to_grpc.send(stream)),
                Ok(_) => native::serve(engine, stream).await,
                Err(error) => tracing::debug!(%error, "a connection ended before its first byte"),
            }
        }
    };
    let accepting = async {
        loop {
            match accept().await {
                Ok(stream) => drop(tokio::spawn(route(stream))),
                // Most likely no file descriptor is free, which closing connections will cure.
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            }
        }
    };
    tokio::select! {
        result = cuzk::serve(engine.clone(), grpc_streams) => result,
        never = accepting => never,
    }
}
