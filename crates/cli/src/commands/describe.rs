//! `describe`.

use clap::Args;
use indicatif::{DecimalBytes, HumanCount};
use serde_json::json;

use crate::arguments::Target;
use crate::failure::Result;
use crate::report::Report;

#[derive(Args)]
pub(crate) struct Describe {
    #[command(flatten)]
    target: Target,
}

impl Describe {
    pub(super) async fn run(self) -> Result<Report> {
        let it = self.target.with(async |table| Ok(table.describe().await?)).await?;
        let json = json!({
            "location": it.location,
            "format": it.format.as_str(),
            "columns": it.columns,
            "primary_key": it.primary_key,
            "partition_by": it.partition_by,
            "options": it.options,
            "features": it.features,
            "snapshot_id": it.snapshot_id,
            "rows": it.rows,
            "is_row_count_exact": it.is_row_count_exact,
            "partitions": it.partitions,
            "files": it.files,
            "size": it.size,
            "writable": it.unwritable.is_none(),
            "unwritable": it.unwritable,
        });
        let joined =
            |names: Vec<String>| Vec::from_iter((!names.is_empty()).then(|| names.join(", ")));
        let at_most = if it.is_row_count_exact { "" } else { "at most " };
        let facts = [
            ("location", vec![it.location]),
            ("format", vec![it.format.to_string()]),
            ("columns", it.columns),
            ("primary key", joined(it.primary_key)),
            ("partitioned by", joined(it.partition_by)),
            ("options", it.options.iter().map(|(key, value)| format!("{key}={value}")).collect()),
            ("features", joined(it.features)),
            ("snapshot", it.snapshot_id.iter().map(u64::to_string).collect()),
            ("rows", vec![format!("{at_most}{}", HumanCount(it.rows))]),
            ("partitions", Vec::from_iter((it.partitions > 0).then(|| it.partitions.to_string()))),
            ("files", vec![HumanCount(it.files as u64).to_string()]),
            ("size", vec![DecimalBytes(it.size).to_string()]),
            ("writable", vec![it.unwritable.map_or("yes".into(), |cause| format!("no: {cause}"))]),
        ];
        let lines = facts.into_iter().flat_map(|(label, values)| {
            let labels = [label].into_iter().chain(std::iter::repeat(""));
            labels.zip(values).map(|(label, value)| format!("{label:<16}{value}"))
        });
        Ok(Report::new(json, lines))
    }
}
