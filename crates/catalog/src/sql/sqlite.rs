//! The SQL catalog in a SQLite file, for the processes of one host.

use std::path::Path;

use async_trait::async_trait;
use lakelatch_coordinator::Error;
use lakelatch_coordinator::databases::{Access, Role, SqliteFile};
use lakelatch_protocol::storage::Result;
use rusqlite::{Connection, params_from_iter};

use super::{Column, Database, SqlCatalog, failed, settings};
use crate::options::Options;
use crate::permanent;

const OPTIONS: [&str; 3] = ["name", "warehouse", "timeout"];

/// `rest` is what follows `sqlite:`.
pub(crate) fn connect(rest: &str, options: &Options) -> Result<SqlCatalog> {
    let settings = settings("SQLite", options, &OPTIONS)?;
    // As pyiceberg reads it: after three slashes comes the path, so an absolute one makes four.
    let path = rest.strip_prefix("///").unwrap_or(rest);
    if path.starts_with("//") || path.contains('?') {
        return Err(permanent(
            "a SQLite catalog's URL is sqlite:PATH or sqlite:///PATH, with no host or parameter",
        ));
    }
    let file = SqliteFile::new(Role::Catalog, Path::new(path), &settings).map_err(failed)?;
    Ok(SqlCatalog::new(file, options))
}

/// A missing file has no rows.
async fn query(
    file: &SqliteFile,
    access: Access,
    statement: &str,
    values: &[&str],
) -> Result<Column, Error> {
    let statement = statement.replace("{schema}", "").replace('$', "?");
    let values: Vec<String> = values.iter().map(|&value| value.into()).collect();
    let work = move |connection: &Connection| {
        let mut statement = connection.prepare(&statement)?;
        statement.query_map(params_from_iter(&values), |row| row.get(0))?.collect()
    };
    Ok(file.transact(access, work).await?.unwrap_or_default())
}

#[async_trait]
impl Database for SqliteFile {
    fn url(&self) -> &str {
        self.url()
    }

    async fn columns(&self, table: &str) -> Result<Column, Error> {
        self.read("SELECT name FROM pragma_table_info($1)", &[table]).await
    }

    async fn create(&self, statements: &str) -> Result<(), Error> {
        let statements = statements.replace("{schema}", "");
        let work = move |connection: &Connection| connection.execute_batch(&statements);
        self.transact(Access::Create, work).await.map(drop)
    }

    async fn read(&self, statement: &str, values: &[&str]) -> Result<Column, Error> {
        query(self, Access::Read, statement, values).await
    }

    async fn write(&self, statement: &str, values: &[&str]) -> Result<Column, Error> {
        query(self, Access::Write, statement, values).await
    }
}
