//! Types in SQL, JSON and Arrow.

use std::sync::Arc;

use arrow::datatypes::{DataType as Arrow, Field as ArrowField, TimeUnit};
use lakelatch_core::CodecError::{Corrupt, Invalid, Unsupported};
use lakelatch_core::types::*;
use lakelatch_paimon::codec::schema::SchemaFile;
use lakelatch_paimon::codec::types;
use proptest::prelude::*;
use serde_json::json;

use crate::support::*;

fn any_type() -> impl Strategy<Value = DataType> {
    typed_datum().prop_map(|(scalar, _)| scalar).prop_recursive(4, 16, 3, |inner| {
        let inner = (inner, any::<bool>()).prop_map(|(of, nullable)| DataType { nullable, ..of });
        let row = prop::collection::btree_map("[a-zé][a-z `\",<]{0,4}", inner.clone(), 1..4);
        prop_oneof![
            inner.clone().prop_map(|element| TypeKind::Array(element.into())),
            (inner.clone(), inner).prop_map(|(key, value)| TypeKind::Map(key.into(), value.into())),
            row.prop_map(|row| {
                TypeKind::Row(row.into_iter().map(|(name, of)| Field::new(0, name, of)).collect())
            }),
        ]
        .prop_map(DataType::nullable)
    })
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn every_spelling_round_trips(data_type in any_type()) {
        let fields = vec![Field::new(0, "a b", data_type)];
        let schema = SchemaFile::new(fields, Vec::new(), Default::default(), 1).unwrap();
        prop_assert_eq!(parse_fields(&display_fields(schema.fields())).unwrap(), schema.fields());
        prop_assert_eq!(&SchemaFile::decode(&schema.encode()).unwrap(), &schema);
        let arrow = schema.to_schema().unwrap().to_arrow();
        let again = SchemaFile::new(fields_from_arrow(arrow.fields()).unwrap(), Vec::new(), Default::default(), 1);
        prop_assert_eq!(again.unwrap().to_schema().unwrap().to_arrow(), arrow);
    }
}

#[test]
fn columns_parse_in_any_case_and_are_numbered_outside_in() {
    let text = "id integer not null, r Row<a text, \"b \"\"c\" numeric(10,2)>, t timestamp_ltz, \
                m map<varchar, array<double precision>>";
    let fields = parse_fields(text).unwrap();
    assert_eq!(
        display_fields(&fields),
        "id INT NOT NULL, r ROW<a STRING, `b \"c` DECIMAL(10, 2)>, \
         t TIMESTAMP(6) WITH LOCAL TIME ZONE, m MAP<STRING, ARRAY<DOUBLE>>"
    );
    assert_eq!(fields.iter().map(|field| field.id).collect::<Vec<_>>(), [0, 1, 4, 5]);
    assert_eq!(Field::new(0, "a\x1b", sql("INT")).to_string(), "`a\\u{1b}` INT");
}

#[test]
fn mistakes_name_their_place() {
    for (text, part) in [
        ("", "expected a column name"),
        ("a", "column \"a\": expected a type"),
        ("a INT b INT", "comma before the next column at \"b INT\""),
        ("a INTT", "unknown type \"INTT\""),
        ("a ARRAY<INT", "expected '>'"),
        ("a DECIMAL(39, 0)", "precision of 1 to 38"),
        ("a DECIMAL(2, 3)", "scale"),
        ("a TIMESTAMP(10)", "0 to 9"),
        ("a CHAR(0)", "length"),
        ("`a INT", "closing `"),
    ] {
        refused(parse_fields(text), Invalid, part);
    }
    refused(parse_fields("a MULTISET<INT>"), Unsupported, "MULTISET");
    refused(types::decode(&json!("VARIANT")), Unsupported, "VARIANT");
    refused(types::decode(&json!({"type": "VECTOR NOT NULL"})), Unsupported, "VECTOR");
}

#[test]
fn every_parser_stops_at_the_nesting_limit() {
    let nest = |levels| format!("{}INT{}", "ROW<a ".repeat(levels), ">".repeat(levels));
    let deepest = try_schema(&format!("a {}", nest(NESTING_MAX)), &[], &[]).unwrap();
    assert_eq!(SchemaFile::decode(&deepest.encode()).unwrap(), deepest);
    let deeper = TypeKind::Array(deepest.fields()[0].data_type.clone().into());
    let deeper = DataType::nullable(deeper);
    refused(deeper.to_string().parse::<DataType>(), Invalid, "32 levels");
    refused(nest(100_000).parse::<DataType>(), Invalid, "32 levels");
    refused(types::decode(&types::encode(&deeper)), Corrupt, "32 levels");
    refused(DataType::from_arrow(&deeper.to_arrow(), true), Invalid, "32 levels");
}

#[test]
fn json_is_written_as_java_does_and_read_as_pypaimon_does_too() {
    let map = sql("MAP<STRING NOT NULL, TIMESTAMP_LTZ(3)> NOT NULL");
    let (key, value) = ("STRING NOT NULL", "TIMESTAMP(3) WITH LOCAL TIME ZONE");
    assert_eq!(types::encode(&map), json!({"type": "MAP NOT NULL", "key": key, "value": value}));
    let value = "TIMESTAMP_LTZ(3)";
    let python = json!({"type": "MAP<STRING, X>", "key": key, "value": value, "nullable": false});
    assert_eq!(types::decode(&python).unwrap(), map);
    assert_eq!(types::decode(&json!("VARCHAR(2147483647)")).unwrap(), sql("STRING"));
}

#[test]
fn other_arrow_spellings_are_widened() {
    let item = Arc::new(ArrowField::new("item", Arrow::UInt8, false));
    for (arrow, expected) in [
        (Arrow::Null, "STRING"),
        (Arrow::Dictionary(Arrow::Int8.into(), Arrow::Utf8View.into()), "STRING"),
        (Arrow::FixedSizeBinary(4), "BYTES"),
        (Arrow::FixedSizeList(item, 3), "ARRAY<SMALLINT NOT NULL>"),
        (Arrow::UInt32, "BIGINT"),
        (Arrow::UInt64, "DECIMAL(20, 0)"),
        (Arrow::Float16, "FLOAT"),
        (Arrow::Decimal64(5, -2), "DECIMAL(7, 0)"),
        (Arrow::Decimal256(2, 4), "DECIMAL(4, 4)"),
        (Arrow::Date64, "DATE"),
        (Arrow::Time64(TimeUnit::Nanosecond), "TIME(3)"),
        (Arrow::Timestamp(TimeUnit::Second, Some("+02:00".into())), "TIMESTAMP_LTZ(0)"),
    ] {
        assert_eq!(DataType::from_arrow(&arrow, true).unwrap(), sql(expected));
    }
    for arrow in [Arrow::Duration(TimeUnit::Second), Arrow::Decimal256(39, 0)] {
        let fields = vec![ArrowField::new("span", arrow, true)].into();
        refused(fields_from_arrow(&fields), Unsupported, "column \"span\"");
    }
}
