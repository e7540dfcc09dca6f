//! Binary rows and datums.

use arrow::datatypes::TimeUnit;
use lakelatch_core::CodecError::{Corrupt, Invalid};
use lakelatch_core::Datum;
use lakelatch_core::v1::row;
use proptest::prelude::*;

use crate::support::*;

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn rows_round_trip(fields in prop::collection::vec((typed_datum(), any::<bool>()), 0..70)) {
        let (types, values): (Vec<_>, Vec<_>) =
            fields.into_iter().map(|((of, value), set)| (of, set.then_some(value))).unzip();
        prop_assert_eq!(row::decode(&row::encode(&values, &types), &types).unwrap(), values);
    }

    #[test]
    fn datums_round_trip_through_arrow((data_type, datum) in typed_datum(), set: bool) {
        let datum = set.then_some(datum);
        let array = Datum::to_array(datum.as_ref(), &data_type, 3).unwrap();
        prop_assert_eq!(array.data_type(), &data_type.to_arrow());
        prop_assert_eq!(Datum::from_array(&array, 2).unwrap(), datum);
    }
}

#[test]
fn encodings_are_pinned() {
    let before_1970 = Datum::timestamp(-1, TimeUnit::Microsecond);
    for (of, value, expected) in [
        ("INT", Some(Datum::Int(1)), "0100000000000000"),
        ("INT", Some(Datum::Int(-1)), "ffffffff00000000"),
        ("STRING", text("abc"), "6162630000000083"),
        ("STRING", text("abcdefghi"), "0900000010000000 6162636465666768 6900000000000000"),
        ("DECIMAL(18, 0)", Some(Datum::Decimal(-2)), "feffffffffffffff"),
        (
            "DECIMAL(19, 0)",
            Some(Datum::Decimal(128)),
            "0200000010000000 0080000000000000 0000000000000000",
        ),
        (
            "DECIMAL(19, 0)",
            Some(Datum::Decimal(-128)),
            "0100000010000000 8000000000000000 0000000000000000",
        ),
        ("TIMESTAMP(6)", Some(before_1970), "583e0f0010000000 ffffffffffffffff"),
    ] {
        let expected = format!("00000001 0000000000000000 {expected}").replace(' ', "");
        assert_eq!(hex(&row::encode(&[value], &[sql(of)])), expected, "{of}");
    }
    let null = row::encode(&[None], &[sql("INT")]);
    assert_eq!(hex(&null), "0000000100010000000000000000000000000000");
    assert_eq!(row::encode(&[], &[]), row::EMPTY);
}

#[test]
fn the_order_is_javas() {
    let doubles = [f64::NEG_INFINITY, -1.0, -0.0, 0.0, 5e-324, f64::INFINITY, -f64::NAN];
    assert!(doubles.map(Datum::Double).is_sorted_by(|low, high| low < high));
    assert_eq!(Datum::Float(f32::NAN), Datum::Float(-f32::NAN));
    // By UTF-8 bytes, not by UTF-16 units.
    assert!(["", "a", "ab", "é", "\u{ffff}", "😀"].map(text).is_sorted());
    let moments = [-1_000_001, -1_000_000, -1, 0, 999_999, 1_000_000];
    assert!(moments.map(|nanos| Datum::timestamp(nanos, TimeUnit::Nanosecond)).is_sorted());
}

#[test]
fn misfits_are_refused() {
    refused(row::decode(&row::EMPTY, &[sql("INT")]), Corrupt, "0 fields where 1");
    refused(Datum::to_array(Some(&Datum::Int(1)), &sql("BIGINT"), 1), Invalid, "BIGINT");
    let far = Datum::timestamp(i64::MAX, TimeUnit::Millisecond);
    refused(Datum::to_array(Some(&far), &sql("TIMESTAMP(9)"), 1), Invalid, "TIMESTAMP(9)");
}
