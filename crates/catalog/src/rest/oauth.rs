//! Tokens from OAuth2's grant of client credentials, renewed before they expire.

use std::time::Duration;

use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderValue, Method};
use lakelatch_protocol::storage::{Result, StorageErrorKind};
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::Mutex;
use tokio::time::Instant;
use url::{Url, form_urlencoded};

use super::failure::may_pass;
use super::settings::{Settings, bearer, parse_url};
use super::transport::{Request, Transport};
use crate::options::{Options, text};
use crate::{permanent, transient};

/// A token is renewed when this much of its life is left, or half of it if that is less.
const MARGIN: Duration = Duration::from_secs(300);
const LIFE_MAX: Duration = Duration::from_secs(24 * 3600);

/// What a client logs in with. Only the user names the server that gets it, and never the catalog.
#[derive(Clone)]
pub(super) struct Credential {
    url: Url,
    secret: String,
    form: String,
}

impl Credential {
    pub(super) fn new(base: &Url, options: &Options) -> Result<Option<Self>> {
        let Some(credential) = text(options, "credential") else { return Ok(None) };
        let (id, secret) = match credential.trim().split_once(':') {
            Some((id, secret)) => (Some(id), secret),
            None => (None, credential.trim()),
        };
        let url = match text(options, "oauth2-server-uri") {
            Some(url) => parse_url(url),
            None => parse_url(&format!("{}/v1/oauth/tokens", base.as_str().trim_end_matches('/'))),
        };
        let url = url.ok_or_else(|| {
            permanent("oauth2-server-uri is https://HOST:PORT/PATH, with no user or parameter")
        })?;
        let fields = [
            ("grant_type", Some("client_credentials")),
            ("client_id", id),
            ("client_secret", Some(secret)),
            ("scope", text(options, "scope").or(Some("catalog"))),
            ("audience", text(options, "audience")),
            ("resource", text(options, "resource")),
        ];
        let fields = fields.into_iter().filter_map(|(name, value)| Some((name, value?)));
        let form = form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
        Ok(Some(Self { url, secret: secret.into(), form }))
    }

    pub(super) fn secret(&self) -> &str {
        &self.secret
    }
}

struct Token {
    authorization: HeaderValue,
    /// When it is to be renewed, and when it expires, if that is known.
    times: Option<(Instant, Instant)>,
}

#[derive(Deserialize)]
struct Grant {
    access_token: String,
    /// Some servers send the number as a string.
    #[serde(default)]
    expires_in: Value,
}

pub(super) struct Login {
    credential: Credential,
    transport: Transport,
    /// Locked while a token is fetched, so that many callers fetch one.
    token: Mutex<Option<Token>>,
}

impl Login {
    /// The option `token` is used first, until the catalog rejects it.
    pub(super) fn new(credential: Credential, settings: &Settings) -> Self {
        let transport = Transport::new("OAuth2 server", &credential.url, settings);
        let given =
            settings.token.clone().map(|authorization| Token { authorization, times: None });
        Self { credential, transport, token: Mutex::new(given) }
    }

    pub(super) async fn authorization(&self, settings: &Settings) -> Result<HeaderValue> {
        let mut held = self.token.lock().await;
        let is_fresh = |token: &&Token| token.times.is_none_or(|(due, _)| Instant::now() < due);
        if let Some(token) = held.as_ref().filter(is_fresh) {
            return Ok(token.authorization.clone());
        }
        match (self.fetch(settings).await, held.as_mut()) {
            (Ok(token), _) => Ok(held.insert(token).authorization.clone()),
            // The old one serves while the server is down, and half of what is left passes before
            // the next try.
            (Err(error), Some(Token { authorization, times: Some((due, expiry)) }))
                if error.kind() == StorageErrorKind::Transient && Instant::now() < *expiry =>
            {
                *due = *expiry - expiry.duration_since(Instant::now()) / 2;
                Ok(authorization.clone())
            }
            (Err(error), _) => Err(error),
        }
    }

    /// Drops a token that the catalog has rejected, unless it has been replaced already.
    pub(super) async fn reject(&self, authorization: &HeaderValue) {
        self.token.lock().await.take_if(|token| token.authorization == authorization);
    }

    async fn fetch(&self, settings: &Settings) -> Result<Token> {
        let mut request = Request::new(Method::POST, self.credential.url.clone());
        // The user's headers are meant for the catalog, and may hold its keys.
        if request.url.origin() == settings.base.origin() {
            request.headers = settings.headers.clone();
            request.headers.remove(AUTHORIZATION);
        }
        let form = HeaderValue::from_static("application/x-www-form-urlencoded");
        request.headers.insert(CONTENT_TYPE, form);
        request.body = self.credential.form.clone().into();
        let (server, asked) = (&self.transport.server, Instant::now());
        let reply = self.transport.exchange(request).await?;
        if !reply.status.is_success() {
            let message = format!("{server} gave no token: {}", reply.summary(&settings.secrets));
            return Err(if may_pass(reply.status) {
                transient(message + "; try again later")
            } else {
                permanent(message + "; check the options credential, scope and oauth2-server-uri")
            });
        }
        let grant: Grant = reply.parse(server)?;
        let authorization = bearer(&grant.access_token).ok_or_else(|| {
            permanent(format!("{server} gave a token that cannot stand in a header; see its log"))
        })?;
        let seconds = grant.expires_in.as_f64().or_else(|| grant.expires_in.as_str()?.parse().ok());
        let life = seconds.and_then(|it| Duration::try_from_secs_f64(it).ok());
        let times = life.map(|life| {
            let life = life.min(LIFE_MAX);
            (asked + (life - MARGIN.min(life / 2)), asked + life)
        });
        Ok(Token { authorization, times })
    }
}
