//! A caller's socket, whose hang-up can be seen without reading what the caller has sent.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use nix::sys::socket::{MsgFlags, Shutdown, send, shutdown};
use tokio::io::unix::AsyncFd;
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};

const MAX_READ_BYTES: usize = 128 << 10;

/// Unix or TCP. Its clones share one descriptor, which closes with the last of them.
#[derive(Clone)]
pub struct Socket(Arc<AsyncFd<OwnedFd>>);

impl Socket {
    /// `stream` must be non-blocking.
    pub fn new(stream: impl Into<OwnedFd>) -> io::Result<Self> {
        // SAFETY: an `OwnedFd` keeps its one descriptor open until it is dropped, and nothing here replaces it.
        let registered = unsafe { AsyncFd::register(stream.into()) }?;
        Ok(Self(Arc::new(registered)))
    }

    pub async fn until_hung_up(&self) {
        // Tokio ends this wait for urgent data or for the end of the input. The socket is registered only for the second.
        drop(self.0.ready(Interest::PRIORITY).await);
    }
}

impl AsyncRead for Socket {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        loop {
            let mut readiness = ready!(self.0.poll_read_ready(context))?;
            // A buffer may be a whole request's, and what is offered must be zeroed first.
            let space = buffer.initialize_unfilled_to(buffer.remaining().min(MAX_READ_BYTES));
            if let Ok(count) = readiness.try_io(|socket| Ok(nix::unistd::read(socket.get_ref(), space)?)) {
                return Poll::Ready(count.map(|count| buffer.advance(count)));
            }
        }
    }
}

impl AsyncWrite for Socket {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        loop {
            let mut readiness = ready!(self.0.poll_write_ready(context))?;
            if let Ok(count) = readiness.try_io(|socket| Ok(send(socket.as_raw_fd(), bytes, MsgFlags::MSG_NOSIGNAL)?)) {
                return Poll::Ready(count);
            }
        }
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(shutdown(self.0.as_raw_fd(), Shutdown::Write).map_err(Into::into))
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::net::{TcpListener, TcpStream};

    use futures::FutureExt;
    use tokio::io::AsyncReadExt;

    use super::*;

    #[tokio::test]
    async fn a_hang_up_is_seen_behind_unread_bytes_and_they_alone_are_none() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mut caller = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let stream = listener.accept().unwrap().0;
        stream.set_nonblocking(true).unwrap();
        let mut socket = Socket::new(stream).unwrap();

        caller.write_all(b"ab").unwrap();
        assert_eq!(socket.read_u8().await.unwrap(), b'a');
        assert!(socket.until_hung_up().now_or_never().is_none());
        drop(caller);
        socket.until_hung_up().await;
        assert_eq!(socket.read_u8().await.unwrap(), b'b');
    }
}
