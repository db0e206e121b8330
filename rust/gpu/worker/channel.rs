//! The messages between the daemon and a worker. Both are the same binary, so there is no version.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, IoSlice, IoSliceMut, Read, Write};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, RawFd};
use std::os::unix::net::UnixStream;

use blstrs::{G1Projective, G2Projective};
use group::{Curve, Group};
use nix::sys::socket::{ControlMessage, ControlMessageOwned, MsgFlags, recvmsg, sendmsg};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::backend::{Bases, CachedSegment, Placement};
use crate::groth16::{Encoding, MAX_BATCH, Point, Sums, Work};
use crate::r1cs::Layout;

/// The reply to each command is a `Result` of the type that its comment gives. `circuit` is the number that `Load`
/// returned.
#[derive(Serialize, Deserialize)]
pub enum Command {
    /// `DeviceReport`
    Report,
    /// `u64`. Two files are sent with the command: the cache's memory, and a socket through which the template
    /// follows. A large one takes a second to cross, and other commands need not wait for that.
    Load { bases: Bases, buffer_bytes: usize },
    /// `bool`
    HasTables { circuit: u64 },
    /// `Vec<usize>`
    Place { circuit: u64, placement: Placement },
    /// `usize`
    LoadSegments { circuit: u64, offered: Vec<CachedSegment> },
    /// `()`
    ReleaseBuffers { unpinned: Vec<usize> },
    /// `()`
    Unload { circuit: u64 },
    /// `()`. The witnesses' files are sent with the command, and then that of the outlook's witness.
    Start {
        circuit: u64,
        work: Work,
        witnesses: Vec<(u64, Layout)>,
        next_bit_sums: Vec<Work>,
        next_witness: Option<(u64, Layout)>,
    },
    /// `Progress<EncodedSums>`
    Step { circuit: u64, offered: Vec<CachedSegment> },
    /// `()`
    Stop { circuit: u64 },
}

/// Sums as uncompressed points. blstrs's own format would cost a subgroup check for each.
#[derive(Serialize, Deserialize)]
pub struct EncodedSums(#[serde(with = "serde_bytes")] Vec<u8>);

impl EncodedSums {
    pub fn new(sums: &Sums) -> Self {
        let g1 = [sums.h, sums.l, sums.a].into_iter().flat_map(|sum| sum.to_affine().to_uncompressed());
        Self(g1.chain(sums.b.to_affine().to_uncompressed()).collect())
    }

    /// Sums with a point off the curve are all replaced by one fixed wrong value. Verification then fails as it
    /// does for any wrong sums, and the engine sees equal results if the card makes the same error twice.
    pub fn sums(&self) -> Sums {
        self.on_curve().unwrap_or_else(|| Sums::of_g2(G2Projective::generator()))
    }

    fn on_curve(&self) -> Option<Sums> {
        let (g1, b) = self.0.split_at_checked(3 * G1Projective::BYTES)?;
        let [h, l, a] = [0, 1, 2]
            .map(|i| G1Projective::decode(&g1[i * G1Projective::BYTES..][..G1Projective::BYTES], Encoding::Standard));
        Some(Sums { h: h?.into(), l: l?.into(), a: a?.into(), b: G2Projective::decode(b, Encoding::Standard)?.into() })
    }
}

/// A message is one byte that carries any files, then bincode. The two sides take turns, so a
/// buffered read never takes bytes of the next message.
pub fn send(socket: &UnixStream, message: &impl Serialize, files: &[BorrowedFd]) -> io::Result<()> {
    let fds: Vec<RawFd> = files.iter().map(AsRawFd::as_raw_fd).collect();
    let rights = [ControlMessage::ScmRights(&fds)];
    let controls = if fds.is_empty() { &[][..] } else { &rights };
    retrying(|| sendmsg::<()>(socket.as_raw_fd(), &[IoSlice::new(&[0])], controls, MsgFlags::MSG_NOSIGNAL, None))?;
    write(socket, message)
}

/// A message without files.
pub fn write(socket: impl Write, message: &impl Serialize) -> io::Result<()> {
    let mut writer = BufWriter::with_capacity(1 << 16, socket);
    bincode::serialize_into(&mut writer, message).map_err(io::Error::other)?;
    writer.flush()
}

pub fn receive<T: DeserializeOwned>(socket: &UnixStream) -> io::Result<(T, Vec<File>)> {
    let fds = retrying(|| {
        let mut byte = [0];
        let mut controls = nix::cmsg_space!([RawFd; MAX_BATCH + 1]);
        let mut buffers = [IoSliceMut::new(&mut byte)];
        let received =
            recvmsg::<()>(socket.as_raw_fd(), &mut buffers, Some(&mut controls), MsgFlags::MSG_CMSG_CLOEXEC)?;
        Ok(received
            .cmsgs()?
            .flat_map(|control| if let ControlMessageOwned::ScmRights(fds) = control { fds } else { Vec::new() })
            .collect::<Vec<_>>())
    })?;
    // SAFETY: the kernel has just opened these descriptors for us, and nothing else owns them.
    let files = fds.into_iter().map(|fd| unsafe { File::from_raw_fd(fd) }).collect();
    Ok((read(socket)?, files))
}

pub fn read<T: DeserializeOwned>(socket: impl Read) -> io::Result<T> {
    bincode::deserialize_from(BufReader::with_capacity(1 << 16, socket)).map_err(io::Error::other)
}

fn retrying<T>(mut call: impl FnMut() -> nix::Result<T>) -> nix::Result<T> {
    loop {
        match call() {
            Err(nix::errno::Errno::EINTR) => {}
            result => return result,
        }
    }
}
