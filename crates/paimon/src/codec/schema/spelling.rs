//! Finds misspelled options among those of a new table.
//!
//! A Paimon table keeps any option, for other tools or as a note of its owner's. So a name is only
//! refused if it is no option of Paimon's, and is very near to one.

use lakelatch_core::spelling::{check_column, nearest};
use lakelatch_core::{CodecResult, WRITER_OPTIONS, invalid, parse_size, quote};

use super::SchemaFile;

/// The table options of Paimon 0.4 to 2.0, of its connectors and of pypaimon, one on each line. A
/// second word says what the value must be, where a wrong one would stop those tools.
const PAIMON_OPTIONS: &str = include_str!("paimon-options.txt");

/// What may follow `fields.<column>.`.
const COLUMN_OPTIONS: [&str; 15] = [
    "aggregate-function",
    "count-limit",
    "default-value",
    "distinct",
    "ignore-retract",
    "list-agg-delimiter",
    "map.shared-shredding.column-placement-policy",
    "map.shared-shredding.max-columns",
    "map.storage-layout",
    "nested-key",
    "nested-key-null-strategy",
    "nested-sequence-field",
    "sequence-group",
    "stats-mode",
    "ts-field",
];

fn paimon_options() -> impl Iterator<Item = (&'static str, &'static str)> {
    PAIMON_OPTIONS.lines().map(|line| line.split_once(' ').unwrap_or((line, "")))
}

impl SchemaFile {
    /// Refuses an option `fields.<column>.<name>` whose column the table lacks.
    fn check_column_option(&self, key: &str) -> CodecResult<()> {
        let Some(columns) = column_of(key) else { return Ok(()) };
        // A sequence group names several, and the layout of a map may name one inside a row.
        let is_column = |name: &str| self.field(name.trim()).is_some();
        let is_inner = key.contains(".map.") && columns.split('.').next().is_some_and(is_column);
        if self.field(columns).is_some() || columns.split(',').all(is_column) || is_inner {
            return Ok(());
        }
        check_column(&self.fields, key, columns)
    }

    /// The first option that is near one of Paimon's or ours without being one, and that one.
    pub(super) fn misspelled_option(&self) -> Option<(&str, String)> {
        let names = || paimon_options().map(|(name, _)| name).chain(WRITER_OPTIONS);
        let is_known = |key: &str| column_of(key).is_some() || names().any(|name| name == key);
        self.options.keys().filter(|key| !is_known(key)).find_map(|key| {
            let known = names().map(String::from).chain(self.column_options(&COLUMN_OPTIONS));
            // A branch of a business is no misspelling of Paimon's `branch`.
            Some((key.as_str(), nearest(key, known).filter(|name| name != "branch")?))
        })
    }

    /// Refuses the options of a new table that would do nothing, or stop another tool.
    pub(super) fn check_new_options(&self) -> CodecResult<()> {
        if let Some((key, name)) = self.misspelled_option() {
            let (key, name) = (quote(key), quote(&name));
            return Err(invalid!("there is no option {key}; did you mean {name}?"));
        }
        self.options.keys().try_for_each(|key| self.check_column_option(key))?;
        for (key, kind) in paimon_options() {
            let (wanted, is_valid): (_, fn(&str) -> bool) = match kind {
                "boolean" => ("true or false", |text| text.parse::<bool>().is_ok()),
                "integer" => ("a whole number", |text| text.parse::<i64>().is_ok()),
                "number" => ("a number", |text| text.parse::<f64>().is_ok()),
                "size" => ("a size such as \"128 mb\"", |text| parse_size(text).is_some()),
                "duration" => ("a duration such as \"12 h\"", is_duration),
                _ => continue,
            };
            self.options.parsed(key, wanted, |text| is_valid(text).then_some(()))?;
        }
        Ok(())
    }

    fn column_options<'a>(&'a self, names: &'a [&str]) -> impl Iterator<Item = String> + 'a {
        self.fields.iter().flat_map(move |field| {
            names.iter().map(move |name| format!("fields.{}.{name}", field.name))
        })
    }
}

/// The column that an option of one column names.
fn column_of(key: &str) -> Option<&str> {
    let rest = key.strip_prefix("fields.")?;
    COLUMN_OPTIONS.iter().find_map(|name| rest.strip_suffix(name)?.strip_suffix('.'))
}

fn is_duration(text: &str) -> bool {
    super::retention::parse_duration(text).is_some()
}
