//! Which schema of a database holds the coordinator's tables.
//!
//! A `search_path` differs from user to user, so statements name their schema. It is found in the
//! catalog, which shows every user all schemas, also those that the user may not enter.

use tokio_postgres::Client;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::Type;

use super::connection::identifier;
use super::failure;
use crate::databases::Role;
use crate::error::{Error, Result};
use crate::sql::{CREATE_SCHEMA, READ_SCHEMA, check_schema};

const LIST: &str = "
    SELECT nspname::text, pg_table_is_visible(class.oid),
           has_schema_privilege(space.oid, 'USAGE') AND has_table_privilege(class.oid, 'SELECT')
    FROM pg_catalog.pg_class class JOIN pg_catalog.pg_namespace space ON space.oid = relnamespace
    WHERE relname = 'lakelatch_schema' AND relkind IN ('r', 'p', 'v') AND relpersistence <> 't'
    ORDER BY 1";
const MAY_REGISTER: &str = "SELECT 1 WHERE has_table_privilege($1, 'INSERT')";
const KNOWS_TABLE: &str = "SELECT 1 FROM lakelatch_tables WHERE id = $1";
/// The schema to create the tables in, and whether it exists.
const TARGET: &str = "
    SELECT name, EXISTS (SELECT 1 FROM pg_catalog.pg_namespace WHERE nspname = name)
    FROM coalesce($1, current_schema()::text, 'public') AS name";
/// `CREATE TABLE IF NOT EXISTS` can fail in a race. The number spells "lakelatc".
const LOCK: &str = "SELECT pg_advisory_xact_lock(7809641312191345763);";

/// A schema that has the coordinator's tables.
struct Candidate {
    name: String,
    /// Whether it is the one that was named, or else the one that the `search_path` leads to.
    is_preferred: bool,
    is_permitted: bool,
}

/// Looks for the tables over one connection.
pub(super) struct TableSearch<'a> {
    pub(super) client: &'a Client,
    pub(super) url: &'a str,
    /// The schema that the URL or the client's settings name.
    pub(super) named: Option<&'a str>,
}

/// The statement with `schema` before each of our tables.
pub(super) fn qualify(statement: &str, schema: &str) -> String {
    statement.replace("lakelatch_", &format!("{}.lakelatch_", identifier(schema)))
}

fn names<'a>(candidates: impl IntoIterator<Item = &'a Candidate>) -> String {
    Vec::from_iter(candidates.into_iter().map(|it| format!("{:?}", it.name))).join(" or ")
}

impl TableSearch<'_> {
    fn failed(&self, error: &tokio_postgres::Error) -> Error {
        failure::of_statement(Role::Coordinator, self.url, error)
    }

    async fn candidates(&self) -> Result<Vec<Candidate>> {
        let rows = self.client.query_typed(LIST, &[]).await.map_err(|it| self.failed(&it))?;
        let candidates = rows.iter().map(|row| {
            let name: String = row.try_get(0)?;
            // A table that is dropped meanwhile gives nulls.
            let flag = |index: usize| row.try_get(index).map(|it: Option<bool>| it == Some(true));
            let is_preferred = self.named.map_or(flag(1)?, |named| named == name);
            Ok(Candidate { name, is_preferred, is_permitted: flag(2)? })
        });
        candidates.collect::<Result<_, _>>().map_err(|it| self.failed(&it))
    }

    /// Whether a query with one argument gives a row, unless the user may not ask it.
    async fn holds(&self, query: &str, argument: &str) -> Result<Option<bool>> {
        match self.client.query_typed(query, &[(&argument, Type::TEXT)]).await {
            Ok(rows) => Ok(Some(!rows.is_empty())),
            Err(error) if error.code() == Some(&SqlState::INSUFFICIENT_PRIVILEGE) => Ok(None),
            // A later release may have other tables, which the version then explains.
            Err(error) if error.code() == Some(&SqlState::UNDEFINED_TABLE) => Ok(Some(false)),
            Err(error) => Err(self.failed(&error)),
        }
    }

    /// Fails unless `schema` has the version that our statements are for.
    async fn checked(&self, schema: &str) -> Result<String> {
        let row = self.client.query_typed_one(&qualify(READ_SCHEMA, schema), &[]).await;
        check_schema(self.url, row.and_then(|row| row.try_get(0)).map_err(|it| self.failed(&it))?)?;
        Ok(schema.into())
    }

    /// The schema for a new registration: the preferred one, or else the only one that the user may
    /// write to. Otherwise the tables are created.
    pub(super) async fn for_registration(&self) -> Result<String> {
        let candidates = self.candidates().await?;
        if let Some(preferred) = candidates.iter().find(|it| it.is_preferred) {
            return self.checked(&preferred.name).await;
        }
        let mut usable = Vec::new();
        for candidate in candidates.iter().filter(|it| it.is_permitted && self.named.is_none()) {
            let table = qualify("lakelatch_tables", &candidate.name);
            if self.holds(MAY_REGISTER, &table).await? == Some(true) {
                usable.push(candidate);
            }
        }
        match usable[..] {
            [only] => self.checked(&only.name).await,
            _ => self.checked(&self.create().await?).await,
        }
    }

    async fn create(&self) -> Result<String> {
        let create = async {
            let row = self.client.query_typed_one(TARGET, &[(&self.named, Type::TEXT)]).await?;
            let (name, exists): (String, bool) = (row.try_get(0)?, row.try_get(1)?);
            // This needs a right on the database even if the schema is there.
            let schema = format!("CREATE SCHEMA IF NOT EXISTS {};", identifier(&name));
            let statements =
                [LOCK, if exists { "" } else { &schema }, &qualify(CREATE_SCHEMA, &name)];
            self.client.batch_execute(&statements.concat()).await?;
            Ok(name)
        };
        create.await.map_err(|it| self.failed(&it))
    }

    /// The schema in which the table with this `id` is registered. If it is certain that none knows
    /// the table, any is returned, whose answer then says so.
    pub(super) async fn for_table(&self, id: &str) -> Result<String> {
        let candidates = self.candidates().await?;
        let (mut knowing, mut closed) = (Vec::new(), Vec::new());
        for candidate in &candidates {
            let query = qualify(KNOWS_TABLE, &candidate.name);
            match if candidate.is_permitted { self.holds(&query, id).await? } else { None } {
                Some(true) if candidate.is_preferred => return self.checked(&candidate.name).await,
                Some(true) => knowing.push(candidate),
                Some(false) => {}
                None => closed.push(candidate),
            }
        }
        let advice = match (&knowing[..], &closed[..]) {
            ([only], _) if self.named.is_none() => return self.checked(&only.name).await,
            ([], []) => {
                let Some(any) = candidates.iter().max_by_key(|it| it.is_preferred) else {
                    return check_schema(self.url, None).map(|()| String::new());
                };
                return self.checked(&any.name).await;
            }
            ([], _) => format!(
                "has its tables in the schema {}, which this user may not read; grant USAGE on the \
                 schema, and SELECT, INSERT, UPDATE and DELETE on its tables named lakelatch_*",
                names(closed)
            ),
            _ => format!(
                "knows this table in the schema {}; name the one that its writers use in the storage \
                 option coordinator.schema, and make sure that it is no old copy",
                names(knowing)
            ),
        };
        Err(Error::fatal(format_args!("the coordinator {:?} {advice}", self.url)))
    }
}
