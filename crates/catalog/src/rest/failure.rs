//! How a request fails, and what a message may show of that.

use http::StatusCode;
use lakelatch_protocol::storage::{Result, StorageError};
use serde::Deserialize;
use serde_json::Value;

use super::transport::Reply;
use crate::{permanent, transient};

const DETAIL_CHARACTERS_MAX: usize = 400;

/// Why there is no reply.
pub(super) enum Failure {
    /// The server provably got nothing.
    Unsent(StorageError),
    Unanswered(StorageError),
    TimedOut(StorageError),
}

#[doc(hidden)]
impl From<Failure> for StorageError {
    fn from(failure: Failure) -> Self {
        let (Failure::Unsent(error) | Failure::Unanswered(error) | Failure::TimedOut(error)) =
            failure;
        error
    }
}

/// What no message may show, as given and as a form encodes it.
#[derive(Clone, Default)]
pub(super) struct Secrets(Vec<String>);

impl<'a> Extend<&'a str> for Secrets {
    fn extend<T: IntoIterator<Item = &'a str>>(&mut self, secrets: T) {
        for secret in secrets.into_iter().map(str::trim).filter(|secret| !secret.is_empty()) {
            self.0.push(secret.into());
            self.0.push(url::form_urlencoded::byte_serialize(secret.as_bytes()).collect());
        }
        // Longest first, as one may be part of another.
        self.0.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    }
}

impl Secrets {
    /// Makes a server's text fit to show: short, with no control code and no secret. A URL with a
    /// user or a query may hold one that we do not know.
    pub(super) fn scrub(&self, text: &str) -> String {
        let hidden = "(hidden)";
        let text = self.0.iter().fold(text.to_owned(), |text, secret| text.replace(secret, hidden));
        let is_suspect = |word: &str| word.contains("://") && word.contains(['@', '?']);
        let words =
            text.split_whitespace().map(|word| if is_suspect(word) { hidden } else { word });
        let text = words.take(DETAIL_CHARACTERS_MAX).collect::<Vec<_>>().join(" ");
        text.chars().filter(|it| !it.is_control()).take(DETAIL_CHARACTERS_MAX).collect()
    }
}

/// Whether the same request may succeed later.
pub(super) fn may_pass(status: StatusCode) -> bool {
    matches!(status.as_u16(), 408 | 429 | 500 | 502..=504 | 520..)
}

impl Reply {
    /// The body. A message tells only where it is wrong, since the parser's own would quote it.
    pub(super) fn parse<'a, T: Deserialize<'a>>(&'a self, server: &str) -> Result<T> {
        serde_json::from_slice(&self.body).map_err(|error| {
            permanent(format!(
                "{server} sent a reply that is not the JSON of Iceberg's REST protocol (at line {}, \
                 column {}); check its URL",
                error.line(),
                error.column()
            ))
        })
    }

    /// The type and the message of an error, as Iceberg, OAuth2 or AWS's gateway sends it.
    fn complaint(&self) -> Option<[String; 2]> {
        let body: Value = serde_json::from_slice(&self.body).ok()?;
        let parts = match &body["error"] {
            error @ Value::Object(_) => [&error["type"], &error["message"]],
            error @ Value::String(_) => [error, &body["error_description"]],
            _ => [&body["__type"], body.get("message").or(body.get("Message"))?],
        };
        Some(parts.map(|part| part.as_str().unwrap_or_default().to_owned()))
    }

    /// Whether the catalog says that a table or its namespace is absent. A 404 also comes from some
    /// other server, for a wrong prefix, and for a table whose metadata file is lost.
    pub(super) fn is_absent(&self) -> bool {
        // Servers differ in what they call an absent table, so the others are left out instead.
        let is_about_table = |kind: &str| {
            kind != "NotFoundException" && !kind.to_ascii_lowercase().contains("warehouse")
        };
        self.status == StatusCode::NOT_FOUND
            && serde_json::from_slice::<Value>(&self.body)
                .is_ok_and(|body| body["error"]["type"].as_str().is_some_and(is_about_table))
    }

    /// The status and what the server says of it. Any body but an error's is left out.
    pub(super) fn summary(&self, secrets: &Secrets) -> String {
        let parts = self.complaint().into_iter().flatten().filter(|part| !part.is_empty());
        let said: String = parts.map(|part| format!(": {}", secrets.scrub(&part))).collect();
        format!("HTTP {}{said}", self.status.as_u16())
    }

    /// The error for a reply that is no success. `action` reads as in "load db.trips".
    pub(super) fn error(&self, server: &str, action: &str, secrets: &Secrets) -> StorageError {
        let advice = match self.status.as_u16() {
            300..=399 => {
                "only a read is redirected, and only within one server, so give the URL that \
                 this one leads to"
            }
            401 | 419 => "check the catalog's option token or credential, or its keys for signing",
            403 => "check who you are logged in as, and grant that user the right",
            404 if self.is_absent() => "check the table's name, and that it was not dropped",
            404 | 405 => "check the catalog's URL and its option warehouse",
            409 => "another writer may have come first, so try again",
            _ if may_pass(self.status) => "try again later",
            _ => "see the catalog's log",
        };
        let summary = self.summary(secrets);
        let message = format!("{server} was asked to {action}, and answered {summary}; {advice}");
        if may_pass(self.status) || self.status == StatusCode::CONFLICT {
            transient(message)
        } else {
            permanent(message)
        }
    }
}
