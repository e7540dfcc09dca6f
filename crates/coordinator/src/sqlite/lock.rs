//! Locking a SQLite file against every other connection, those of this process included.
//!
//! SQLite's own locks belong to the process, and it counts on being the only copy of itself there.
//! But a program that opens a catalog with pyiceberg too has Python's copy beside ours. That one
//! would not see our locks, and would roll our commits back as a crashed writer's. A lock that
//! belongs to an open file is seen by all.

use std::fs::File;
use std::io;
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;

/// SQLite's pending byte, its reserved byte, and its 510 shared ones.
const LOCK_BYTES: libc::flock = libc::flock {
    l_type: libc::F_WRLCK as _,
    l_whence: libc::SEEK_SET as _,
    l_start: 1 << 30,
    l_len: 512,
    l_pid: 0,
};
const POLL_INTERVAL: Duration = Duration::from_micros(500);

/// Locks the file until the result is dropped. A file that this process may only read needs no lock of ours.
pub(super) fn exclusive(path: &Path, creates: bool, deadline: Instant) -> io::Result<Option<File>> {
    use io::ErrorKind::{PermissionDenied, ReadOnlyFilesystem, WouldBlock};
    let file = match File::options().read(true).write(true).create(creates).open(path) {
        Err(error) if matches!(error.kind(), PermissionDenied | ReadOnlyFilesystem) => {
            return Ok(None);
        }
        opened => opened?,
    };
    loop {
        match fcntl(&file, FcntlArg::F_OFD_SETLK(&LOCK_BYTES)) {
            Ok(_) => return Ok(Some(file)),
            Err(Errno::EAGAIN | Errno::EACCES) if Instant::now() < deadline => sleep(POLL_INTERVAL),
            Err(Errno::EAGAIN | Errno::EACCES) => {
                // Closing the file would release whatever the other copy has locked in it.
                std::mem::forget(file);
                let cause = "it is locked (with a write-ahead log, by any program that has it \
                             open: PRAGMA journal_mode = DELETE ends that)";
                return Err(io::Error::new(WouldBlock, cause));
            }
            Err(errno) => return Err(errno.into()),
        }
    }
}
