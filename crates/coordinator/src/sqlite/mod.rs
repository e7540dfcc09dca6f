//! A coordinator in a SQLite file.

pub(crate) mod file;
#[cfg(any(target_os = "linux", target_os = "macos"))]
mod lock;

use std::path::Path;

use async_trait::async_trait;
use bytes::Bytes;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, params_from_iter};

use self::file::{Access, SqliteFile};
use crate::databases::Role;
use crate::error::Result;
use crate::registry::lost;
use crate::settings::Settings;
use crate::sql::{CREATE_SCHEMA, Database, READ_SCHEMA, Statement, Value, check_schema};

/// A [`CommitCoordinator`](crate::CommitCoordinator) for the processes of one host.
///
/// The first registration creates the file. For any other call, a missing file is an error.
#[derive(Clone, Debug)]
pub(crate) struct SqliteCoordinator(SqliteFile);

impl SqliteCoordinator {
    /// The coordinator in the file at `path`, which is made absolute now.
    pub(crate) fn new(path: impl AsRef<Path>, settings: &Settings) -> Result<Self> {
        SqliteFile::new(Role::Coordinator, path.as_ref(), settings).map(Self)
    }

    /// The inner error is a refusal of the file's schema, before anything was written.
    fn execute(
        &self,
        connection: &Connection,
        statement: Statement,
        values: &[Value],
    ) -> rusqlite::Result<Result<Vec<Vec<Value>>>> {
        let mut version = schema_version(connection)?;
        if matches!(statement, Statement::First(_)) && version.is_none() {
            connection.execute_batch(&CREATE_SCHEMA.replace("BYTEA", "BLOB"))?;
            version = schema_version(connection)?;
        }
        if let Err(refusal) = check_schema(self.name(), version) {
            return Ok(Err(refusal));
        }
        let rows = match statement {
            Statement::Read(text) | Statement::Write(text) | Statement::First(text) => {
                query(connection, text, values)?
            }
            Statement::Guarded { update, then } => {
                let updated = query(connection, update, values)?;
                if !updated.is_empty() {
                    let then = format!("WITH updated (id) AS (VALUES ($1)) {then}");
                    query(connection, &then, values)?;
                }
                updated
            }
        };
        Ok(Ok(rows))
    }
}

fn schema_version(connection: &Connection) -> rusqlite::Result<Option<i64>> {
    let is_there = "SELECT count(*) FROM sqlite_schema WHERE name = 'lakelatch_schema'";
    if connection.query_row(is_there, [], |row| row.get(0))? {
        connection.query_row(READ_SCHEMA, [], |row| row.get(0))
    } else {
        Ok(None)
    }
}

fn query(
    connection: &Connection,
    text: &str,
    values: &[Value],
) -> rusqlite::Result<Vec<Vec<Value>>> {
    let mut statement = connection.prepare(&text.replace('$', "?"))?;
    let values = values.iter().take(statement.parameter_count()).map(|value| match value {
        Value::Null => ValueRef::Null,
        Value::Integer(number) => ValueRef::Integer(*number),
        Value::Text(text) => ValueRef::Text(text.as_bytes()),
        Value::Blob(bytes) => ValueRef::Blob(bytes),
    });
    let columns = 0..statement.column_count();
    let cell = |cell: ValueRef<'_>| match cell {
        ValueRef::Integer(number) => Value::Integer(number),
        ValueRef::Text(text) => Value::Text(String::from_utf8_lossy(text).into()),
        ValueRef::Blob(bytes) => Value::Blob(Bytes::copy_from_slice(bytes)),
        ValueRef::Null | ValueRef::Real(_) => Value::Null,
    };
    let rows = statement.query_map(params_from_iter(values), |row| {
        columns.clone().map(|column| row.get_ref(column).map(cell)).collect()
    })?;
    rows.collect()
}

#[async_trait]
impl Database for SqliteCoordinator {
    fn name(&self) -> &str {
        self.0.url()
    }

    async fn run(&self, statement: Statement, values: Vec<Value>) -> Result<Vec<Vec<Value>>> {
        let access = match statement {
            Statement::Read(_) => Access::Read,
            Statement::Write(_) | Statement::Guarded { .. } => Access::Write,
            Statement::First(_) => Access::Create,
        };
        let this = self.clone();
        let work = move |connection: &Connection| this.execute(connection, statement, &values);
        self.0.transact(access, work).await?.unwrap_or_else(|| {
            Err(lost(self.name(), "is missing (if it has moved with the table, move that back)"))
        })
    }
}
