//! `alter`.

use clap::{ArgGroup, Args};
use lakelatch::{Alteration, Altered};
use serde_json::json;

use crate::arguments::{Target, pair};
use crate::failure::Result;
use crate::report::Report;

#[derive(Args)]
#[command(group = ArgGroup::new("change").required(true).multiple(true))]
pub(crate) struct Alter {
    #[command(flatten)]
    target: Target,
    /// Add a column, or a field such as 'address.zip STRING'; repeatable, as the others are
    #[arg(long, group = "change", value_name = "'COL TYPE'", value_parser = typed)]
    add: Vec<(String, String)>,
    /// Give a column another name
    #[arg(long, group = "change", value_name = "COL=NAME", value_parser = pair)]
    rename: Vec<(String, String)>,
    /// Drop a column
    #[arg(long, group = "change", value_name = "COL")]
    drop: Vec<String>,
    /// Give a column a type that holds all the values of its present one
    #[arg(long, group = "change", value_name = "'COL TYPE'", value_parser = typed)]
    widen: Vec<(String, String)>,
    /// Store an option with the table
    #[arg(long, group = "change", value_name = "KEY=VALUE", value_parser = pair)]
    option: Vec<(String, String)>,
    /// Remove an option
    #[arg(long, group = "change", value_name = "KEY")]
    unset: Vec<String>,
    /// Name the job, so that running it again changes nothing twice
    #[arg(long, value_name = "NAME")]
    job: Option<String>,
}

fn typed(text: &str) -> Result<(String, String), &'static str> {
    match lakelatch::internal::split_column(text) {
        ("", _) | (_, "") => Err("give a column and its type, such as 'colour STRING'"),
        (column, data_type) => Ok((column.into(), data_type.into())),
    }
}

impl Alter {
    pub(super) async fn run(self) -> Result<Report> {
        let change = self.alteration();
        let alter = self.target.with(async |table| {
            let altered = match &self.job {
                Some(name) => table.begin(name).await?.alter(&change).await?,
                None => table.alter(&change).await?,
            };
            Ok((altered, table.columns()))
        });
        let (Altered { snapshot_id, replayed, enabled, .. }, columns) = alter.await?;
        let verb = if replayed {
            "The table had this change already, and has"
        } else {
            "The table now has"
        };
        let lines = enabled.iter().map(|feature| format!("Turned on the feature {feature}."));
        let lines =
            Vec::from_iter([format!("{verb} the columns {columns}.")].into_iter().chain(lines));
        let json = json!({"snapshot_id": snapshot_id, "replayed": replayed, "enabled": enabled, "columns": columns});
        Ok(Report::new(json, lines))
    }

    fn alteration(&self) -> Alteration {
        let change = self.add.iter().fold(Alteration::new(), |it, (column, to)| it.add(column, to));
        let change = self.rename.iter().fold(change, |it, (column, to)| it.rename(column, to));
        let change = self.widen.iter().fold(change, |it, (column, to)| it.widen(column, to));
        let change = self.option.iter().fold(change, |it, (key, value)| it.option(key, value));
        self.unset.iter().fold(self.drop.iter().fold(change, Alteration::drop), Alteration::unset)
    }
}
