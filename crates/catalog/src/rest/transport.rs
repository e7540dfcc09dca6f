//! One HTTP exchange with one server: no resend, no redirect, and a limit on time and size.

use std::error::Error;
use std::time::Duration;
use std::{io, iter};

use bytes::Bytes;
use http::{HeaderMap, Method, StatusCode};
use lakelatch_protocol::storage::{Result, StorageError, StorageErrorKind};
use reqwest::{Certificate, redirect, retry};
use tokio::sync::OnceCell;
use url::{Host, Url};

use super::failure::Failure;
use super::settings::Settings;
use crate::options::text;
use crate::{permanent, transient};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Below the five seconds after which many servers close an idle connection. A commit that met
/// such a close would have an unknown outcome.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);

#[derive(Clone)]
pub(super) struct Request {
    pub(super) method: Method,
    pub(super) url: Url,
    pub(super) headers: HeaderMap,
    pub(super) body: Bytes,
}

impl Request {
    pub(super) fn new(method: Method, url: Url) -> Self {
        Self { method, url, headers: HeaderMap::new(), body: Bytes::new() }
    }
}

pub(super) struct Reply {
    pub(super) status: StatusCode,
    pub(super) headers: HeaderMap,
    pub(super) body: Bytes,
}

pub(super) struct Transport {
    /// What messages call the server.
    pub(super) server: String,
    url: Url,
    authorities: Option<String>,
    timeout: Duration,
    reply_size_max: usize,
    /// Made when it is first needed, since it reads certificates.
    client: OnceCell<reqwest::Client>,
}

impl Transport {
    pub(super) fn new(role: &str, url: &Url, settings: &Settings) -> Self {
        Self {
            server: format!("the {role} {:?}", url.as_str().trim_end_matches('/')),
            url: url.clone(),
            authorities: text(&settings.options, "ssl.cabundle").map(str::to_owned),
            timeout: settings.timeout,
            reply_size_max: settings.reply_size_max,
            client: OnceCell::new(),
        }
    }

    fn build(&self) -> Result<reqwest::Client> {
        // reqwest needs a default provider. This fails if the application chose one, which stays.
        #[allow(deprecated, reason = "ring has no post-quantum key exchange; see docs/storage.md")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let mut builder = reqwest::Client::builder()
            .redirect(redirect::Policy::none())
            .retry(retry::never())
            .connect_timeout(CONNECT_TIMEOUT.min(self.timeout / 2))
            .timeout(self.timeout)
            .pool_idle_timeout(IDLE_TIMEOUT);
        if is_loopback(&self.url) {
            builder = builder.no_proxy();
        }
        if let Some(file) = &self.authorities {
            builder = builder.tls_certs_only(authorities(file)?);
        } else if self.url.scheme() == "http" {
            // A machine that only talks to its own catalog may have no root certificates to load.
            builder = builder.tls_certs_only([]);
        }
        builder.build().map_err(|error| {
            permanent(format!(
                "the client for {} cannot be set up: {}; install the system's root certificates, \
                 or give the option ssl.cabundle",
                self.server,
                cause(error)
            ))
        })
    }

    pub(super) async fn exchange(&self, request: Request) -> Result<Reply, Failure> {
        let client = self.client.get_or_try_init(|| async { self.build() }).await;
        let mut builder = client.map_err(Failure::Unsent)?.request(request.method, request.url);
        if !request.body.is_empty() {
            builder = builder.body(request.body);
        }
        let mut response =
            builder.headers(request.headers).send().await.map_err(|it| self.failed(it))?;
        self.check_size(response.content_length().unwrap_or(0))?;
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(|it| self.failed(it))? {
            self.check_size((body.len() + chunk.len()) as u64)?;
            body.extend_from_slice(&chunk);
        }
        let headers = std::mem::take(response.headers_mut());
        Ok(Reply { status: response.status(), headers, body: body.into() })
    }

    fn check_size(&self, size: u64) -> Result<(), Failure> {
        if size <= self.reply_size_max as u64 {
            return Ok(());
        }
        let message = format!(
            "{} sent a reply of more than {} bytes; expire the table's old snapshots, or raise the \
             catalog's option reply-size-max",
            self.server, self.reply_size_max
        );
        Err(Failure::Unanswered(StorageError::new(StorageErrorKind::TooLarge, message)))
    }

    fn failed(&self, error: reqwest::Error) -> Failure {
        let (is_connect, is_timeout) = (error.is_connect(), error.is_timeout());
        let is_tls = causes(&error).any(|cause| cause.is::<rustls::Error>());
        let (server, cause) = (&self.server, cause(error));
        if is_connect && is_tls {
            Failure::Unsent(permanent(format!(
                "TLS with {server} failed: {cause}; check the URL, and for a private authority \
                 give its certificate's file in the option ssl.cabundle"
            )))
        } else if is_connect {
            Failure::Unsent(transient(format!(
                "cannot reach {server}: {cause}; check the URL and that the server is running"
            )))
        } else if is_timeout {
            Failure::TimedOut(transient(format!(
                "{server} gave no answer in {:?}; try again, or raise the catalog's option timeout",
                self.timeout
            )))
        } else {
            let message = format!("the connection to {server} broke: {cause}; try again");
            Failure::Unanswered(transient(message))
        }
    }
}

fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    }
}

fn authorities(file: &str) -> Result<Vec<Certificate>> {
    let unusable = |cause: &dyn std::fmt::Display| {
        permanent(format!("{file:?} cannot be used: {cause}; set ssl.cabundle to a PEM file"))
    };
    let text = std::fs::read(file).map_err(|cause| unusable(&cause))?;
    let certificates = Certificate::from_pem_bundle(&text).ok().filter(|all| !all.is_empty());
    certificates.ok_or_else(|| unusable(&"it holds no certificate"))
}

fn causes(error: &reqwest::Error) -> impl Iterator<Item = &(dyn Error + 'static)> {
    iter::successors(Some(error as &dyn Error), |&error| {
        // An I/O error leaves what it wraps out of the chain.
        match error.downcast_ref::<io::Error>() {
            Some(error) => error.get_ref().map(|inner| inner as &dyn Error),
            None => error.source(),
        }
    })
}

/// The text of the first cause, which has the least of the request in it.
fn cause(error: reqwest::Error) -> String {
    causes(&error.without_url()).last().map(ToString::to_string).unwrap_or_default()
}
