//! From a table's address to its store.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use lakelatch_core::{Error, ErrorKind, Result};
use lakelatch_protocol::storage::Storage;
use lakelatch_storage_fs::FsStorage;
use percent_encoding::percent_decode_str;

use crate::driver::coordinators::OPTION_PREFIX;
use crate::table::detect::format_of_folder;
use crate::table::vended::VendedKeys;

#[derive(Debug, PartialEq, Eq)]
enum Address<'a> {
    Folder(PathBuf),
    /// A URL, and the usual scheme of its cloud.
    Cloud(&'a str, &'static str),
}

/// The usual scheme of the cloud that `scheme` names, which is in lower case.
fn cloud_of(scheme: &str) -> Option<&'static str> {
    match scheme {
        "s3" | "s3a" => Some("s3"),
        "gs" => Some("gs"),
        "az" | "azure" | "abfs" | "abfss" | "wasb" | "wasbs" => Some("az"),
        _ => None,
    }
}

impl<'a> Address<'a> {
    fn parse(address: &'a OsStr) -> Result<Self> {
        let is_scheme =
            |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric());
        let text = address.to_str().unwrap_or_default();
        let url = text.split_once(':');
        let url = url.filter(|(scheme, rest)| is_scheme(scheme) && rest.starts_with('/'));
        let Some((scheme, rest)) = url else { return Self::folder(address.into()) };
        let (scheme, below) = (scheme.to_ascii_lowercase(), rest.strip_prefix("//"));
        match (cloud_of(&scheme), below) {
            // Hadoop writes one slash.
            _ if scheme == "file" => Self::folder(folder_of_url(below.unwrap_or(rest))?),
            (Some(cloud), Some(_)) => Ok(Self::Cloud(text, cloud)),
            // Path libraries make one slash of two, and the rows would go to a local folder.
            (Some(_), None) => Err(Error::invalid(format_args!(
                "the table's address has one slash after \"{scheme}:\"; write {scheme}://bucket/path"
            ))),
            (None, None) => Self::folder(address.into()),
            (None, Some(_)) => Err(Error::new(
                ErrorKind::Unsupported,
                format_args!(
                    "{scheme}:// addresses are not supported; give a folder, or an address that \
                     starts with s3://, gs://, az:// or abfss://"
                ),
            )),
        }
    }

    fn folder(path: PathBuf) -> Result<Self> {
        if path.as_os_str().is_empty() {
            return Err(Error::invalid("the table's address is empty; give its folder"));
        }
        Ok(Self::Folder(path))
    }
}

/// The folder that a `file:` URL names, given what follows `file://`.
///
/// Lakelatch 0.1.0 took that text for a path, so its tables may lie under the undecoded name. Passing
/// one over would start an empty table beside it, into which finished jobs would load again.
fn folder_of_url(text: &str) -> Result<PathBuf> {
    let decoded = decode_url(text);
    let is_table = |folder: &Path| format_of_folder(folder).is_some();
    let is_literal = decoded.as_ref().is_ok_and(|folder| folder == Path::new(text));
    if !is_literal && is_table(text.as_ref()) && !decoded.as_deref().is_ok_and(is_table) {
        tracing::warn!("the URL names no table, so the one at {text:?} is used; give that path");
        return Ok(text.into());
    }
    decoded
}

/// Hadoop's tools escape nothing, so `?` and `#` are taken as part of the path.
fn decode_url(text: &str) -> Result<PathBuf> {
    let (host, path) = text.split_at(text.find('/').unwrap_or(text.len()));
    if !host.is_empty() && !host.eq_ignore_ascii_case("localhost") {
        return Err(Error::invalid(format_args!(
            "the table's URL names the host {host:?}; write file:///path with three slashes, or \
             give the folder's path"
        )));
    }
    let path = percent_decode_str(path).decode_utf8().map_err(|_| {
        Error::invalid("the table's URL has an escape that is not UTF-8; give the folder's path")
    })?;
    Ok(path.into_owned().into())
}

/// The local folder that a table's address names, unless it names another store or is not valid.
pub fn local_folder(address: &OsStr) -> Option<PathBuf> {
    match Address::parse(address) {
        Ok(Address::Folder(path)) => Some(path),
        _ => None,
    }
}

/// An address in a cloud with that cloud's usual scheme, by which it can be compared with others.
pub fn usual_address(address: &OsStr) -> Option<String> {
    let Ok(Address::Cloud(url, scheme)) = Address::parse(address) else { return None };
    Some(format!("{scheme}://{}", url.split_once("://")?.1))
}

/// The store at `address`. No request is made.
pub(crate) fn connect(
    address: &OsStr,
    storage_options: &BTreeMap<String, String>,
    fsync: bool,
) -> Result<Arc<dyn Storage>> {
    match Address::parse(address)? {
        Address::Folder(path) => Ok(Arc::new(FsStorage::new(path).with_fsync(fsync))),
        Address::Cloud(url, _) => connect_cloud(url, storage_options),
    }
}

/// The store at an address in a catalog's metadata. Engines escape nothing there, and know no working
/// directory. `given` options are the caller's, and outrank the catalog's.
pub(super) fn connect_catalogued(
    address: &str,
    (given, vended): (&BTreeMap<String, String>, &BTreeMap<String, String>),
    keys: VendedKeys,
    fsync: bool,
) -> Result<Arc<dyn Storage>> {
    let path = address.strip_prefix("file://").or(address.strip_prefix("file:")).unwrap_or(address);
    match Address::parse(path.as_ref())? {
        Address::Folder(folder) if folder.is_relative() => Err(Error::invalid(format_args!(
            "the location {address:?} is relative; give an absolute path, or a bucket's address"
        ))),
        Address::Folder(_) => connect(path.as_ref(), given, fsync),
        Address::Cloud(url, "s3") => keys.connect(url, given, vended),
        // What a catalog gives out are settings of S3.
        Address::Cloud(url, _) => connect_cloud(url, given),
    }
}

/// The stores at the folders that hold `address`, innermost first.
pub(crate) fn connect_above(
    address: &OsStr,
    storage_options: &BTreeMap<String, String>,
) -> Result<Vec<Arc<dyn Storage>>> {
    match Address::parse(address)? {
        Address::Folder(path) => {
            // Links are followed from the innermost folder that exists.
            let path = std::path::absolute(&path).unwrap_or(path);
            let real = path.ancestors().find_map(|it| Some((it == path, it.canonicalize().ok()?)));
            let (is_itself, real) = real.unwrap_or_default();
            let above = real.ancestors().skip(is_itself.into());
            Ok(above.map(|folder| Arc::new(FsStorage::new(folder)) as _).collect())
        }
        Address::Cloud(url, _) => {
            let folders = url.trim_end_matches('/').rmatch_indices('/').map(|(end, _)| &url[..end]);
            let folders = folders.take_while(|folder| folder.contains("://"));
            folders.map(|folder| connect_cloud(folder, storage_options)).collect()
        }
    }
}

/// The storage options, without those of a coordinator.
pub(super) fn for_the_store(
    options: &BTreeMap<String, String>,
) -> impl Iterator<Item = (&String, &String)> {
    options.iter().filter(|(key, _)| !key.starts_with(OPTION_PREFIX))
}

#[cfg(feature = "s3")]
pub(super) fn connect_cloud(
    url: &str,
    options: &BTreeMap<String, String>,
) -> Result<Arc<dyn Storage>> {
    Ok(Arc::new(lakelatch_storage_s3::ObjectStorage::from_url(url, for_the_store(options))?))
}

#[cfg(not(feature = "s3"))]
pub(super) fn connect_cloud(_: &str, _: &BTreeMap<String, String>) -> Result<Arc<dyn Storage>> {
    let message = "this build reaches no cloud; turn on the feature \"s3\", \"gcs\" or \"azure\"";
    Err(Error::new(ErrorKind::Unsupported, message))
}

#[cfg(test)]
mod tests {
    use super::{Address, ErrorKind};

    #[test]
    fn no_url_is_taken_for_a_relative_folder() {
        let folder = |path: &'static str| Ok(Address::Folder(path.into()));
        for (text, expected) in [
            ("lake/t", folder("lake/t")),
            ("lake/s3://t", folder("lake/s3://t")),
            ("s3:t", folder("s3:t")),
            ("C:/lake", folder("C:/lake")),
            ("file:///lake/t", folder("/lake/t")),
            ("file:/lake/t", folder("/lake/t")),
            ("file:///My%20Data/caf%C3%A9", folder("/My Data/café")),
            ("file://localhost/100%25/a b#1", folder("/100%/a b#1")),
            ("/My%20Data", folder("/My%20Data")),
            ("file://lake/t", Err(ErrorKind::InvalidInput)),
            ("file:///%FF", Err(ErrorKind::InvalidInput)),
            ("S3A://lake/t", Ok(Address::Cloud("S3A://lake/t", "s3"))),
            ("s3:/lake/t", Err(ErrorKind::InvalidInput)),
            ("gs://lake/t", Ok(Address::Cloud("gs://lake/t", "gs"))),
            ("abfss:/lake/t", Err(ErrorKind::InvalidInput)),
            ("hdfs://lake/t", Err(ErrorKind::Unsupported)),
            ("file://", Err(ErrorKind::InvalidInput)),
            ("", Err(ErrorKind::InvalidInput)),
        ] {
            assert_eq!(Address::parse(text.as_ref()).map_err(|it| it.kind()), expected, "{text}");
        }
    }
}
