//! Row tracking, which gives rows ids, and data evolution, which stores columns apart by those ids.

use super::Schema;
use crate::Result;
use crate::error::invalid;

pub(super) const ROW_TRACKING: &str = "row-tracking.enabled";
pub(super) const DATA_EVOLUTION: &str = "data-evolution.enabled";

impl Schema {
    /// `row-tracking.enabled`: whether each commit gives its new rows ids.
    pub fn has_row_tracking(&self) -> bool {
        self.is_enabled(ROW_TRACKING)
    }

    /// `data-evolution.enabled`: whether files with the same row ids overlay each other's columns.
    pub fn has_data_evolution(&self) -> bool {
        self.is_enabled(DATA_EVOLUTION)
    }

    /// Whether Paimon's filters on a column with a global index pass over the rows that it lacks.
    pub fn searches_only_indexed_rows(&self) -> bool {
        let mode = ["scalar-index.search-mode", "global-index.search-mode"]
            .into_iter()
            .find_map(|key| self.options.get(key));
        mode.is_none_or(|mode| mode.trim().eq_ignore_ascii_case("fast"))
    }

    /// The schema of a file that holds only these columns, in this order. Other names are skipped.
    #[must_use]
    pub fn project(&self, names: &[String]) -> Self {
        let mut schema = self.clone();
        schema.fields = names.iter().filter_map(|name| self.field(name)).cloned().collect();
        schema.partition_keys.retain(|key| names.contains(key));
        schema
    }

    fn is_enabled(&self, key: &str) -> bool {
        self.options.get(key).is_some_and(|value| value.trim().eq_ignore_ascii_case("true"))
    }

    pub(super) fn check_tracking(&self) -> Result<()> {
        for key in [ROW_TRACKING, DATA_EVOLUTION] {
            self.parsed(key, "true or false", |text| text.parse::<bool>().ok())?;
        }
        if self.has_data_evolution() && !self.has_row_tracking() {
            return Err(invalid!("{DATA_EVOLUTION} needs row ids; also set {ROW_TRACKING}=true"));
        }
        if self.has_row_tracking() && !self.primary_keys.is_empty() {
            return Err(invalid!(
                "{ROW_TRACKING} is for append tables; drop it or the primary key"
            ));
        }
        Ok(())
    }
}
