//! Absolute paths, which the metadata holds, to and from paths below the table's folder.
//!
//! They look like URLs, but nothing in them is escaped: a `%` is part of the file's name.

use std::borrow::Cow;

use lakelatch_core::{CodecResult, quote, unsupported};
use lakelatch_protocol::storage::Path;

/// The absolute path of a file below the table at `location`, in the spelling of that.
pub fn absolute(location: &str, path: &str) -> String {
    format!("{}/{path}", location.trim_end_matches('/'))
}

/// Where a file is below the table at `location`. One outside it is refused.
pub fn relative(location: &str, file: &str) -> CodecResult<Path> {
    let (folder, whole) = (canonical(location), canonical(file));
    let below = whole.strip_prefix(folder.trim_end_matches('/'));
    let path = below.and_then(|below| Path::parse(below.strip_prefix('/')?).ok());
    path.ok_or_else(|| {
        unsupported!(
            "the file {}, which is outside the table's location {}; rewrite the table so that its \
             files are inside, in Spark with rewrite_data_files and rewrite_manifests, and \
             expire the earlier snapshots",
            quote(file),
            quote(location)
        )
    })
}

/// Whether these are spellings of one folder.
pub fn is_same(one: &str, other: &str) -> bool {
    canonical(one).trim_end_matches('/') == canonical(other).trim_end_matches('/')
}

/// One spelling for all that Hadoop, Java and Python have of the same place.
fn canonical(path: &str) -> Cow<'_, str> {
    let local = match path.split_once(':').filter(|_| !path.starts_with('/')) {
        None => path,
        Some((scheme, rest)) if scheme.eq_ignore_ascii_case("file") => {
            rest.strip_prefix("//localhost").filter(|it| it.starts_with('/')).unwrap_or(rest)
        }
        Some(("s3a" | "s3n", rest)) => return format!("s3:{rest}").into(),
        Some(_) => return path.into(),
    };
    // A disk takes several slashes for one, which an object store does not.
    let local = local.strip_prefix("//").filter(|it| it.starts_with('/')).unwrap_or(local);
    let mut local = Cow::from(local);
    while local.contains("//") {
        local = local.replace("//", "/").into();
    }
    local
}
