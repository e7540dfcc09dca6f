use arrow::array::{
    Array, AsArray, DictionaryArray, Int8Array, LargeListArray, ListArray, NullArray, StructArray,
};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::Field as ArrowField;
use arrow::datatypes::TimeUnit::{Microsecond, Millisecond, Nanosecond, Second};

use super::random::Random;
use super::*;
use crate::convert::relabel;

/// The values as a column `v` of type `kind` holds them, or the error.
fn fit(kind: &str, values: ArrayRef) -> String {
    match LosslessCast::new(schema(&format!("v {kind}")).fields()).cast(&batch([("v", values)])) {
        Ok(rows) => show(rows.column(0)),
        Err(error) => error.to_string(),
    }
}

fn refused(columns: &str, rows: RecordBatch, expected: &str) {
    let message = LosslessCast::new(schema(columns).fields()).cast(&rows).unwrap_err().to_string();
    assert!(message.starts_with(expected), "{message}");
}

fn list_of(values: ArrayRef, lengths: &[usize], valid: &[bool]) -> ArrayRef {
    let field = Arc::new(ArrowField::new_list_field(values.data_type().clone(), true));
    let offsets = OffsetBuffer::from_lengths(lengths.iter().copied());
    Arc::new(LargeListArray::new(field, offsets, values, Some(valid.into())))
}

fn struct_of(children: RecordBatch, valid: &[bool]) -> ArrayRef {
    let (fields, children, _) = StructArray::from(children).into_parts();
    Arc::new(StructArray::new(fields, children, Some(valid.into())))
}

#[test]
fn values_are_converted_exactly_or_refused() {
    let (seconds, nanos) = (Arrow::Timestamp(Second, None), Arrow::Timestamp(Nanosecond, None));
    // The last value of each case is the one to refuse.
    let cases = [
        ("TINYINT", Arrow::Int64, "-128|-|128", "-128|-"),
        ("BIGINT", Arrow::UInt64, "1|9223372036854775808", "1"),
        ("BIGINT", Arrow::Float64, "3|-|3.5", "3|-"),
        (
            "BIGINT",
            Arrow::Float64,
            "-9223372036854775808|9223372036854775808",
            "-9223372036854775808",
        ),
        ("INT", Arrow::Float32, "1|NaN", "1"),
        ("BIGINT", Arrow::Decimal128(38, 1), "5|5.1", "5"),
        ("DOUBLE", Arrow::Int64, "9007199254740992|9223372036854775807", "9007199254740992.0"),
        ("FLOAT", Arrow::Int32, "16777216|16777217", "16777216.0"),
        ("FLOAT", Arrow::Float64, "0.5|NaN|inf|0.1", "0.5|NaN|inf"),
        ("DOUBLE", Arrow::Decimal128(30, 20), "19.99|0.10000000000000000001", "19.99"),
        ("DECIMAL(5, 2)", Arrow::Float64, "19.99|0.30000000000000004", "19.99"),
        ("DECIMAL(5, 2)", Arrow::Int32, "999|1000", "999.00"),
        ("DECIMAL(5, 2)", Arrow::Decimal256(50, 3), "-1.230|1.235", "-1.23"),
        ("DECIMAL(5, 2)", Arrow::Decimal64(9, 1), "999.9|-1000", "999.90"),
        ("VARCHAR(2)", Arrow::Utf8View, "éé|abc", "éé"),
        ("CHAR(2) NOT NULL", Arrow::LargeUtf8, "a|-", "a"),
        ("BINARY(2)", Arrow::BinaryView, "é|éé", "c3a9"),
        ("DATE", nanos.clone(), "1960-01-02|1960-01-02 00:00:01", "1960-01-02"),
        ("TIME(9)", Arrow::Time64(Microsecond), "01:02:03.004|01:02:03.0045", "01:02:03.004"),
        ("TIME(0)", Arrow::Time32(Millisecond), "01:02:03|01:02:03.5", "01:02:03"),
        ("TIMESTAMP(9)", seconds, "2000-01-01|9999-01-01", "2000-01-01T00:00:00"),
        (
            "TIMESTAMP(2)",
            nanos,
            "1960-01-01 00:00:00.12|1960-01-01 00:00:00.123",
            "1960-01-01T00:00:00.120",
        ),
    ];
    for (kind, given, values, expected) in cases {
        let values = parse(values, &given);
        assert_eq!(fit(kind, values.slice(0, values.len() - 1)), expected);
        let message = fit(kind, values.clone());
        let start = format!("row {}, column \"v\" ({kind}): the value", values.len());
        assert!(message.starts_with(&start), "{message}");
    }
}

#[test]
fn a_zone_may_change_but_not_come_or_go() {
    let zoned = "TIMESTAMP(3) WITH LOCAL TIME ZONE";
    let at = |zone: Option<&str>| {
        relabel(&parse("7", &Arrow::Int64), &Arrow::Timestamp(Second, zone.map(Into::into)))
            .unwrap()
    };
    let rows =
        cast_to_table(&schema(&format!("v {zoned}")), &batch([("v", at(Some("Asia/Tokyo")))]));
    assert_eq!(show(&relabel(rows.column(0), &Arrow::Int64).unwrap()), "7000");
    assert!(fit(zoned, at(None)).contains("it needs a time zone"));
    assert!(fit("TIMESTAMP(3)", at(Some("UTC"))).contains("it has no time zone"));
}

#[test]
fn only_a_column_without_values_may_have_any_type() {
    assert_eq!(fit("STRING", parse("-|-", &Arrow::Float64)), "-|-");
    assert_eq!(fit("ROW<a INT NOT NULL>", Arc::new(NullArray::new(1))), "-");
    assert_eq!(fit("MAP<INT, INT>", list_of(Arc::new(NullArray::new(0)), &[0], &[true])), "{}");
    assert!(fit("INT NOT NULL", Arc::new(NullArray::new(1))).contains("the value is null"));
    for (kind, given) in [("INT", Arrow::Utf8), ("STRING", Arrow::Int32), ("BOOLEAN", Arrow::Int8)]
    {
        assert!(fit(kind, parse("1", &given)).contains("it was given the Arrow type"));
    }
}

#[test]
fn columns_match_by_name() {
    let one = |value| parse(value, &Arrow::Int32);
    let rows = batch([("É", one("1")), ("AB", one("2")), ("ab", one("3"))]);
    // Other engines create columns that differ only in case.
    let twins = evolved("ab INT, AB INT, c INT, é INT", &[0, 1, 2, 3]);
    let rows = cast_to_table(&twins, &rows);
    assert_eq!(Vec::from_iter(rows.columns().iter().map(show)), ["3", "2", "-", "1"]);
    refused("a INT", batch([("b\n", one("1"))]), r#"column "b\n": the table has no such column"#);
    refused("a INT", batch([("a", one("1")), ("A", one("1"))]), r#"column "A": it is given twice"#);
    let error = LosslessCast::new(twins.fields()).cast(&batch([("Ab", one("1"))])).unwrap_err();
    assert!(error.to_string().contains("several other letter cases"));
    refused(
        "a INT, b INT NOT NULL",
        batch([("a", one("1"))]),
        r#"column "b" (INT NOT NULL): it is missing"#,
    );
}

#[test]
fn nested_faults_name_their_row_within_the_task() {
    let pairs =
        |keys| batch([("K", parse(keys, &Arrow::Int64)), ("v", parse("1|2|3", &Arrow::Int8))]);
    let rows =
        |keys| batch([("m", list_of(struct_of(pairs(keys), &[true; 3]), &[2, 0, 1], &[true; 3]))]);
    refused(
        "m MAP<INT, INT>",
        rows("1|2|-"),
        r#"row 3, column "m.key" (INT NOT NULL): the value is null"#,
    );
    refused("m ARRAY<ROW<k INT>>", rows("1|2|3"), r#"column "m.element.v""#);
    let mut caster = LosslessCast::new(schema("m ARRAY<ROW<v INT, k TINYINT>>").fields());
    caster.cast(&rows("1|2|3")).unwrap();
    let message = caster.cast(&rows("1|300|3")).unwrap_err().to_string();
    assert!(
        message.starts_with(r#"row 4, column "m.element.k" (TINYINT): the value "300""#),
        "{message}"
    );
}

#[test]
fn values_that_no_row_holds_are_not_checked() {
    let values = parse("1|300|-|2", &Arrow::Int32);
    let lists = list_of(values.clone(), &[1, 2, 1], &[true, false, true]);
    assert_eq!(fit("ARRAY<TINYINT NOT NULL>", lists.clone()), "[1]|-|[2]");
    assert_eq!(fit("ARRAY<TINYINT NOT NULL>", lists.slice(2, 1)), "[2]");
    let inner = struct_of(batch([("x", values.clone())]), &[true; 4]);
    let outer = struct_of(batch([("r", inner)]), &[true, false, false, true]);
    assert_eq!(
        fit("ROW<r ROW<x TINYINT NOT NULL> NOT NULL>", outer),
        "{r: {x: 1}}|-|-|{r: {x: 2}}"
    );
    let dictionary =
        |keys: Vec<i8>| Arc::new(DictionaryArray::new(Int8Array::from(keys), values.clone()));
    assert_eq!(fit("TINYINT NOT NULL", dictionary(vec![3, 0])), "2|1");
    assert!(fit("INT NOT NULL", dictionary(vec![3, 2])).starts_with("row 2"));
}

#[test]
fn every_list_layout_is_taken() {
    let lists = list_of(parse("1|2|3|4|5|6", &Arrow::Int32), &[2, 2, 2], &[true, true, false]);
    let item = Arc::new(ArrowField::new_list_field(Arrow::Int64, true));
    let layouts = [
        Arrow::ListView(item.clone()),
        Arrow::LargeListView(item.clone()),
        Arrow::FixedSizeList(item, 2),
    ];
    for layout in layouts {
        assert_eq!(fit("ARRAY<INT>", cast(&lists, &layout).unwrap().slice(1, 2)), "[3, 4]|-");
    }
}

#[test]
fn a_batch_that_fits_is_not_copied() {
    for seed in 0..100 {
        let mut random = Random::new(seed);
        let schema = table(random.fields(2), &[], &[]);
        let rows = random.batch(&schema, 20).slice(3, 15);
        assert_eq!(cast_to_table(&schema, &rows), rows);
    }
    let schema = schema("s VARCHAR(9), l ARRAY<STRING>");
    let texts = parse("a|b", &Arrow::Utf8);
    let rows = cast_to_table(
        &schema,
        &batch([("s", texts.clone()), ("l", list_of(texts.clone(), &[1, 1], &[true; 2]))]),
    );
    let elements = ListArray::values(rows.column(1).as_list());
    let address = |texts: &ArrayRef| texts.as_string::<i32>().values().as_ptr();
    assert_eq!([address(rows.column(0)), address(elements)], [address(&texts); 2]);
}
