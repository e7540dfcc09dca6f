//! A coordinator in a PostgreSQL database.
//!
//! Each step is one statement, so a client that stalls holds no lock, and one connection carries
//! any number of calls at once.

mod address;
mod failure;
mod schemas;
mod tls;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::Mutex;
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep, timeout};
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Row};

use self::address::Address;
use self::schemas::{TableSearch, qualify};
use crate::error::{ErrorKind, Result};
use crate::settings::Settings;
use crate::sql::{Database, Statement, Value};

const RECONNECT_INTERVAL: Duration = Duration::from_millis(100);
/// Whatever the server's defaults, a commit waits for a rival, and when it returns it is on the
/// disk of the server and of its synchronous standbys. Only `remote_apply` waits for more.
const SET_UP: &str = "
    SELECT set_config('statement_timeout', $1, false),
           set_config('default_transaction_isolation', 'read committed', false),
           set_config('synchronous_commit', CASE current_setting('synchronous_commit')
               WHEN 'remote_apply' THEN 'remote_apply' ELSE 'on' END, false)";

/// A [`CommitCoordinator`](crate::CommitCoordinator) for writers on any number of hosts.
///
/// The first registration creates its tables. It holds one connection, from its first call on, and
/// makes a new one when that is lost.
pub(crate) struct PostgresCoordinator {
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

struct Session {
    client: Client,
    connection: AbortHandle,
    is_broken: AtomicBool,
    /// The schema that each table was found in, by its id.
    schemas: Mutex<BTreeMap<String, String>>,
}

impl Drop for Session {
    fn drop(&mut self) {
        // Otherwise it ends by itself, and says goodbye.
        if *self.is_broken.get_mut() {
            self.connection.abort();
        }
    }
}

impl PostgresCoordinator {
    /// The coordinator at `postgres://USER@HOST:PORT/DATABASE`, which may have the parameters
    /// `schema`, `sslmode` and `sslrootcert`.
    ///
    /// The password comes from the URL, or else `settings`, or else `PGPASSWORD`.
    pub(crate) fn new(url: &str, settings: &Settings) -> Result<Self> {
        let address = Address::parse(url, settings)?;
        Ok(Self { address, timeout: settings.timeout, link: Mutex::default() })
    }

    /// Waits for a server that is down, but only once for each outage: callers try again too, and
    /// should soon hear of one that stays down.
    async fn session(&self) -> Result<Arc<Session>> {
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
            let timed_out = |_| Err(failure::unreachable(self.name(), "connecting timed out"));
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
        let failed = |error| failure::of_connection(self.name(), &error);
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

    /// The tables may be upgraded, moved or dropped at any time. A statement then fails, or does
    /// nothing and returns no row, and only a new search for them tells why.
    async fn send_checked(
        &self,
        session: &Session,
        statement: Statement,
        values: &[Value],
    ) -> Result<Vec<Row>> {
        let client = &session.client;
        let search =
            TableSearch { client, url: self.name(), named: self.address.schema.as_deref() };
        // Every statement but a registration has its table's id first.
        let id = match values.first() {
            Some(Value::Text(id)) if !matches!(statement, Statement::First(_)) => id,
            _ => {
                return self
                    .send(client, &search.for_registration().await?, statement, values)
                    .await;
            }
        };
        let known = session.schemas.lock().await.get(id).cloned();
        let mut unexplained = None;
        if let Some(schema) = known {
            match self.send(client, &schema, statement, values).await {
                // An update that does nothing is followed by a read.
                Ok(rows) if !rows.is_empty() || matches!(statement, Statement::Guarded { .. }) => {
                    return Ok(rows);
                }
                Err(error) if error.kind() != ErrorKind::Fatal => return Err(error),
                rows => unexplained = Some((schema, rows)),
            }
        }
        let schema = search.for_table(id).await?;
        session.schemas.lock().await.insert(id.clone(), schema.clone());
        match unexplained {
            Some((tried, rows)) if tried == schema => rows,
            _ => self.send(client, &schema, statement, values).await,
        }
    }

    async fn send(
        &self,
        client: &Client,
        schema: &str,
        statement: Statement,
        values: &[Value],
    ) -> Result<Vec<Row>> {
        let failed = |error| failure::of_statement(self.name(), &error);
        let text = match statement {
            Statement::Read(text) | Statement::Write(text) | Statement::First(text) => text.into(),
            Statement::Guarded { update, then } => {
                format!("WITH updated AS ({update}), done AS ({then}) SELECT id FROM updated")
            }
        };
        let blobs: Vec<_> = values.iter().map(blob).collect();
        let values = values.iter().zip(&blobs).map(|(value, blob)| match value {
            Value::Integer(number) => (number as &(dyn ToSql + Sync), Type::INT8),
            Value::Text(text) => (text as _, Type::TEXT),
            Value::Blob(_) | Value::Null => (blob as _, Type::BYTEA),
        });
        let values: Vec<_> = values.collect();
        // This returns only when the server is ready again, and so has committed.
        client.query_typed(&qualify(&text, schema), &values).await.map_err(failed)
    }
}

fn blob(value: &Value) -> Option<&[u8]> {
    if let Value::Blob(bytes) = value { Some(bytes) } else { None }
}

fn cells(row: &Row) -> Vec<Value> {
    let cell = |index: usize| {
        let value = match *row.columns()[index].type_() {
            Type::INT8 => row.try_get(index).map(Value::Integer),
            Type::TEXT => row.try_get(index).map(Value::Text),
            _ => row.try_get(index).map(|bytes: Vec<u8>| Value::Blob(bytes.into())),
        };
        value.unwrap_or(Value::Null)
    };
    (0..row.len()).map(cell).collect()
}

#[async_trait]
impl Database for PostgresCoordinator {
    fn name(&self) -> &str {
        &self.address.url
    }

    async fn run(&self, statement: Statement, values: Vec<Value>) -> Result<Vec<Vec<Value>>> {
        let session = self.session().await?;
        // The server's own limit comes first, because its answer leaves no doubt.
        let limit = self.timeout + self.timeout / 4;
        let sent = timeout(limit, self.send_checked(&session, statement, &values)).await;
        let rows = sent.unwrap_or_else(|_| Err(failure::unanswered(self.name(), "timed out")));
        if rows.as_ref().is_err_and(|error| error.kind() == ErrorKind::Unknown) {
            session.is_broken.store(true, Ordering::Relaxed);
        }
        Ok(rows?.iter().map(cells).collect())
    }
}

impl fmt::Debug for PostgresCoordinator {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("PostgresCoordinator").field(&self.address.url).finish()
    }
}
