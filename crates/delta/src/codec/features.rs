//! Table features: which are honoured, and the refusal of the others by name.

use std::collections::{BTreeMap, BTreeSet};

use lakelatch_core::types::Field;
use lakelatch_core::{CodecError, CodecResult, Rule};

use crate::codec::action::{Metadata, Protocol};
use crate::codec::{State, quote};

/// The feature under which every writer keeps domain metadata.
pub const DOMAINS: &str = "domainMetadata";
pub(crate) const LOCAL_TIMESTAMPS: &str = "timestampNtz";
pub(crate) const APPEND_ONLY: &str = "delta.appendOnly";
const COMMIT_TIMES: &str = "inCommitTimestamp";
const COMMIT_TIMES_ON: &str = "delta.enableInCommitTimestamps";
const COORDINATED: &str = "coordinatedCommits-preview";
const COORDINATOR_PREFIX: &str = "delta.coordinatedCommits.";
const COORDINATOR: &str = "delta.coordinatedCommits.commitCoordinator-preview";
const GENERATED: &str = "generatedColumns";
pub(crate) const COLUMN_MAPPING: &str = "columnMapping";
pub(crate) const MAPPING_MODE: &str = "delta.columnMapping.mode";
pub(crate) const TYPE_WIDENING: [&str; 2] = ["typeWidening", "typeWidening-preview"];
pub(crate) const TYPE_WIDENING_ON: &str = "delta.enableTypeWidening";
const SYMLINK_MANIFESTS: &str = "delta.compatibility.symlinkFormatManifest.enabled";
const OTHER_FORMATS: &str = "delta.universalFormat.enabledFormats";
const OUR_COORDINATOR: &str = "lakelatch";

pub(crate) const VECTORS: &str = "deletionVectors";
pub(crate) const VECTORS_ON: &str = "delta.enableDeletionVectors";
pub(crate) const CHANGE_FEED: &str = "changeDataFeed";
pub(crate) const CHANGE_FEED_ON: &str = "delta.enableChangeDataFeed";
pub(crate) const ROW_TRACKING: &str = "rowTracking";
pub(crate) const SHREDDING: [&str; 2] = ["variantShredding", "variantShredding-preview"];

const READER_FEATURES: [&str; 11] = [
    COLUMN_MAPPING,
    VECTORS,
    LOCAL_TIMESTAMPS,
    TYPE_WIDENING[0],
    TYPE_WIDENING[1],
    "v2Checkpoint",
    "vacuumProtocolCheck",
    SHREDDING[0],
    SHREDDING[1],
    "variantType",
    "variantType-preview",
];
/// Some of these are only honoured by refusing the columns that use them.
const WRITER_FEATURES: [&str; 9] = [
    "allowColumnDefaults",
    "clustering",
    "collations",
    "collations-preview",
    COMMIT_TIMES,
    COORDINATED,
    DOMAINS,
    "materializePartitionColumns",
    ROW_TRACKING,
];
/// The writer features that ask nothing while their property is unset or `false`.
const SWITCHED_FEATURES: [(&str, &str); 4] = [
    ("checkpointProtection", "delta.requireCheckpointProtectionBeforeVersion"),
    ("icebergCompatV1", "delta.enableIcebergCompatV1"),
    ("icebergCompatV2", "delta.enableIcebergCompatV2"),
    ("icebergCompatV3", "delta.enableIcebergCompatV3"),
];
/// The features that writer versions below 7 imply, each with the first version that does. A table
/// that has an identity column is refused.
const LEGACY_FEATURES: [(i32, &str); 7] = [
    (2, "appendOnly"),
    (2, "invariants"),
    (3, "checkConstraints"),
    (4, CHANGE_FEED),
    (4, GENERATED),
    (5, COLUMN_MAPPING),
    (6, "identityColumns"),
];

/// The refusal of a feature.
pub fn refusal(feature: &str, doing: &str) -> CodecError {
    CodecError::Unsupported(format!("{doing} a Delta table with the feature {}", quote(feature)))
}

/// Refuses a table whose rows would not be read correctly.
pub(crate) fn check_readable(protocol: &Protocol, metadata: &Metadata) -> CodecResult<()> {
    let version = protocol.min_reader_version;
    if !(1..=3).contains(&version) {
        return Err(CodecError::Unsupported(format!("Delta's reader version {version}")));
    }
    let mut features = protocol.reader_features.iter().flatten();
    if let Some(feature) = features.find(|it| !READER_FEATURES.contains(&it.as_str())) {
        return Err(refusal(feature, "reading"));
    }
    if metadata.schema_string.is_empty() {
        return Err(CodecError::Unsupported(
            "a version of a Delta table that has no columns".into(),
        ));
    }
    if !metadata.format.provider.eq_ignore_ascii_case("parquet") {
        return Err(CodecError::Unsupported(format!(
            "data files in {}",
            quote(&metadata.format.provider)
        )));
    }
    Ok(())
}

/// How readers find a column in a data file.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum MappingMode {
    /// By the name that the table gives it.
    #[default]
    None,
    /// By a name that it keeps for good.
    Name,
    /// By an id.
    Id,
}

pub(crate) fn mapping_mode(protocol: &Protocol, metadata: &Metadata) -> CodecResult<MappingMode> {
    let is_supported = match protocol.min_reader_version {
        1 => false,
        2 => true,
        _ => protocol.lists(COLUMN_MAPPING),
    };
    let mode = metadata.property(MAPPING_MODE).unwrap_or("none").to_lowercase();
    match mode.as_str() {
        "none" => Ok(MappingMode::None),
        "name" if is_supported => Ok(MappingMode::Name),
        "id" if is_supported => Ok(MappingMode::Id),
        _ => Err(CodecError::Unsupported(format!(
            "the mode {} of {COLUMN_MAPPING:?} under this table's protocol",
            quote(mode)
        ))),
    }
}

/// Refuses a readable table to which an append would be wrong.
pub(crate) fn check_writable(protocol: &Protocol, metadata: &Metadata) -> CodecResult<()> {
    let version = protocol.min_writer_version;
    if !(1..=7).contains(&version) {
        return Err(CodecError::Unsupported(format!("Delta's writer version {version}")));
    }
    let is_off = |key| metadata.property(key).is_none_or(|it| it.eq_ignore_ascii_case("false"));
    let is_known = |feature: &str| {
        READER_FEATURES.contains(&feature)
            || WRITER_FEATURES.contains(&feature)
            || SWITCHED_FEATURES.iter().any(|(name, key)| *name == feature && is_off(key))
            || LEGACY_FEATURES.iter().any(|(_, legacy)| *legacy == feature)
    };
    if let Some(feature) = protocol.writer_features.iter().flatten().find(|it| !is_known(it)) {
        return Err(refusal(feature, "writing to"));
    }
    // No feature guards these, yet their readers would go on seeing the version before ours.
    let has_other_formats =
        metadata.property(OTHER_FORMATS).is_some_and(|it| !it.trim().is_empty());
    let copies = [
        (SYMLINK_MANIFESTS, metadata.is_on(SYMLINK_MANIFESTS)),
        (OTHER_FORMATS, has_other_formats),
    ];
    if let Some((key, _)) = copies.into_iter().find(|(_, is_on)| *is_on) {
        return Err(CodecError::Unsupported(format!(
            "writing to a Delta table with the property {key:?}, since each commit must then update \
             a second list of the table's files; write with Spark, or unset the property"
        )));
    }
    match metadata.property(COORDINATOR) {
        None | Some(OUR_COORDINATOR) => Ok(()),
        Some(name) => Err(CodecError::Unsupported(format!(
            "writing to a Delta table whose feature {COORDINATED:?} names the coordinator {}",
            quote(name)
        ))),
    }
}

/// The rules of a table's `columns`, and its CHECK constraints.
///
/// To Spark, a column's expression is only a note unless the protocol has generated columns.
pub(crate) fn rules(protocol: &Protocol, metadata: &Metadata, mut columns: Vec<Rule>) -> Vec<Rule> {
    let generates = protocol.features().any(|name| name == GENERATED);
    columns.retain(|rule| generates || !matches!(rule, Rule::Generated { .. }));
    let constraints = metadata.configuration.iter().filter_map(|(key, expression)| {
        let name = format!("the constraint {}", quote(key.strip_prefix("delta.constraints.")?));
        Some(Rule::Check { name, expression: expression.clone().unwrap_or_default() })
    });
    columns.into_iter().chain(constraints).collect()
}

/// Whether writers may give files new deletion vectors.
pub fn has_vectors(protocol: &Protocol, metadata: &Metadata) -> bool {
    protocol.lists(VECTORS) && metadata.is_on(VECTORS_ON)
}

/// The paths, by stored names, of the columns that a table is clustered by.
fn clustering(state: &State) -> Vec<Vec<String>> {
    let stored = state.domains.get("delta.clustering").map(|it| it.configuration.parse());
    let mut stored: serde_json::Value = stored.and_then(Result::ok).unwrap_or_default();
    let paths = stored.get_mut("clusteringColumns").map(serde_json::Value::take);
    paths.and_then(|paths| serde_json::from_value(paths).ok()).unwrap_or_default()
}

/// Refuses to drop a column that the table is clustered by.
pub fn check_unclustered<'a>(
    state: &State,
    mut dropped: impl Iterator<Item = &'a Field>,
) -> CodecResult<()> {
    let paths = clustering(state);
    let is_first =
        |field: &Field, path: &[String]| path.first().is_some_and(|it| it == field.stored_name());
    match dropped.find(|field| paths.iter().any(|path| is_first(field, path))) {
        Some(field) => Err(CodecError::Invalid(format!(
            "column {} cannot be dropped: the table is clustered by it",
            quote(&field.name)
        ))),
        None => Ok(()),
    }
}

/// Refuses new files for a table that is clustered by a field of a struct, since they would need
/// its statistics.
pub fn check_clustering(state: &State) -> CodecResult<()> {
    if clustering(state).iter().any(|path| path.len() > 1) {
        return Err(CodecError::Unsupported(
            "writing to a Delta table whose \"clustering\" is by a field of a struct".into(),
        ));
    }
    Ok(())
}

/// Refuses a commit that removes rows where the table forbids it.
pub fn check_removal(metadata: &Metadata) -> CodecResult<()> {
    if metadata.is_on(APPEND_ONLY) {
        return Err(CodecError::Invalid(format!(
            "the table's property {APPEND_ONLY:?} forbids removing or changing rows; append instead"
        )));
    }
    Ok(())
}

/// Whether readers may ask for the rows that each commit changed. Spark also takes an older name.
pub fn has_change_feed(metadata: &Metadata) -> bool {
    metadata.is_on(CHANGE_FEED_ON) || metadata.is_on("delta.enableChangeDataCapture")
}

/// Whether each commit must hold a time later than the last one's.
pub fn has_commit_times(metadata: &Metadata) -> bool {
    metadata.is_on(COMMIT_TIMES_ON)
}

/// Whether a coordinator owns the table.
pub fn is_coordinated(metadata: &Metadata) -> bool {
    metadata.property(COORDINATOR).is_some()
}

impl Protocol {
    /// Whether it names a feature, for readers or for writers.
    pub(crate) fn lists(&self, feature: &str) -> bool {
        self.reader_features.iter().chain(&self.writer_features).flatten().any(|it| it == feature)
    }

    /// The writer features that its version implies, and those that it lists.
    fn features(&self) -> impl Iterator<Item = &str> {
        let version = self.min_writer_version;
        let implied =
            LEGACY_FEATURES.iter().filter(move |(since, _)| (*since..7).contains(&version));
        let listed = self.writer_features.iter().flatten().map(String::as_str);
        implied.map(|(_, name)| *name).chain(listed)
    }

    /// Column mapping needs reader version 2. Below that no writer version implies it.
    fn allows(&self, feature: &str) -> bool {
        feature != COLUMN_MAPPING || self.min_reader_version >= 2
    }

    /// Whether other tools accept it. Lakelatch 0.1.0 listed column mapping at reader version 1.
    pub fn is_valid(&self) -> bool {
        self.writer_features.iter().flatten().all(|feature| self.allows(feature))
    }

    /// This protocol, made valid.
    #[must_use]
    pub fn repaired(&self) -> Self {
        let mut repaired = self.clone();
        repaired.writer_features.iter_mut().for_each(|all| all.retain(|it| self.allows(it)));
        repaired
    }

    /// This protocol, made valid, with one more writer feature and so at writer version 7.
    #[must_use]
    pub fn with(&self, feature: &str) -> Self {
        if self.writer_features.iter().flatten().any(|name| name == feature) && self.is_valid() {
            return self.clone();
        }
        let all = self.features().chain([feature]);
        let all: BTreeSet<_> = all.filter(|name| self.allows(name)).collect();
        let writer_features = Some(all.into_iter().map(Into::into).collect());
        Self { min_writer_version: 7, writer_features, ..self.clone() }
    }

    /// The features that its readers need.
    pub(crate) fn for_readers(&self) -> Vec<String> {
        match self.min_reader_version {
            2 => vec![COLUMN_MAPPING.into()],
            _ => self.reader_features.clone().unwrap_or_default(),
        }
    }

    /// This protocol with a feature that readers need too.
    fn with_for_readers(&self, feature: &str) -> Self {
        let mut listed = self.for_readers();
        if listed.iter().any(|name| name == feature) {
            return self.clone();
        }
        listed.push(feature.into());
        // Reader version 1 implies no column mapping, whatever the writer version.
        let mut next = self.with(feature);
        (next.min_reader_version, next.reader_features) = (3, Some(listed.clone()));
        listed.iter().fold(next, |next, feature| next.with(feature))
    }

    /// This protocol with what a table's properties need, and its columns if some of them have
    /// timestamps without a zone. More readers know the old versions than the lists, so those are kept.
    pub(crate) fn fit_for(&self, metadata: &Metadata, has_local_timestamp: bool) -> Self {
        let mut next = self.clone();
        let is_widened = TYPE_WIDENING.iter().any(|feature| self.lists(feature));
        for (is_needed, feature) in [
            (has_local_timestamp, LOCAL_TIMESTAMPS),
            (metadata.is_on(VECTORS_ON), VECTORS),
            (metadata.is_on(TYPE_WIDENING_ON) && !is_widened, TYPE_WIDENING[0]),
        ] {
            if is_needed {
                next = next.with_for_readers(feature);
            }
        }
        if metadata.property(MAPPING_MODE).is_some_and(|mode| !mode.eq_ignore_ascii_case("none")) {
            next = match (next.min_reader_version, next.min_writer_version) {
                (3, _) => next.with_for_readers(COLUMN_MAPPING),
                (_, 7) => Self { min_reader_version: 2, ..next }.with(COLUMN_MAPPING),
                (_, writer) => {
                    Self { min_reader_version: 2, min_writer_version: writer.max(5), ..next }
                }
            };
        }
        match next.min_writer_version {
            _ if !metadata.is_on(CHANGE_FEED_ON) => next,
            7 => next.with(CHANGE_FEED),
            writer => Self { min_writer_version: writer.max(4), ..next },
        }
    }
}

/// Hands a table to the coordinator at `url`, which has `issued` a configuration for it, by the
/// commit `version` at `time_ms`.
pub fn register(
    (protocol, metadata): (&mut Protocol, &mut Metadata),
    url: &str,
    issued: &BTreeMap<String, String>,
    (version, time_ms): (u64, i64),
) {
    *protocol = protocol.with(COORDINATED).with(COMMIT_TIMES);
    let mut properties = vec![
        (COORDINATOR.to_owned(), OUR_COORDINATOR.to_owned()),
        (
            format!("{COORDINATOR_PREFIX}commitCoordinatorConf-preview"),
            serde_json::json!({"url": url}).to_string(),
        ),
        (format!("{COORDINATOR_PREFIX}tableConf-preview"), serde_json::json!(issued).to_string()),
    ];
    // A backfilled file is written late, so its own time says nothing.
    if !has_commit_times(metadata) {
        properties.extend([
            (COMMIT_TIMES_ON.into(), "true".into()),
            ("delta.inCommitTimestampEnablementVersion".into(), version.to_string()),
            ("delta.inCommitTimestampEnablementTimestamp".into(), time_ms.to_string()),
        ]);
    }
    metadata.configuration.extend(properties.into_iter().map(|(key, value)| (key, Some(value))));
}

/// Takes a table from its coordinator, so that every tool may write to it again.
pub fn release((protocol, metadata): (&mut Protocol, &mut Metadata)) {
    protocol.writer_features.iter_mut().for_each(|all| all.retain(|it| it != COORDINATED));
    metadata.configuration.retain(|key, _| !key.starts_with(COORDINATOR_PREFIX));
}
