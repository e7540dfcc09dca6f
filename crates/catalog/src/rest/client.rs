//! Authenticated requests to the catalog, and which of them are sent again.

use std::time::Duration;

use http::header::{AUTHORIZATION, CONTENT_TYPE, LOCATION};
use http::{HeaderValue, Method};
use lakelatch_protocol::storage::{Result, StorageError, StorageErrorKind};
use serde::Deserialize;
use serde_json::Value;
use url::Url;

use super::failure::{Failure, may_pass};
use super::oauth::Login;
use super::settings::Settings;
use super::transport::{Reply, Request, Transport};

/// The waits between the tries of a read. Callers try again too, so these only bridge a hiccup.
const WAITS: [Duration; 2] = [Duration::from_millis(20), Duration::from_millis(200)];
const REDIRECTS_MAX: usize = 3;

pub(super) struct Client {
    pub(super) settings: Settings,
    transport: Transport,
    login: Option<Login>,
}

/// A reply, with the token that its request bore.
pub(super) struct Answer {
    pub(super) reply: Reply,
    authorization: Option<HeaderValue>,
}

impl Answer {
    pub(super) fn status(&self) -> u16 {
        self.reply.status.as_u16()
    }

    /// Iceberg has 419 for a token that has expired.
    pub(super) fn is_unauthorized(&self) -> bool {
        matches!(self.status(), 401 | 419)
    }
}

/// A POST of JSON.
pub(super) fn post(url: Url, body: &Value) -> Request {
    let mut request = Request::new(Method::POST, url);
    request.headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    request.body = body.to_string().into();
    request
}

impl Client {
    pub(super) fn new(settings: Settings) -> Self {
        let transport = Transport::new("catalog", &settings.base, &settings);
        let login = settings.credential.clone().map(|credential| Login::new(credential, &settings));
        Self { settings, transport, login }
    }

    pub(super) fn server(&self) -> &str {
        &self.transport.server
    }

    /// Whether a token that is rejected can be replaced.
    pub(super) fn can_log_in(&self) -> bool {
        self.login.is_some()
    }

    /// Sends a request exactly once, or not at all. A token that it has already stays.
    pub(super) async fn send_once(&self, mut request: Request) -> Result<Answer, Failure> {
        if !request.headers.contains_key(AUTHORIZATION) {
            let token = match &self.login {
                Some(it) => Some(it.authorization(&self.settings).await.map_err(Failure::Unsent)?),
                None => self.settings.token.clone(),
            };
            request.headers.extend(token.map(|token| (AUTHORIZATION, token)));
        }
        for (name, value) in &self.settings.headers {
            request.headers.entry(name).or_insert_with(|| value.clone());
        }
        let authorization = request.headers.get(AUTHORIZATION).cloned();
        if let Some(signer) = &self.settings.signer {
            signer.sign(&mut request).map_err(Failure::Unsent)?;
        }
        let answer = Answer { reply: self.transport.exchange(request).await?, authorization };
        if let (Some(login), Some(token)) = (&self.login, &answer.authorization)
            && answer.is_unauthorized()
        {
            login.reject(token).await;
        }
        Ok(answer)
    }

    /// Sends a request, and once more with a new token if the first is rejected.
    pub(super) async fn send(&self, request: Request) -> Result<Answer, Failure> {
        let answer = self.send_once(request.clone()).await?;
        if answer.is_unauthorized() && self.can_log_in() {
            return self.send_once(request).await;
        }
        Ok(answer)
    }

    /// Sends a request that changes nothing, and so may be repeated and redirected.
    pub(super) async fn read(&self, mut request: Request) -> Result<Answer> {
        let (mut waits, mut redirects) = (WAITS.into_iter(), 0..REDIRECTS_MAX);
        loop {
            let answer = self.send(request.clone()).await;
            if let Some(url) = answer.as_ref().ok().and_then(|it| redirect(&request.url, &it.reply))
                && redirects.next().is_some()
            {
                request.url = url;
                continue;
            }
            let may_pass = match &answer {
                Ok(answer) => may_pass(answer.reply.status),
                Err(Failure::Unsent(error) | Failure::Unanswered(error)) => {
                    error.kind() == StorageErrorKind::Transient
                }
                // It has had the time that the user allows.
                Err(Failure::TimedOut(_)) => false,
            };
            match waits.next().filter(|_| may_pass) {
                Some(wait) => tokio::time::sleep(wait).await,
                None => return Ok(answer?),
            }
        }
    }

    /// The body of a success. `action` reads as in "load db.trips".
    pub(super) fn parse<'a, T: Deserialize<'a>>(
        &self,
        answer: &'a Answer,
        action: &str,
    ) -> Result<T> {
        if !answer.reply.status.is_success() {
            return Err(self.error(answer, action));
        }
        answer.reply.parse(self.server())
    }

    pub(super) fn error(&self, answer: &Answer, action: &str) -> StorageError {
        let mut secrets = self.settings.secrets.clone();
        let authorization = answer.authorization.as_ref().and_then(|value| value.to_str().ok());
        secrets.extend(authorization.and_then(|value| value.split_whitespace().last()));
        answer.reply.error(self.server(), action, &secrets)
    }
}

/// Where a reply sends us, if that is the same server. No other may see our headers.
fn redirect(from: &Url, reply: &Reply) -> Option<Url> {
    let location = reply.headers.get(LOCATION)?.to_str().ok()?;
    let is_redirect = matches!(reply.status.as_u16(), 301..=303 | 307 | 308);
    from.join(location).ok().filter(|to| is_redirect && to.origin() == from.origin())
}
