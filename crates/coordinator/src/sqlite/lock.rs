//! Locking a SQLite file against every other connection, those of this process included.
//!
//! SQLite's own locks belong to the process, and it counts on being the only copy of itself there.
//! But a program that opens a catalog with pyiceberg too has Python's copy beside ours. That one
//! would not see our locks, and would roll our commits back as a crashed writer's. A lock that
//! belongs to an open file is seen by all.

use std::fs::{File, TryLockError};
use std::io;
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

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
        match try_lock(&file) {
            Ok(()) => return check_seen(&file).map(|()| Some(file)),
            Err(TryLockError::WouldBlock) if Instant::now() < deadline => sleep(POLL_INTERVAL),
            Err(TryLockError::WouldBlock) => {
                // Closing the file would release whatever the other copy has locked in it.
                std::mem::forget(file);
                let cause = "it is locked (with a write-ahead log, by any program that has it \
                             open: PRAGMA journal_mode = DELETE ends that)";
                return Err(io::Error::new(WouldBlock, cause));
            }
            Err(TryLockError::Error(error)) => return Err(error),
        }
    }
}

#[cfg(target_os = "linux")]
fn try_lock(file: &File) -> Result<(), TryLockError> {
    use nix::errno::Errno;
    fcntl(file, FcntlArg::F_OFD_SETLK(&LOCK_BYTES)).map(drop).map_err(|errno| match errno {
        Errno::EAGAIN | Errno::EACCES => TryLockError::WouldBlock,
        errno => TryLockError::Error(errno.into()),
    })
}

/// There, `flock` shares its table with SQLite's locks.
#[cfg(target_os = "macos")]
fn try_lock(file: &File) -> Result<(), TryLockError> {
    file.try_lock()
}

/// Asks as another copy of SQLite in this process would, since a file system may keep the two kinds of lock apart.
fn check_seen(file: &File) -> io::Result<()> {
    let mut rival = LOCK_BYTES;
    fcntl(file, FcntlArg::F_GETLK(&mut rival))?;
    if rival.l_type == libc::F_UNLCK as libc::c_short {
        return Err(io::Error::other(
            "its file system has no lock that other copies of SQLite respect, and commits could \
             get lost; move it to a local disk, or use PostgreSQL or REST",
        ));
    }
    Ok(())
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn a_lock_that_sqlite_would_not_see_is_refused() {
        let file = tempfile::tempfile().unwrap();
        file.try_lock().unwrap();
        assert!(check_seen(&file).is_err());
        try_lock(&file).unwrap();
        check_seen(&file).unwrap();
    }
}
