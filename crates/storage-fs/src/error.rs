//! Turns the operating system's errors into ones that name the path and the remedy.

use std::io::{self, ErrorKind};
use std::path::Path as Place;

use lakelatch_protocol::storage::{StorageError, StorageErrorKind};

/// The error of a read, for which an absent file is an answer.
pub(crate) fn reading(place: &Place, error: &io::Error) -> StorageError {
    if error.kind() == ErrorKind::NotFound {
        StorageError::new(StorageErrorKind::NotFound, format!("{place:?} does not exist"))
    } else {
        failure("read", place, error)
    }
}

/// The error of anything but a read. It is never [`StorageErrorKind::NotFound`].
pub(crate) fn failure(action: &str, place: &Place, error: &io::Error) -> StorageError {
    use StorageErrorKind::{InvalidPath, Permanent, Transient, Unsupported};
    let (kind, remedy) = match error.kind() {
        ErrorKind::NotFound => {
            (Transient, "its folder or temporary file was removed meanwhile, so try again")
        }
        ErrorKind::InvalidFilename => {
            (InvalidPath, "use a shorter or plainer table path or partition value")
        }
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => (
            Permanent,
            "free some space on the disk, as `lakelatch expire` and `lakelatch clean` do",
        ),
        ErrorKind::PermissionDenied => {
            (Permanent, "give this user permission for it and the folders above it")
        }
        ErrorKind::ReadOnlyFilesystem => (Permanent, "keep the table on a writable disk"),
        ErrorKind::NotADirectory => {
            (Permanent, "a file stands where a folder should be: move it, or use another path")
        }
        ErrorKind::IsADirectory => (Permanent, "a folder stands where a file should be: move it"),
        ErrorKind::AlreadyExists => (Permanent, "something else has this name: use another"),
        ErrorKind::CrossesDevices => {
            (Unsupported, "keep all of the table's folders on one file system")
        }
        ErrorKind::Interrupted
        | ErrorKind::TimedOut
        | ErrorKind::WouldBlock
        | ErrorKind::ResourceBusy
        | ErrorKind::StaleNetworkFileHandle => (Transient, "try again"),
        _ if is_out_of_handles(error) => {
            (Transient, "raise the limit on open files (`ulimit -n`), or run fewer tasks at once")
        }
        _ => (Permanent, "check the path and the disk"),
    };
    StorageError::new(kind, format!("cannot {action} {place:?}: {error}; {remedy}"))
}

/// The error of a hard link.
pub(crate) fn linking(place: &Place, error: &io::Error) -> StorageError {
    if !lacks_hard_links(error) {
        return failure("write", place, error);
    }
    let message = format!(
        "cannot write {place:?}: {error}; commits need hard links, which this file system does \
         not offer: keep the table on one that does (ext4, XFS, APFS, NTFS), or in a bucket"
    );
    StorageError::new(StorageErrorKind::Unsupported, message)
}

/// Whether a failed link surely made no name. After an I/O error or a time-out it may have.
pub(crate) fn is_refusal(error: &io::Error) -> bool {
    lacks_hard_links(error)
        || matches!(
            error.kind(),
            ErrorKind::NotFound
                | ErrorKind::InvalidFilename
                | ErrorKind::StorageFull
                | ErrorKind::QuotaExceeded
                | ErrorKind::PermissionDenied
                | ErrorKind::ReadOnlyFilesystem
                | ErrorKind::NotADirectory
                | ErrorKind::CrossesDevices
        )
}

fn lacks_hard_links(error: &io::Error) -> bool {
    // EPERM on Unix and ERROR_INVALID_FUNCTION on Windows, as FAT answers; ENOTSUP on macOS.
    error.kind() == ErrorKind::Unsupported
        || error.raw_os_error() == Some(1)
        || (cfg!(target_os = "macos") && error.raw_os_error() == Some(45))
}

fn is_out_of_handles(error: &io::Error) -> bool {
    // ENFILE and EMFILE, which have no `ErrorKind`.
    cfg!(unix) && matches!(error.raw_os_error(), Some(23 | 24))
}
