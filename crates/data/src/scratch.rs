//! A local temporary file without a name, which the system removes however the process ends.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use lakelatch_core::{Error, ErrorKind, Result};

/// An append-only file, created by the first append.
#[derive(Debug, Default)]
pub(super) struct Scratch {
    file: Mutex<Option<File>>,
}

impl Scratch {
    /// Appends `bytes` and says where they are.
    pub(super) fn append(&self, bytes: &[u8]) -> Result<Range<u64>> {
        self.with_file(|file| {
            let start = file.seek(SeekFrom::End(0))?;
            file.write_all(bytes)?;
            Ok(start..start + bytes.len() as u64)
        })
    }

    /// Reads back a part of what was appended.
    pub(super) fn read(&self, range: Range<u64>) -> Result<Vec<u8>> {
        self.with_file(|file| {
            let mut bytes = vec![0; (range.end - range.start) as usize];
            file.seek(SeekFrom::Start(range.start))?;
            file.read_exact(&mut bytes)?;
            Ok(bytes)
        })
    }

    fn with_file<T>(&self, action: impl FnOnce(&mut File) -> io::Result<T>) -> Result<T> {
        let mut slot = self.file.lock().unwrap_or_else(PoisonError::into_inner);
        let result = match &mut *slot {
            Some(file) => action(file),
            None => tempfile::tempfile().and_then(|file| action(slot.insert(file))),
        };
        result.map_err(|error| {
            let folder = std::env::temp_dir();
            let message = format!(
                "cannot use a temporary file in {folder:?}: {error}; \
                 free some space there, or set TMPDIR to another folder"
            );
            Error::new(ErrorKind::Storage, message)
        })
    }
}
