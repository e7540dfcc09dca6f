//! A coordinator in a PostgreSQL database.
//!
//! Each step is one statement, so a client that stalls holds no lock, and one connection carries
//! any number of calls at once.

mod address;
pub(crate) mod connection;
mod failure;
mod schemas;
mod tls;

use async_trait::async_trait;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Row};

use self::connection::{PostgresConnection, Session};
use self::schemas::{TableSearch, qualify};
use crate::databases::Role;
use crate::error::{ErrorKind, Result};
use crate::settings::Settings;
use crate::sql::{Database, Statement, Value};

/// A [`CommitCoordinator`](crate::CommitCoordinator) for writers on any number of hosts.
///
/// The first registration creates its tables.
#[derive(Debug)]
pub(crate) struct PostgresCoordinator(PostgresConnection);

impl PostgresCoordinator {
    /// The coordinator at `postgres://USER@HOST:PORT/DATABASE`, which may have the parameters
    /// `schema`, `sslmode` and `sslrootcert`.
    ///
    /// The password comes from the URL, or else `settings`, or else `PGPASSWORD`.
    pub(crate) fn new(url: &str, settings: &Settings) -> Result<Self> {
        PostgresConnection::new(Role::Coordinator, url, settings).map(Self)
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
        let search = TableSearch { client, url: self.name(), named: self.0.schema() };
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
        let failed = |error| failure::of_statement(Role::Coordinator, self.name(), &error);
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
        self.0.url()
    }

    async fn run(&self, statement: Statement, values: Vec<Value>) -> Result<Vec<Vec<Value>>> {
        let session = self.0.session().await?;
        let sent = self.send_checked(&session, statement, &values);
        Ok(self.0.in_time(&session, sent).await?.iter().map(cells).collect())
    }
}
