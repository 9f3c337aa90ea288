//! Messages between the tool and the jail's own processes. The command never holds an end.

use std::io::{self, IoSlice, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::raw;

/// What the tool hears, in this order, unless a refusal takes the place of one.
#[derive(Serialize, Deserialize)]
pub enum Report {
    /// The tool answers by mapping users, and sending the plan.
    Unshared,
    /// With the workspace, /proc and the listeners. The tool fills the first, then says to go on.
    Built,
    Ended {
        exit_code: i32,
        /// Processes and threads, over the whole call.
        started: u64,
    },
    Refused(String),
}

pub struct Channel(UnixStream);

impl Channel {
    /// The second is for the launcher's standard input.
    pub fn pair() -> io::Result<(Self, OwnedFd)> {
        UnixStream::pair().map(|(ours, theirs)| (Self(ours), theirs.into()))
    }

    pub fn from_stdin() -> io::Result<Self> {
        let channel = Self(io::stdin().as_fd().try_clone_to_owned()?.into());
        nix::unistd::dup2_stdin(std::fs::File::open("/dev/null")?)?;
        Ok(channel)
    }

    /// A first byte that carries the descriptors, a length, and JSON.
    pub fn send(&self, message: &impl Serialize, handed: &[BorrowedFd]) -> io::Result<()> {
        let handed: Vec<_> = handed.iter().map(AsRawFd::as_raw_fd).collect();
        let first = [IoSlice::new(&[0])];
        let rights = [ControlMessage::ScmRights(&handed)];
        sendmsg::<()>(self.0.as_raw_fd(), &first, &rights, MsgFlags::MSG_NOSIGNAL, None)?;
        let json = serde_json::to_vec(message)?;
        (&self.0).write_all(&[&json.len().to_ne_bytes()[..], &json].concat())
    }

    pub fn receive<T: DeserializeOwned>(&self) -> io::Result<(T, Vec<OwnedFd>)> {
        let handed = raw::receive_descriptors(self.as_fd())?;
        let mut length = [0; size_of::<usize>()];
        (&self.0).read_exact(&mut length)?;
        let mut json = vec![0; usize::from_ne_bytes(length)];
        (&self.0).read_exact(&mut json)?;
        Ok((serde_json::from_slice(&json)?, handed))
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
