//! Values in bounds and partitions, and paths.

use lakelatch_core::Datum;

use super::assert_refused;
use crate::codec::address;
use crate::codec::primitive::{Primitive, Scalar};

#[test]
fn bounds_have_the_bytes_of_the_spec() {
    let instant = Datum::Timestamp { millis: -1, nanos: 999_000 };
    let cases = [
        ("boolean", Datum::Boolean(true), "01"),
        ("int", Datum::Int(-2), "feffffff"),
        ("long", Datum::BigInt(34), "2200000000000000"),
        ("float", Datum::Float(1.0), "0000803f"),
        ("double", Datum::Double(-0.0), "0000000000000080"),
        ("decimal(9, 2)", Datum::Decimal(1420), "058c"),
        ("decimal(9, 2)", Datum::Decimal(0), "00"),
        ("decimal(38, 0)", Datum::Decimal(128), "0080"),
        ("decimal(38, 0)", Datum::Decimal(-128), "80"),
        ("decimal(38, 0)", Datum::Decimal(-129), "ff7f"),
        ("date", Datum::Date(17_486), "4e440000"),
        ("time", Datum::Time(1), "e803000000000000"),
        ("timestamptz", instant.clone(), "ffffffffffffffff"),
        ("timestamp_ns", instant, "18fcffffffffffff"),
        ("string", Datum::String("é".into()), "c3a9"),
        ("fixed[2]", Datum::Bytes(vec![0, 1]), "0001"),
    ];
    for (name, value, expected) in cases {
        let primitive = Primitive::parse(name).unwrap();
        assert_eq!(primitive.to_string(), name);
        let bytes = primitive.bound_of(&primitive.scalar_of(&value).unwrap());
        assert_eq!(hex::encode(&bytes), expected, "{name}");
        assert_eq!(primitive.datum_of(&primitive.parse_bound(&bytes).unwrap()), Some(value));
    }
}

#[test]
fn a_bound_from_before_a_promotion_is_widened_or_else_dropped() {
    let read = |name, bytes: &[u8]| {
        let primitive = Primitive::parse(name).unwrap();
        primitive.datum_of(&primitive.parse_bound(bytes)?)
    };
    assert_eq!(read("long", &(-5_i32).to_le_bytes()), Some(Datum::BigInt(-5)));
    assert_eq!(read("double", &0.5_f32.to_le_bytes()), Some(Datum::Double(0.5)));
    assert_eq!(read("timestamp", &7_i32.to_le_bytes()), None);
    assert_eq!(read("time", &1500_i64.to_le_bytes()), None);
    assert_eq!(read("string", &[0xc3]), None);
}

#[test]
fn a_decimal_takes_the_fewest_bytes_for_its_precision() {
    let size = |precision| Primitive::Decimal { precision, scale: 0 }.fixed_size().unwrap();
    assert_eq!([2, 3, 6, 7, 9, 10, 18, 19, 38].map(size), [1, 2, 3, 4, 4, 5, 8, 9, 16]);
    let narrow = Primitive::Decimal { precision: 2, scale: 0 };
    assert_eq!(narrow.promoted(&Scalar::Bytes(vec![1, 0])), None);
}

#[test]
fn all_spellings_of_a_location_lead_below_it() {
    let local = ["/w/t", "file:/w/t/", "file:///w/t", "file://localhost/w//t"];
    for spellings in [local, ["s3://b/t", "s3a://b/t", "s3n://b/t/", "s3://b/t/"]] {
        for (location, other) in spellings.iter().flat_map(|one| spellings.map(|it| (one, it))) {
            let path = address::relative(location, &address::absolute(other, "data/a=%2F:/f"));
            assert_eq!(path.unwrap().as_str(), "data/a=%2F:/f", "{location} {other}");
        }
    }
    for outside in ["/w/t2/f", "/w/t/../u/f", "/w/t", "s3://w/t/f", "w/t/f"] {
        assert_refused(address::relative("/w/t", outside), "outside the table's location");
    }
    assert_refused(address::relative("s3://b/t", "s3://b/t//f"), "outside");
}
