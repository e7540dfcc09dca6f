//! The SQL catalog in a PostgreSQL database.
//!
//! Its tables are in the schema that the URL or an option names, or else wherever the user's
//! `search_path` leads, as for pyiceberg and Java.

use async_trait::async_trait;
use lakelatch_coordinator::Error;
use lakelatch_coordinator::databases::{PostgresConnection, Role, identifier};
use lakelatch_protocol::storage::Result;

use super::{Column, Database, SqlCatalog, failed, settings};
use crate::options::Options;

const OPTIONS: [&str; 7] =
    ["name", "warehouse", "timeout", "user", "password", "schema", "sslrootcert"];
const COLUMNS: &str = "
    SELECT attname::text FROM pg_catalog.pg_attribute
    WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped";
const FIND_SCHEMA: &str = "SELECT nspname::text FROM pg_catalog.pg_namespace WHERE nspname = $1";
/// `CREATE TABLE IF NOT EXISTS` can fail in a race. The number spells "iceberg".
const LOCK: &str = "SELECT pg_advisory_xact_lock(29664159648281191);";

pub(crate) fn connect(url: &str, options: &Options) -> Result<SqlCatalog> {
    let settings = settings("PostgreSQL", options, &OPTIONS)?;
    let connection = PostgresConnection::new(Role::Catalog, url, &settings).map_err(failed)?;
    Ok(SqlCatalog::new(connection, options))
}

fn qualify(connection: &PostgresConnection, statement: &str) -> String {
    let schema = connection.schema().map(|name| identifier(name) + ".");
    statement.replace("{schema}", &schema.unwrap_or_default())
}

#[async_trait]
impl Database for PostgresConnection {
    fn url(&self) -> &str {
        self.url()
    }

    async fn columns(&self, table: &str) -> Result<Column, Error> {
        self.read(COLUMNS, &[&(qualify(self, "{schema}") + table)]).await
    }

    async fn create(&self, statements: &str) -> Result<(), Error> {
        let mut script = LOCK.to_owned();
        // Creating a schema needs a right on the database even if the schema is there.
        if let Some(name) = self.schema()
            && self.read(FIND_SCHEMA, &[name]).await?.is_empty()
        {
            script += &format!("CREATE SCHEMA IF NOT EXISTS {};", identifier(name));
        }
        self.execute(&(script + &qualify(self, statements))).await
    }

    async fn read(&self, statement: &str, values: &[&str]) -> Result<Column, Error> {
        let rows = self.query(&qualify(self, statement), values).await?;
        Ok(rows.iter().map(|row| row.try_get(0).ok()).collect())
    }

    async fn write(&self, statement: &str, values: &[&str]) -> Result<Column, Error> {
        self.read(statement, values).await
    }
}
