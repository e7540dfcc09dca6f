//! Locking a SQLite file against every other connection, those of this process included.
//!
//! SQLite's own locks belong to the process, and it counts on being the only copy of itself there.
//! But a program that opens a catalog with pyiceberg too has Python's copy beside ours. That one
//! would not see our locks, and would roll our commits back as a crashed writer's. A lock that
//! belongs to an open file is seen by all.

use std::fs::{File, TryLockError};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};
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
pub(super) fn exclusive(path: &Path, creates: bool, deadline: Instant) -> io::Result<Option<Held>> {
    use io::ErrorKind::{PermissionDenied, ReadOnlyFilesystem, WouldBlock};
    let open = || File::options().read(true).write(true).create(creates).open(path);
    let file = match unpark(path).map_or_else(open, Ok) {
        Err(error) if matches!(error.kind(), PermissionDenied | ReadOnlyFilesystem) => {
            return Ok(None);
        }
        opened => opened?,
    };
    loop {
        match try_lock(&file) {
            Ok(()) => {
                let held = Held(file);
                return check_seen(&held.0).map(|()| Some(held));
            }
            Err(TryLockError::WouldBlock) if Instant::now() < deadline => sleep(POLL_INTERVAL),
            Err(TryLockError::WouldBlock) => {
                let cause = "it is locked (with a write-ahead log, by any program that has it \
                             open: PRAGMA journal_mode = DELETE ends that)";
                parked().push((std::process::id(), file));
                return Err(io::Error::new(WouldBlock, cause));
            }
            Err(TryLockError::Error(error)) => return Err(error),
        }
    }
}

pub(super) struct Held(File);

/// Closing is not enough, since a child process may have the file open too.
impl Drop for Held {
    fn drop(&mut self) {
        #[cfg(target_os = "linux")]
        let _ = fcntl(
            &self.0,
            FcntlArg::F_OFD_SETLK(&libc::flock { l_type: libc::F_UNLCK as _, ..LOCK_BYTES }),
        );
        #[cfg(target_os = "macos")]
        let _ = self.0.unlock();
    }
}

/// Files that could not be locked. Closing one would release whatever the other copy has locked in
/// it, so it is kept for the next try of the process that opened it.
fn parked() -> MutexGuard<'static, Vec<(u32, File)>> {
    static PARKED: Mutex<Vec<(u32, File)>> = Mutex::new(Vec::new());
    PARKED.lock().unwrap_or_else(PoisonError::into_inner)
}

fn unpark(path: &Path) -> Option<File> {
    let identity = |it: std::fs::Metadata| (it.dev(), it.ino());
    let (wanted, mut parked) = (identity(path.metadata().ok()?), parked());
    let at = parked.iter().position(|(process, file)| {
        *process == std::process::id() && file.metadata().is_ok_and(|it| identity(it) == wanted)
    })?;
    Some(parked.swap_remove(at).1)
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
    fn tries_that_time_out_share_one_open_file() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let lock = || exclusive(file.path(), false, Instant::now());
        let held = lock().unwrap();
        assert!((0..3).all(|_| lock().is_err()));
        assert_eq!(parked().len(), 1);
        drop(held);
        assert!(lock().unwrap().is_some() && parked().is_empty());
    }

    #[test]
    fn a_lock_that_sqlite_would_not_see_is_refused() {
        let file = tempfile::tempfile().unwrap();
        file.try_lock().unwrap();
        assert!(check_seen(&file).is_err());
        try_lock(&file).unwrap();
        check_seen(&file).unwrap();
    }
}
