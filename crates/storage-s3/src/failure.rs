//! What a failed request means, with nothing secret left in it.
//!
//! Servers echo keys and signed strings in their error bodies, and `object_store` puts whole URLs
//! in its errors. So of a reply we keep the status and the error code, and never the text.

use std::error::Error as StdError;
use std::{fmt, io, iter};

use lakelatch_protocol::storage::StorageErrorKind;
use object_store::Error;
use object_store::client::{HttpError, HttpErrorKind, HttpResponse};

use crate::address::Cloud;
use crate::renewal::NotRenewed;

// `object_store` does not export the error that holds a reply's status, so its text is read.
// The tests against a mock server fail if this wording changes.
const STATUS_ERROR: &str = "Server returned non-2xx status code: ";
const ERROR_IN_SUCCESS: &str = "Server returned error response: ";
const BARE_REDIRECT: &str = "Received redirect without LOCATION";
const BLOB_NOT_DELETED: &str = "Bulk delete request failed for key ";
const KEY_NOT_DELETED: &str = "DeleteObjects request failed for key ";

const DETAIL_CHARACTERS_MAX: usize = 200;

pub(crate) type Answer<T> = Result<T, RequestFailure>;

/// Why a request failed. It has no `Debug`, since a detail is only safe once scrubbed.
pub(crate) struct RequestFailure {
    meaning: Meaning,
    status: Option<u16>,
    /// The server's error code, or else the innermost cause.
    detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Meaning {
    Absent,
    /// A 404 that names neither key nor bucket: the reply to a HEAD, or of some other server.
    BareNotFound,
    NoUpload,
    NoBucket,
    /// The condition of a put failed, which proves that the store checks it.
    Taken,
    /// Another request for the same key was under way.
    Conflict,
    WrongKeys,
    /// They have expired or could not be fetched, and no request was sent.
    NoKeys {
        may_pass: bool,
    },
    WrongClock,
    WrongRegion,
    Denied,
    BadName,
    Unsupported,
    Busy,
    Unreachable,
    Broken,
    NoStore,
    Other,
}

/// Our own finding that a reply is not what a store sends.
#[derive(Debug)]
pub(crate) struct NoStore;

impl fmt::Display for NoStore {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("the reply is not a listing of a bucket")
    }
}

impl StdError for NoStore {}

/// A redirect that names the bucket's region.
#[derive(Debug)]
pub(crate) struct OtherRegion(String);

impl OtherRegion {
    pub(crate) fn of(reply: &HttpResponse) -> Option<Self> {
        let region = reply.headers().get("x-amz-bucket-region")?.to_str().ok()?;
        (reply.status() == http::StatusCode::MOVED_PERMANENTLY).then(|| Self(region.into()))
    }
}

impl fmt::Display for OtherRegion {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "HTTP 301, its region is {}", self.0)
    }
}

impl StdError for OtherRegion {}

impl Meaning {
    fn of_reply(status: Option<u16>, code: &str) -> Self {
        match (status, code) {
            (_, "NoSuchBucket" | "ContainerNotFound") => Self::NoBucket,
            (_, "NoSuchKey" | "BlobNotFound") => Self::Absent,
            (_, "NoSuchUpload") => Self::NoUpload,
            (Some(304 | 412), _) | (_, "BlobAlreadyExists") => Self::Taken,
            (Some(409), _) => Self::Conflict,
            (Some(401), _)
            | (_, "InvalidAccessKeyId" | "SignatureDoesNotMatch" | "AuthenticationFailed")
            | (_, "ExpiredToken" | "InvalidToken" | "InvalidTokenId") => Self::WrongKeys,
            (_, "RequestTimeTooSkewed") => Self::WrongClock,
            (Some(300..=399), _) | (_, "AuthorizationHeaderMalformed") => Self::WrongRegion,
            (Some(403), _) | (_, "AccessDenied") => Self::Denied,
            (_, "KeyTooLongError" | "XMinioInvalidObjectName") => Self::BadName,
            (Some(404), _) => Self::BareNotFound,
            (Some(501), _) => Self::Unsupported,
            // 507 is a full disk.
            (Some(408 | 429 | 500..=506 | 508..), _)
            | (_, "InternalError" | "SlowDown" | "RequestTimeout" | "IncompleteBody") => Self::Busy,
            _ => Self::Other,
        }
    }

    fn of_transport(error: &HttpError) -> Self {
        let request = error.source().and_then(|source| source.downcast_ref::<reqwest::Error>());
        if error.source().is_some_and(|source| source.is::<NoStore>()) {
            Self::NoStore
        } else if error.source().is_some_and(|source| source.is::<OtherRegion>()) {
            Self::WrongRegion
        } else if request.is_some_and(reqwest::Error::is_builder) {
            Self::Other
        } else if error.kind() == HttpErrorKind::Connect
            // A time-out while connecting, which `object_store` files under time-outs.
            || request.is_some_and(reqwest::Error::is_connect)
        {
            Self::Unreachable
        } else {
            Self::Broken
        }
    }

    /// For a store that does not speak HTTP.
    fn of_variant(error: &Error) -> Self {
        use io::ErrorKind::{BrokenPipe, ConnectionReset, Interrupted, TimedOut, UnexpectedEof};
        let mut kinds =
            causes(error).filter_map(|cause| Some(cause.downcast_ref::<io::Error>()?.kind()));
        let is_broken = |kind| {
            matches!(kind, BrokenPipe | ConnectionReset | Interrupted | TimedOut | UnexpectedEof)
        };
        match error {
            Error::NotFound { .. } => Self::Absent,
            Error::AlreadyExists { .. } | Error::Precondition { .. } => Self::Taken,
            Error::PermissionDenied { .. } => Self::Denied,
            Error::Unauthenticated { .. } => Self::WrongKeys,
            Error::InvalidPath { .. } => Self::BadName,
            Error::NotImplemented { .. } | Error::NotSupported { .. } => Self::Unsupported,
            _ if kinds.any(is_broken) => Self::Broken,
            _ => Self::Other,
        }
    }

    /// The kind of error, its cause and its remedy, in which braces stand for the cloud's settings.
    fn advice(self) -> (StorageErrorKind, &'static str, &'static str) {
        use StorageErrorKind::{InvalidPath, NotFound, Permanent, Transient, Unsupported};
        match self {
            Self::Absent => (NotFound, "it does not exist", "check the table's address"),
            Self::NoBucket => {
                (Permanent, "the bucket does not exist", "create it, or check its name")
            }
            Self::NoUpload => {
                (Permanent, "the store has dropped the upload", "write the file again")
            }
            Self::Taken => (Permanent, "the name is taken", "use another"),
            Self::Conflict => (Transient, "another request for it was under way", "try again"),
            Self::WrongKeys => (
                Permanent,
                "the store does not accept the keys",
                "check {keys}, or the options that replace them",
            ),
            Self::NoKeys { may_pass } => (
                if may_pass { Transient } else { Permanent },
                "the keys cannot be renewed",
                "check the catalog or the profile that gives them; for single sign-on, run `aws sso login`",
            ),
            Self::WrongClock => (Permanent, "this machine's clock is too far off", "set it right"),
            Self::WrongRegion => (
                Permanent,
                "the bucket is in another region or at another endpoint",
                "set {region}{endpoint}",
            ),
            Self::Denied => (
                Permanent,
                "access is denied",
                "check the keys, and that they may list the bucket and get, put and delete the \
                 table's files",
            ),
            Self::BadName => (InvalidPath, "a name is not valid", "use a shorter or plainer one"),
            Self::Unsupported => (
                Unsupported,
                "the store does not implement the request",
                "use a store with conditional puts (If-None-Match on S3), or give the table a coordinator",
            ),
            Self::Busy => (
                Transient,
                "the store is busy or failing",
                "try again later, or raise the option patience",
            ),
            Self::Unreachable => (
                Transient,
                "the store cannot be reached",
                "check {endpoint} or the endpoint option, and the network",
            ),
            Self::Broken => (
                Transient,
                "the connection broke or timed out",
                "try again, and for a slow store raise the option read_timeout",
            ),
            Self::BareNotFound | Self::NoStore => (
                Permanent,
                "the endpoint does not answer as an object store does",
                "check {endpoint} or the endpoint option, and its port",
            ),
            Self::Other => (Permanent, "the request failed", "check the store and its settings"),
        }
    }
}

impl From<Error> for RequestFailure {
    fn from(error: Error) -> Self {
        if let Some(NotRenewed(cause)) = causes(&error).find_map(|cause| cause.downcast_ref()) {
            let may_pass = cause.kind() == StorageErrorKind::Transient;
            return Self::new(Meaning::NoKeys { may_pass }, &cause.to_string());
        }
        if let Some((status, code)) = causes(&error).find_map(|cause| reply(&cause.to_string())) {
            return Self { meaning: Meaning::of_reply(status, &code), status, detail: code };
        }
        let transport = causes(&error).find_map(|cause| cause.downcast_ref::<HttpError>());
        let meaning = transport.map_or_else(|| Meaning::of_variant(&error), Meaning::of_transport);
        Self::new(meaning, &innermost(&error))
    }
}

impl RequestFailure {
    pub(crate) fn new(meaning: Meaning, detail: &str) -> Self {
        Self { meaning, status: None, detail: detail.to_owned() }
    }

    pub(crate) fn meaning(&self) -> Meaning {
        self.meaning
    }

    pub(crate) fn kind(&self) -> StorageErrorKind {
        self.meaning.advice().0
    }

    pub(crate) fn summary(&self) -> &'static str {
        self.meaning.advice().1
    }

    pub(crate) fn is_transient(&self) -> bool {
        self.kind() == StorageErrorKind::Transient
    }

    /// Whether the store asks for fewer requests, as S3 does for a while when it scales.
    pub(crate) fn is_throttled(&self) -> bool {
        matches!(self.status, Some(429 | 503)) || self.detail == "SlowDown"
    }

    pub(crate) fn is_unreachable(&self) -> bool {
        self.meaning == Meaning::Unreachable
    }

    /// Whether the request surely stored nothing, and never will.
    pub(crate) fn is_refusal(&self) -> bool {
        use Meaning::{Denied, NoBucket, NoKeys, Unreachable, Unsupported, WrongKeys};
        match self.status {
            Some(status) => matches!(status, 401 | 403) || self.meaning == NoBucket,
            None => matches!(
                self.meaning,
                Unreachable | Unsupported | Denied | WrongKeys | NoKeys { .. }
            ),
        }
    }

    /// The cause and the remedy.
    pub(crate) fn explain(&self, cloud: Option<Cloud>, secrets: &Secrets) -> String {
        let (_, cause, remedy) = self.meaning.advice();
        let remedy = remedy
            .replace("{region}", if cloud == Some(Cloud::S3) { "AWS_REGION or " } else { "" })
            .replace("{keys}", cloud.map_or("the keys", Cloud::key_settings))
            .replace("{endpoint}", cloud.map_or("the address", Cloud::endpoint_variable));
        let status = self.status.map(|status| format!("HTTP {status}")).unwrap_or_default();
        let detail = format!("{status} {}", secrets.scrub(&self.detail));
        format!("{cause} ({}); {remedy}", detail.trim())
    }
}

fn causes(error: &Error) -> impl Iterator<Item = &(dyn StdError + 'static)> {
    iter::successors(Some(error as &dyn StdError), |&cause| cause.source())
}

/// The text of the first cause, which has the least of the request in it.
pub(crate) fn innermost(error: &Error) -> String {
    causes(error).last().map(ToString::to_string).unwrap_or_default()
}

/// The status and error code of a reply, if `text` reports one.
fn reply(text: &str) -> Option<(Option<u16>, String)> {
    let code_between = |start: &str, end: &str| {
        let code = text.rsplit_once(start).and_then(|(_, rest)| rest.split_once(end));
        let is_word = |code: &&str| code.bytes().all(|byte| byte.is_ascii_alphanumeric());
        code.map(|(code, _)| code).filter(is_word).unwrap_or_default().to_owned()
    };
    if let Some(rest) = text.strip_prefix(STATUS_ERROR) {
        Some((rest.get(..3)?.parse().ok(), code_between("<Code>", "</Code>")))
    } else if text.starts_with(ERROR_IN_SUCCESS) {
        Some((None, "InternalError".to_owned()))
    } else if text.starts_with(KEY_NOT_DELETED) {
        Some((None, code_between("(code: ", ")")))
    } else if text.starts_with(BLOB_NOT_DELETED) {
        let status = code_between("(code: ", ")").parse().ok();
        // Of a reply within a batch, only the status line is kept.
        let code = match status {
            Some(404) if text.contains("container does not exist") => "ContainerNotFound",
            Some(404) => "BlobNotFound",
            _ => "",
        };
        Some((status, code.to_owned()))
    } else {
        text.starts_with(BARE_REDIRECT).then(|| (Some(301), String::new()))
    }
}

/// The settings that no message may show.
#[derive(Default)]
pub(crate) struct Secrets(pub(crate) Vec<String>);

impl Secrets {
    /// Makes another party's text fit to show: short, with no secret, URL or control code.
    pub(crate) fn scrub(&self, text: &str) -> String {
        let hidden = "(hidden)";
        let text = self.0.iter().fold(text.to_owned(), |text, secret| text.replace(secret, hidden));
        let words = text.split_whitespace();
        let words = words.map(|word| if word.contains("://") { hidden } else { word });
        let text = words.collect::<Vec<_>>().join(" ");
        text.chars()
            .filter(|character| !character.is_control())
            .take(DETAIL_CHARACTERS_MAX)
            .collect()
    }
}
