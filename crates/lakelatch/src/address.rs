//! From a table's address to its store.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::sync::Arc;

use lakelatch_protocol::storage::Storage;
use lakelatch_storage_fs::FsStorage;

use crate::error::{Error, ErrorKind, Result};

#[derive(Debug, PartialEq, Eq)]
enum Address<'a> {
    Folder(&'a OsStr),
    /// What follows `s3://`.
    S3(&'a str),
}

impl<'a> Address<'a> {
    fn parse(address: &'a OsStr) -> Result<Self> {
        let is_scheme =
            |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric());
        let url = address.to_str().and_then(|text| text.split_once(':'));
        let url = url.filter(|(scheme, rest)| is_scheme(scheme) && rest.starts_with('/'));
        let Some((scheme, rest)) = url else { return Self::folder(address) };
        match (scheme.to_ascii_lowercase().as_str(), rest.strip_prefix("//")) {
            // Hadoop writes one slash.
            ("file", path) => Self::folder(path.unwrap_or(rest).as_ref()),
            ("s3" | "s3a", Some(rest)) => Ok(Self::S3(rest)),
            // Path libraries make one slash of two, and the rows would go to a local folder.
            ("s3" | "s3a", None) => Err(Error::invalid(format_args!(
                "the table's address has one slash after \"{scheme}:\"; write s3://bucket/path"
            ))),
            (_, None) => Self::folder(address),
            (_, Some(_)) => Err(Error::new(
                ErrorKind::Unsupported,
                format_args!(
                    "{scheme}:// addresses are not supported; give a folder or an s3:// address"
                ),
            )),
        }
    }

    fn folder(path: &'a OsStr) -> Result<Self> {
        if path.is_empty() {
            return Err(Error::invalid("the table's address is empty; give its folder"));
        }
        Ok(Self::Folder(path))
    }
}

/// The store at `address`. No request is made.
pub(crate) fn connect(
    address: &OsStr,
    storage_options: &BTreeMap<String, String>,
    fsync: bool,
) -> Result<Arc<dyn Storage>> {
    match Address::parse(address)? {
        Address::Folder(path) => Ok(Arc::new(FsStorage::new(path).with_fsync(fsync))),
        Address::S3(rest) => connect_s3(rest, storage_options),
    }
}

#[cfg(feature = "s3")]
fn connect_s3(rest: &str, options: &BTreeMap<String, String>) -> Result<Arc<dyn Storage>> {
    let own =
        options.iter().filter(|(key, _)| !key.starts_with(crate::coordination::OPTION_PREFIX));
    Ok(Arc::new(lakelatch_storage_s3::ObjectStorage::from_url(&format!("s3://{rest}"), own)?))
}

#[cfg(not(feature = "s3"))]
fn connect_s3(_: &str, _: &BTreeMap<String, String>) -> Result<Arc<dyn Storage>> {
    let message = "s3:// addresses are not supported by this build; turn on the feature \"s3\"";
    Err(Error::new(ErrorKind::Unsupported, message))
}

#[cfg(test)]
mod tests {
    use super::{Address, ErrorKind};

    #[test]
    fn no_url_is_taken_for_a_relative_folder() {
        let folder = |path: &'static str| Ok(Address::Folder(path.as_ref()));
        for (text, expected) in [
            ("lake/t", folder("lake/t")),
            ("lake/s3://t", folder("lake/s3://t")),
            ("s3:t", folder("s3:t")),
            ("C:/lake", folder("C:/lake")),
            ("file:///lake/t", folder("/lake/t")),
            ("file:/lake/t", folder("/lake/t")),
            ("S3A://lake/t", Ok(Address::S3("lake/t"))),
            ("s3:/lake/t", Err(ErrorKind::InvalidInput)),
            ("gs://lake/t", Err(ErrorKind::Unsupported)),
            ("file://", Err(ErrorKind::InvalidInput)),
            ("", Err(ErrorKind::InvalidInput)),
        ] {
            assert_eq!(Address::parse(text.as_ref()).map_err(|it| it.kind()), expected, "{text}");
        }
    }
}
