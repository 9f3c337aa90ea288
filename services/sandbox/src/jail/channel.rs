//! Messages between the tool and the jail's own processes. The command never holds an end.

use std::io::{self, IoSlice, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::syscalls;

/// The jail's messages to the tool. They come in this order, unless `Refused` replaces one.
#[derive(Serialize, Deserialize)]
pub enum Report {
    /// The namespaces exist. The tool answers by mapping users and sending the plan.
    Unshared,
    /// This carries the workspace, /proc and the listeners. The tool fills the workspace, and then
    /// tells init to start the command.
    Built,
    Ended {
        exit_code: i32,
        /// How many processes and threads were started during the call.
        started: u64,
    },
    Refused(String),
}

pub struct Channel(UnixStream);

impl Channel {
    /// Returns the tool's end, and the end to use as the launcher's standard input.
    pub fn pair() -> io::Result<(Self, OwnedFd)> {
        UnixStream::pair().map(|(ours, theirs)| (Self(ours), theirs.into()))
    }

    pub fn from_stdin() -> io::Result<Self> {
        let channel = Self(io::stdin().as_fd().try_clone_to_owned()?.into());
        nix::unistd::dup2_stdin(std::fs::File::open("/dev/null")?)?;
        Ok(channel)
    }

    /// Sends one byte that carries the descriptors, then the message's length, then its JSON.
    pub fn send(&self, message: &impl Serialize, descriptors: &[BorrowedFd]) -> io::Result<()> {
        let descriptors: Vec<_> = descriptors.iter().map(AsRawFd::as_raw_fd).collect();
        let first = [IoSlice::new(&[0])];
        let rights = [ControlMessage::ScmRights(&descriptors)];
        sendmsg::<()>(self.0.as_raw_fd(), &first, &rights, MsgFlags::MSG_NOSIGNAL, None)?;
        let json = serde_json::to_vec(message)?;
        (&self.0).write_all(&[&json.len().to_ne_bytes()[..], &json].concat())
    }

    pub fn receive<T: DeserializeOwned>(&self) -> io::Result<(T, Vec<OwnedFd>)> {
        let descriptors = syscalls::receive_descriptors(self.as_fd())?;
        let mut length = [0; size_of::<usize>()];
        (&self.0).read_exact(&mut length)?;
        let mut json = vec![0; usize::from_ne_bytes(length)];
        (&self.0).read_exact(&mut json)?;
        Ok((serde_json::from_slice(&json)?, descriptors))
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
