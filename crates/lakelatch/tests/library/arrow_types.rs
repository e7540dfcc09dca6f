//! Columns of Arrow types that no table format has.

use std::sync::Arc;

use lakelatch::arrow::array::{Array, FixedSizeListArray, RecordBatch};
use lakelatch::arrow::datatypes::{Field, Schema, UInt8Type};
use lakelatch::{Definition, ErrorKind, TableFormat};

use crate::support::*;

fn tensors(shape: &str) -> RecordBatch {
    let values = [None, Some([0, 1, 2, 3, 4, 255].map(Some))];
    let values = FixedSizeListArray::from_iter_primitive::<UInt8Type, _, _>(values, 6);
    let field = Field::new("image", values.data_type().clone(), true).with_metadata([
        ("ARROW:extension:name", "arrow.fixed_shape_tensor".to_owned()),
        ("ARROW:extension:metadata", format!(r#"{{"shape":{shape}}}"#)),
    ]);
    RecordBatch::try_new(Schema::new(vec![field]).into(), vec![Arc::new(values)]).unwrap()
}

async fn a_tensor_keeps_its_shape_and_takes_no_other(format: TableFormat) {
    let (site, rows) = (Site::of(format), tensors("[2,3]"));
    let definition = Definition::from_arrow(&rows.schema()).unwrap().format(format);
    site.builder().0.create(&definition).await.unwrap().append([&rows]).await.unwrap();

    let table = site.builder().0.open().await.unwrap();
    let error = table.append([tensors("[3,2]")]).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidInput);
    assert!(error.to_string().contains("row 2, column \"image\""), "{error}");
    assert_eq!(table.scan().collect().await.unwrap(), [rows]);
}

on_every_format!(a_tensor_keeps_its_shape_and_takes_no_other,);
