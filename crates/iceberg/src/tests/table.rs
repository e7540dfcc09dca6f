//! A table whose catalog is a variable.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use futures::FutureExt;
use lakelatch_core::types::parse_fields;
use lakelatch_core::{
    ChangeSet, CodecResult, DataFile, Datum, Options, Removal, Result, Schema, TableSpec,
};
use lakelatch_data::{FileWriter, WriteSettings};
use lakelatch_format::Files;
use lakelatch_protocol::Operation;
use lakelatch_protocol::storage::Path;
use lakelatch_testkit::SimStore;

use crate::codec::manifest::{self, Content, ContentFile, Entry, Manifest};
use crate::codec::metadata::{Metadata, Snapshot};
use crate::codec::partitioning::Partitioning;
use crate::codec::update::{Requirement, Update};
use crate::codec::{address, create, schema};
use crate::table::contents::{Contents, Next};

pub(crate) const LOCATION: &str = "s3://lake/t";
pub(crate) const V3: &[(&str, &str)] = &[("format-version", "3")];

pub(crate) fn spec(columns: &str, keys: &[&str], options: &[(&str, &str)]) -> TableSpec {
    TableSpec {
        fields: parse_fields(columns).unwrap(),
        partition_keys: keys.iter().map(ToString::to_string).collect(),
        primary_key: Vec::new(),
        options: Options(options.iter().map(|(key, it)| ((*key).into(), (*it).into())).collect()),
    }
}

pub(crate) fn first(spec: &TableSpec) -> CodecResult<Metadata> {
    create::first(spec, "9c12d441-03fe-4693-9a96-a0705ddf69c1".into(), LOCATION.into(), 1000)
}

pub(crate) fn current(metadata: &Metadata) -> CodecResult<Schema> {
    schema::describe(metadata, metadata.current_schema_id, &Options::default())
}

/// The metadata after an edit of its JSON.
pub(crate) fn edited(metadata: &Metadata, edit: impl FnOnce(&mut serde_json::Value)) -> Metadata {
    let mut json = serde_json::json!(metadata);
    edit(&mut json);
    Metadata::decode(json.to_string().as_bytes()).unwrap()
}

pub(crate) fn names(files: &[DataFile]) -> Vec<&str> {
    files.iter().map(DataFile::name).collect()
}

pub(crate) struct Table {
    pub(crate) metadata: Metadata,
    pub(crate) store: SimStore,
    pub(crate) files: Files,
    pub(crate) contents: Contents,
}

impl Table {
    pub(crate) fn new(columns: &str, keys: &[&str], options: &[(&str, &str)]) -> Self {
        let store = SimStore::new(0);
        let files = Files { storage: store.connect() };
        let metadata = first(&spec(columns, keys, options)).unwrap();
        Self { metadata, store, contents: Contents::new(files.clone()), files }
    }

    pub(crate) fn schema(&self) -> Arc<Schema> {
        current(&self.metadata).unwrap().into()
    }

    /// A file of ten rows, which is not stored.
    pub(crate) fn file(&self, name: &str, partition: &[i32]) -> DataFile {
        let partition = partition.iter().map(|value| Some(Datum::Int(*value))).collect();
        let path = Path::parse(&format!("data/{name}")).unwrap();
        DataFile::new(path, 100, 10, self.schema().id(), partition)
    }

    /// Stores rows of some `schema` in files whose names begin with `name`.
    pub(crate) async fn write(
        &self,
        name: &str,
        schema: Arc<Schema>,
        columns: Vec<ArrayRef>,
    ) -> Vec<DataFile> {
        let rows = RecordBatch::try_new(schema.to_arrow(), columns).unwrap();
        let settings = WriteSettings { prefix: name.into(), created_ms: 0, staging: None };
        let mut writer = FileWriter::new(self.files.storage.clone(), schema, settings).unwrap();
        writer.write(&rows).await.unwrap();
        writer.finish().await.unwrap().files
    }

    pub(crate) async fn commit(&mut self, operation: Operation, changes: ChangeSet) -> Result<()> {
        let number = self.metadata.last_sequence_number + 1;
        let next = Next {
            parent: self.metadata.main(),
            snapshot_id: 100 + number,
            sequence_number: number,
            timestamp_ms: self.metadata.last_updated_ms + 1,
            name: format!("ours-{number}"),
            operation,
        };
        let snapshot = self.contents.stage(&self.metadata, next, &changes).boxed().await?;
        self.publish(snapshot);
        Ok(())
    }

    pub(crate) async fn append(&mut self, add: Vec<DataFile>) {
        self.commit(Operation::Append, ChangeSet { add, ..ChangeSet::default() }).await.unwrap();
    }

    pub(crate) async fn replace(&mut self, old: &[DataFile], add: Vec<DataFile>) -> Result<()> {
        let remove = Removal::Files(old.into());
        self.commit(Operation::Compact, ChangeSet { add, remove, ..ChangeSet::default() }).await
    }

    /// Commits files as another tool would, under the partitioning `spec_id`.
    pub(crate) async fn commit_foreign(
        &mut self,
        spec_id: i32,
        content: Content,
        files: Vec<ContentFile>,
    ) {
        let number = self.metadata.last_sequence_number + 1;
        let [below, list] = ["m", "list"].map(|it| format!("metadata/theirs-{number}-{it}.avro"));
        let absolute = |path| address::absolute(&self.metadata.location, path);
        let snapshot = Snapshot {
            snapshot_id: 100 + number,
            parent_snapshot_id: self.metadata.current_snapshot_id,
            sequence_number: number,
            timestamp_ms: self.metadata.last_updated_ms + 1,
            manifest_list: absolute(&list),
            ..Snapshot::default()
        };
        let entries: Vec<_> = files.into_iter().map(|it| Entry::added(100 + number, it)).collect();
        let kind = (&Partitioning::of(&self.metadata, spec_id).unwrap(), content);
        let (new, bytes) =
            manifest::encode(2, &snapshot, absolute(&below), kind, &entries).unwrap();
        self.files.write_new(below, bytes.into()).await.unwrap();
        let all = [vec![new], self.manifests().await].concat();
        let bytes = manifest::encode_list(2, &snapshot, &all).unwrap();
        self.files.write_new(list, bytes.into()).await.unwrap();
        self.publish(snapshot);
    }

    /// The live files, as a process without caches finds them.
    pub(crate) async fn try_live(&self) -> Result<Vec<DataFile>> {
        let metadata = Metadata::decode(&self.metadata.encode()?)?;
        Ok(Contents::new(self.files.clone())
            .files(&metadata, metadata.main().unwrap())
            .boxed()
            .await?)
    }

    pub(crate) async fn live(&self) -> Vec<DataFile> {
        self.try_live().await.unwrap()
    }

    pub(crate) async fn manifests(&self) -> Vec<Manifest> {
        let Some(main) = self.metadata.main() else { return Vec::new() };
        manifest::decode_list(&self.read(&main.manifest_list).await).unwrap()
    }

    pub(crate) async fn read(&self, absolute: &str) -> Vec<u8> {
        let path = address::relative(&self.metadata.location, absolute).unwrap();
        self.files.require(path.as_str(), u64::MAX).await.unwrap().into()
    }

    /// Some values of the head's summary, with `-` for one that it lacks.
    pub(crate) fn summary<const N: usize>(&self, keys: [&str; N]) -> [&str; N] {
        keys.map(|key| self.metadata.main().unwrap().summary.get(key).map_or("-", String::as_str))
    }

    /// Raises the format version to 3.
    pub(crate) fn upgrade(&mut self) {
        (self.metadata.format_version, self.metadata.next_row_id) = (3, Some(0));
    }

    fn publish(&mut self, snapshot: Snapshot) {
        let (before, id) = (&self.metadata, snapshot.snapshot_id);
        let updates =
            [Update::AddSnapshot { snapshot: snapshot.into() }, Update::move_main(before, id)];
        let after = before.apply(&Requirement::unchanged(before), &updates, "before.json", 0);
        self.metadata = after.unwrap().unwrap();
    }
}
