//! Deletion vectors, position deletes and equality deletes.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int32Array, Int64Array, StringArray};
use lakelatch_core::types::{DataType, Field, TypeKind};
use lakelatch_core::vector::Positions;
use lakelatch_core::{ChangeSet, DataFile, ErrorKind, Marks, Result};
use lakelatch_data::deleted_rows;
use lakelatch_protocol::Operation;
use serde_json::Value;

use super::assert_refused;
use super::table::{Table, V3, edited};
use crate::codec::deletes::{LOCATION_ID, POSITION_ID};
use crate::codec::manifest::{Content, ContentFile, FileContent};
use crate::codec::primitive::Scalar;
use crate::codec::{address, puffin};

fn ints(values: &[i32]) -> ArrayRef {
    Arc::new(Int32Array::from(values.to_vec()))
}

impl Table {
    /// Appends the values 0 to 3 of `v` to the partition `p`.
    async fn append_rows(&mut self, name: &str, p: i32) {
        let files = self.write(name, self.schema(), vec![ints(&[p; 4]), ints(&[0, 1, 2, 3])]).await;
        self.append(files).await;
    }

    fn delete_file(&self, file: &DataFile, content: FileContent, p: i32) -> ContentFile {
        ContentFile {
            content,
            path: address::absolute(&self.metadata.location, file.path.as_str()),
            format: "PARQUET".into(),
            partition: vec![(1000, Some(Scalar::Number(p.into())))],
            rows: file.rows,
            size: file.size,
            ..ContentFile::default()
        }
    }

    async fn delete_positions(&mut self, name: &str, p: i32, rows: &[(&DataFile, i64)]) {
        let fields = [
            Field::new(LOCATION_ID, "file_path", DataType::not_null(TypeKind::String)),
            Field::new(POSITION_ID, "pos", DataType::not_null(TypeKind::BigInt)),
        ];
        let schema = self.schema().with_extra_fields(&fields).project(&fields.map(|it| it.name));
        let paths =
            rows.iter().map(|it| address::absolute(&self.metadata.location, it.0.path.as_str()));
        let columns: Vec<ArrayRef> = vec![
            Arc::new(StringArray::from_iter_values(paths)),
            Arc::new(Int64Array::from_iter_values(rows.iter().map(|it| it.1))),
        ];
        let file = self.write(name, schema.into(), columns).await.remove(0);
        let file = self.delete_file(&file, FileContent::PositionDeletes, p);
        self.commit_foreign(0, Content::Deletes, vec![file]).await;
    }

    async fn delete_value(&mut self, name: &str, (spec_id, p): (i32, i32), v: i32) {
        let file =
            self.write(name, self.schema().project(&["v".into()]).into(), vec![ints(&[v])]).await;
        let file = self.delete_file(&file[0], FileContent::EqualityDeletes, p);
        let file = ContentFile { equality_ids: vec![2], ..file };
        self.commit_foreign(spec_id, Content::Deletes, vec![file]).await;
    }

    async fn mark(&mut self, file: &DataFile, positions: &[u64]) -> Result<()> {
        let vectors = vec![Marks { file: file.clone(), positions: positions.iter().collect() }];
        self.commit(Operation::Merge, ChangeSet { vectors, ..ChangeSet::default() }).await
    }

    /// The positions of the deleted rows of each live file.
    async fn deleted(&self) -> Vec<Vec<u64>> {
        let mut all = Vec::new();
        for file in self.live().await {
            all.push(deleted_rows(&*self.files.storage, &file).await.unwrap().iter().collect());
        }
        all
    }
}

#[tokio::test]
async fn a_new_vector_replaces_the_old_and_goes_with_its_file() {
    let mut table = Table::new("p INT, v INT", &["p"], V3);
    table.append(vec![table.file("a", &[1]), table.file("b", &[2])]).await;
    let unmarked = table.live().await;
    table.mark(&unmarked[0], &[1]).await.unwrap();
    assert_eq!(table.mark(&unmarked[0], &[2]).await.unwrap_err().kind(), ErrorKind::Conflict);
    assert_eq!(table.replace(&unmarked, Vec::new()).await.unwrap_err().kind(), ErrorKind::Conflict);
    table.mark(&table.live().await[0], &[1, 5]).await.unwrap();
    assert_eq!(table.deleted().await, [vec![1, 5], vec![]]);
    let keys =
        ["operation", "added-dvs", "removed-dvs", "total-delete-files", "total-position-deletes"];
    assert_eq!(table.summary(keys), ["delete", "1", "1", "1", "2"]);
    table.replace(&table.live().await[..1], vec![table.file("c", &[1])]).await.unwrap();
    assert_eq!(table.summary(keys), ["replace", "-", "1", "0", "0"]);
}

#[tokio::test]
async fn version_2_takes_no_vector() {
    let mut table = Table::new("v INT", &[], &[]);
    table.append(vec![table.file("a", &[])]).await;
    assert_refused(table.mark(&table.live().await[0], &[1]).await, "deletion vectors off");
}

#[tokio::test]
async fn position_deletes_stay_until_vectors_have_absorbed_them_all() {
    let mut table = Table::new("p INT, v INT", &["p"], &[]);
    table.append_rows("a", 1).await;
    table.append_rows("b", 1).await;
    let whole = table.live().await;
    table.delete_positions("d", 1, &[(&whole[0], 0), (&whole[1], 3)]).await;
    assert_eq!(table.deleted().await, [[0], [3]]);
    assert_eq!(table.replace(&whole, Vec::new()).await.unwrap_err().kind(), ErrorKind::Conflict);
    table.upgrade();
    table.mark(&table.live().await[0], &[0, 1]).await.unwrap();
    assert_eq!(table.deleted().await, [vec![0, 1], vec![3]]);
    assert_eq!(table.summary(["total-delete-files"]), ["2"]);
    table.mark(&table.live().await[1], &[2, 3]).await.unwrap();
    assert_eq!(table.deleted().await, [[0, 1], [2, 3]]);
    assert_eq!(table.summary(["total-delete-files", "removed-position-delete-files"]), ["2", "1"]);
}

#[tokio::test]
async fn equality_deletes_apply_to_older_files_of_their_partition_or_of_all() {
    let mut table = Table::new("p INT, v INT", &["p"], &[]);
    table.metadata = edited(&table.metadata, |json| {
        json["partition-specs"]
            .as_array_mut()
            .unwrap()
            .push(serde_json::json!({"spec-id": 1, "fields": []}));
    });
    table.append_rows("a", 1).await;
    table.append_rows("b", 2).await;
    table.delete_value("d", (0, 1), 2).await;
    table.delete_value("e", (1, 0), 0).await;
    table.append_rows("c", 1).await;
    let expected = [vec![0, 2], vec![0], vec![]];
    assert_eq!(table.deleted().await, expected);
    // Merged manifests must keep the ages that decide this.
    for at in 0..8 {
        table.append(vec![table.file(&at.to_string(), &[1])]).await;
    }
    assert!(table.manifests().await.len() < 8);
    assert_eq!(table.deleted().await[..3], expected);
    table.replace(&table.live().await[..1], Vec::new()).await.unwrap();
    assert_eq!(table.summary(["removed-equality-delete-files", "total-delete-files"]), ["1", "1"]);
    assert_eq!(table.deleted().await[..2], expected[1..]);
}

#[test]
fn a_puffin_file_has_the_layout_of_the_spec() {
    let data = ContentFile { path: "s3://lake/t/a".into(), ..ContentFile::default() };
    let (records, bytes) =
        puffin::encode("s3://lake/t/v", &[(&data, &Positions::from([9]))]).unwrap();
    let bitmap =
        "0100000000000000 00000000 3a300000 01000000 00000000 10000000 0900".replace(' ', "");
    assert_eq!(hex::encode(&bytes[..42]), format!("5046413100000022d1d33964{bitmap}"));
    let (footer, end) = bytes[46..].split_at(bytes.len() - 46 - 12);
    assert_eq!(
        end,
        [&(footer.len() as u32 - 4).to_le_bytes(), &[0; 4], b"PFA1"].map(|it| *it).concat()
    );
    let blob =
        serde_json::from_slice::<Value>(footer.strip_prefix(b"PFA1").unwrap()).unwrap()["blobs"][0]
            .take();
    assert_eq!((&blob["offset"], &blob["length"]), (&4.into(), &42.into()));
    assert_eq!(blob["properties"]["referenced-data-file"], data.path);
    let ContentFile { content_offset, content_size, size, .. } = records[0];
    assert_eq!((content_offset, content_size, size), (Some(4), Some(42), bytes.len() as u64));
}
