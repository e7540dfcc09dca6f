//! A connection to PostgreSQL that outlives the server's restarts.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep, timeout};
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Row};

use super::address::Address;
use super::failure;
use crate::databases::Role;
use crate::error::{ErrorKind, Result};
use crate::settings::Settings;

const RECONNECT_INTERVAL: Duration = Duration::from_millis(100);
/// Whatever the server's defaults, a commit waits for a rival, and when it returns it is on the
/// disk of the server and of its synchronous standbys. Only `remote_apply` waits for more.
const SET_UP: &str = "
    SELECT set_config('statement_timeout', $1, false),
           set_config('default_transaction_isolation', 'read committed', false),
           set_config('synchronous_commit', CASE current_setting('synchronous_commit')
               WHEN 'remote_apply' THEN 'remote_apply' ELSE 'on' END, false)";

/// Holds one connection, from its first call on, and makes a new one when that is lost.
pub struct PostgresConnection {
    role: Role,
    address: Address,
    timeout: Duration,
    link: Mutex<Link>,
}

#[derive(Default)]
struct Link {
    session: Option<Arc<Session>>,
    /// When the first and the last of the failures to connect in a row were.
    outage: Option<(Instant, Instant)>,
}

pub(super) struct Session {
    pub(super) client: Client,
    connection: AbortHandle,
    is_broken: AtomicBool,
    /// The schema that each of a coordinator's tables was found in, by its id.
    pub(super) schemas: Mutex<BTreeMap<String, String>>,
}

impl Drop for Session {
    fn drop(&mut self) {
        // Otherwise it ends by itself, and says goodbye.
        if *self.is_broken.get_mut() {
            self.connection.abort();
        }
    }
}

/// A name in quotes, to stand in a statement.
pub fn identifier(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

impl PostgresConnection {
    /// The database at `postgres://USER@HOST:PORT/DATABASE`. Nothing is sent yet.
    pub fn new(role: Role, url: &str, settings: &Settings) -> Result<Self> {
        let address = Address::parse(role, url, settings)?;
        Ok(Self { role, address, timeout: settings.timeout, link: Mutex::default() })
    }

    /// The URL without its password.
    pub fn url(&self) -> &str {
        &self.address.url
    }

    /// The schema that the URL or the settings name.
    pub fn schema(&self) -> Option<&str> {
        self.address.schema.as_deref()
    }

    /// Sends one statement, once, and returns its rows when it has committed.
    pub async fn query(&self, statement: &str, values: &[&str]) -> Result<Vec<Row>> {
        let session = self.session().await?;
        let values = values.iter().map(|text| (text as &(dyn ToSql + Sync), Type::TEXT));
        let values: Vec<_> = values.collect();
        let failed = |error| failure::of_statement(self.role, self.url(), &error);
        let sent = async { session.client.query_typed(statement, &values).await.map_err(failed) };
        self.in_time(&session, sent).await
    }

    /// Runs statements without parameters as one transaction.
    pub async fn execute(&self, statements: &str) -> Result<()> {
        let session = self.session().await?;
        let failed = |error| failure::of_statement(self.role, self.url(), &error);
        let sent = async { session.client.batch_execute(statements).await.map_err(failed) };
        self.in_time(&session, sent).await
    }

    /// Awaits what was `sent`, and gives up the session if no answer comes.
    pub(super) async fn in_time<T>(
        &self,
        session: &Session,
        sent: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        // The server's own limit comes first, because its answer leaves no doubt.
        let answer = timeout(self.timeout + self.timeout / 4, sent).await;
        let timed_out = |_| Err(failure::unanswered(self.role, self.url(), "timed out"));
        let answer = answer.unwrap_or_else(timed_out);
        if answer.as_ref().is_err_and(|error| error.kind() == ErrorKind::Unknown) {
            session.is_broken.store(true, Ordering::Relaxed);
        }
        answer
    }

    /// Waits for a server that is down, but only once for each outage: callers try again too, and
    /// should soon hear of one that stays down.
    pub(super) async fn session(&self) -> Result<Arc<Session>> {
        let mut link = self.link.lock().await;
        let is_sound =
            |it: &Arc<Session>| !it.client.is_closed() && !it.is_broken.load(Ordering::Relaxed);
        if let Some(session) = link.session.clone().filter(is_sound) {
            return Ok(session);
        }
        let outage = link.outage.filter(|(_, last)| last.elapsed() < self.timeout);
        let began = outage.map_or_else(Instant::now, |(first, _)| first);
        loop {
            let limit = self.timeout.saturating_sub(began.elapsed()).max(self.timeout / 4);
            let connected = timeout(limit, self.connect()).await;
            let timed_out =
                |_| Err(failure::unreachable(self.role, self.url(), "connecting timed out"));
            match connected.unwrap_or_else(timed_out) {
                Ok(session) => {
                    *link = Link { session: Some(session.clone()), outage: None };
                    return Ok(session);
                }
                Err(error) if error.kind() == ErrorKind::Retryable => {
                    *link = Link { session: None, outage: Some((began, Instant::now())) };
                    if began.elapsed() >= self.timeout {
                        return Err(error);
                    }
                    sleep(RECONNECT_INTERVAL).await;
                }
                Err(error) => return Err(error),
            }
        }
    }

    async fn connect(&self) -> Result<Arc<Session>> {
        let failed = |error| failure::of_connection(self.role, self.url(), &error);
        let tls = self.address.trust.connector()?;
        let (client, connection) = self.address.config.connect(tls).await.map_err(failed)?;
        let connection = tokio::spawn(connection).abort_handle();
        let mut session =
            Session { client, connection, is_broken: true.into(), schemas: Mutex::default() };
        let limit = self.timeout.as_millis().to_string();
        session.client.query_typed(SET_UP, &[(&limit, Type::TEXT)]).await.map_err(failed)?;
        session.is_broken = false.into();
        Ok(Arc::new(session))
    }
}

impl fmt::Debug for PostgresConnection {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("PostgresConnection").field(&self.address.url).finish()
    }
}
