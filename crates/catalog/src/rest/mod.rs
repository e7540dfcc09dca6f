//! A catalog that speaks Iceberg's REST protocol.

mod client;
mod config;
mod failure;
mod oauth;
mod settings;
mod sigv4;
mod table;
mod transport;

use std::collections::BTreeSet;
use std::fmt;
use std::num::NonZeroUsize;
use std::sync::{Mutex, MutexGuard, PoisonError};

use async_trait::async_trait;
use http::Method;
use http::header::{AUTHORIZATION, IF_NONE_MATCH};
use lakelatch_protocol::storage::{Put, Result};
use lru::LruCache;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use self::client::{Answer, Client, post};
use self::config::Config;
use self::failure::Failure;
use self::settings::Settings;
use self::table::Table;
use self::transport::Request;
use crate::name::TableName;
use crate::options::Options;
use crate::service::{Loaded, Service};
use crate::{permanent, transient};

const TABLES_KEPT: NonZeroUsize = NonZeroUsize::new(64).unwrap();
const PAGES_MAX: usize = 100_000;

pub(crate) struct RestCatalog {
    client: Client,
    config: OnceCell<Config>,
    /// Replies may arrive out of order, which does no harm: each tag is kept with its own metadata.
    tables: Mutex<LruCache<TableName, Table>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Page {
    identifiers: Option<Vec<Identifier>>,
    next_page_token: Option<String>,
}

#[derive(Deserialize)]
struct Identifier {
    name: String,
}

impl RestCatalog {
    pub(crate) fn new(url: &str, options: &Options) -> Result<Self> {
        let client = Client::new(Settings::new(url, options)?);
        Ok(Self { client, config: OnceCell::new(), tables: Mutex::new(LruCache::new(TABLES_KEPT)) })
    }

    async fn config(&self) -> Result<&Config> {
        self.config.get_or_try_init(|| Config::fetch(&self.client)).await
    }

    fn tables(&self) -> MutexGuard<'_, LruCache<TableName, Table>> {
        self.tables.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Reads a table from a success, over what was `known` of it, and keeps it.
    fn keep(&self, name: &TableName, known: Table, answer: &Answer, verb: &str) -> Result<Loaded> {
        let body = self.client.parse(answer, &format!("{verb} {name}"))?;
        let table = known.updated(&body, &answer.reply);
        let loaded = table.loaded.clone();
        self.tables().put(name.clone(), table);
        Ok(loaded)
    }

    /// Creates each level, and returns how the last one fared. An outer level may exist and yet be
    /// none of this user's to create.
    async fn create_namespace(&self, config: &Config, namespace: &[String]) -> Result<()> {
        let mut outcome = Ok(());
        for levels in (1..=namespace.len()).map(|depth| &namespace[..depth]) {
            let body = json!({ "namespace": levels, "properties": {} });
            let answer = self.client.send(post(config.namespaces(), &body)).await?;
            let action = format!("create the namespace {}", levels.join("."));
            outcome = match answer.status() {
                200..=299 | 409 => Ok(()),
                _ => Err(self.client.error(&answer, &action)),
            };
        }
        outcome
    }

    /// What to post for a commit, and what is known of the table.
    async fn commit_request(&self, name: &TableName, body: &Value) -> Result<(Request, Table)> {
        let config = self.config().await?;
        let known = self.tables().get(name).cloned();
        let known = known.unwrap_or_else(|| Table::new(config.storage_options.clone()));
        let mut request = post(config.table(name)?, body);
        request.headers.extend(known.token.clone().map(|token| (AUTHORIZATION, token)));
        Ok((request, known))
    }
}

#[async_trait]
impl Service for RestCatalog {
    fn address(&self) -> &str {
        self.client.settings.address()
    }

    async fn load(&self, name: &TableName) -> Result<Option<Loaded>> {
        let config = self.config().await?;
        let mut request = Request::new(Method::GET, config.table(name)?);
        let known = self.tables().get(name).and_then(|it| Some((it.tag()?, it.loaded.clone())));
        request.headers.extend(known.as_ref().map(|(tag, _)| (IF_NONE_MATCH, tag.clone())));
        let answer = self.client.read(request).await?;
        match known {
            Some((_, loaded)) if answer.status() == 304 => Ok(Some(loaded)),
            _ if answer.reply.is_absent() => {
                self.tables().pop(name);
                Ok(None)
            }
            _ => self
                .keep(name, Table::new(config.storage_options.clone()), &answer, "load")
                .map(Some),
        }
    }

    async fn create(&self, name: &TableName, request: Value) -> Result<Option<Loaded>> {
        let Value::Object(mut body) = request else {
            return Err(permanent("the request to create a table must be a JSON object"));
        };
        body.insert("name".into(), name.name.as_str().into());
        let config = self.config().await?;
        // A table that no URL can reach must not be created.
        config.table(name)?;
        let request = post(config.tables(&name.namespace)?, &body.into());
        let mut answer = self.client.send(request.clone()).await?;
        if answer.status() == 404 {
            // If this fails because a rival was first, the table can be created all the same.
            let namespace = self.create_namespace(config, &name.namespace).await;
            answer = self.client.send(request).await?;
            if answer.status() == 404 {
                namespace?;
            }
        }
        if answer.status() == 409 {
            return Ok(None);
        }
        self.keep(name, Table::new(config.storage_options.clone()), &answer, "create").map(Some)
    }

    async fn commit(
        &self,
        name: &TableName,
        requirements: Vec<Value>,
        updates: Vec<Value>,
    ) -> (Put, Option<Loaded>) {
        let identifier = json!({ "namespace": name.namespace, "name": name.name });
        let body =
            json!({ "identifier": identifier, "requirements": requirements, "updates": updates });
        let (request, known) = match self.commit_request(name, &body).await {
            Ok(prepared) => prepared,
            Err(error) => return (Put::Refused(error), None),
        };
        let answer = match self.client.send_once(request).await {
            Ok(answer) => answer,
            Err(Failure::Unsent(error)) => return (Put::Refused(error), None),
            Err(Failure::Unanswered(error) | Failure::TimedOut(error)) => {
                return (Put::Unknown(error), None);
            }
        };
        let is_renewable = known.token.is_some() || self.client.can_log_in();
        // A success without the table may be a proxy's page, and so proves nothing.
        let error = match self.keep(name, known, &answer, "commit to") {
            Ok(loaded) => return (Put::Created, Some(loaded)),
            Err(error) => error,
        };
        let put = match answer.status() {
            // The next request gets a new token, or the next load does.
            401 | 419 if is_renewable => {
                self.tables().pop(name);
                Put::Refused(transient(error.to_string()))
            }
            401 | 403 | 404 | 419 => Put::Refused(error),
            _ => Put::Unknown(error),
        };
        (put, None)
    }

    async fn remove(&self, name: &TableName) -> Result<()> {
        let mut url = self.config().await?.table(name)?;
        url.set_query(Some("purgeRequested=false"));
        self.tables().pop(name);
        let answer = self.client.send(Request::new(Method::DELETE, url)).await?;
        if answer.reply.status.is_success() || answer.reply.is_absent() {
            return Ok(());
        }
        Err(self.client.error(&answer, &format!("drop {name}")))
    }

    async fn list(&self, namespace: &[String]) -> Result<Vec<TableName>> {
        let config = self.config().await?;
        let action = format!("list the tables of {}", namespace.join("."));
        let (mut names, mut tokens, mut token) = (BTreeSet::new(), BTreeSet::new(), String::new());
        while tokens.len() < PAGES_MAX && tokens.insert(token.clone()) {
            let request = Request::new(Method::GET, config.page(namespace, &token)?);
            let answer = self.client.read(request).await?;
            if answer.reply.is_absent() {
                return Ok(Vec::new());
            }
            let page: Page = self.client.parse(&answer, &action)?;
            names.extend(page.identifiers.into_iter().flatten().map(|table| table.name));
            token = page.next_page_token.unwrap_or_default();
            if token.is_empty() {
                let table = |name| TableName { namespace: namespace.into(), name };
                return Ok(names.into_iter().map(table).collect());
            }
        }
        let server = self.client.server();
        Err(permanent(format!(
            "{server} was asked to {action}, and its pages never end; see its log"
        )))
    }
}

impl fmt::Debug for RestCatalog {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("RestCatalog").field(&self.address()).finish()
    }
}
