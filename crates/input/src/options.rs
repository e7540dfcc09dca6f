//! The flags that settle what a file leaves open.

use chrono::format::StrftimeItems;
use clap::{Args, ValueEnum};
use encoding_rs::Encoding;

/// How to read input files. Whatever is not given is worked out from each file.
#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Reading input")]
pub struct InputOptions {
    /// Format of the files [default: told from the content]
    #[arg(long, value_name = "FORMAT")]
    pub(crate) input_format: Option<Format>,
    /// Character between CSV cells, or `tab` [default: detected among , ; | and tab]
    #[arg(long, value_name = "CHAR", value_parser = parse_delimiter)]
    pub(crate) delimiter: Option<u8>,
    /// Character that encloses CSV cells, or '' if quotes are plain text [default: "]
    #[arg(long, value_name = "CHAR", value_parser = parse_quote)]
    pub(crate) quote: Option<Quote>,
    /// What a backslash escapes in CSV [default: none]
    #[arg(long, value_name = "WHAT")]
    pub(crate) escapes: Option<Escapes>,
    /// Text encoding, such as utf-8, windows-1250 or shift_jis [default: detected]
    #[arg(long, value_name = "NAME", value_parser = parse_encoding)]
    pub(crate) encoding: Option<&'static Encoding>,
    /// Decimal mark: `point` reads 1,234.5 and `comma` reads 1.234,5 [default: detected]
    #[arg(long, value_name = "MARK")]
    pub(crate) decimal: Option<DecimalMark>,
    /// Spelling of null, in place of NA, NULL and the like; repeatable. '' leaves only empty cells
    #[arg(long = "null", value_name = "TEXT", allow_hyphen_values = true)]
    pub(crate) nulls: Vec<String>,
    /// Number of lines above the CSV header [default: a title is detected]
    #[arg(long, value_name = "LINES")]
    pub(crate) skip_rows: Option<u64>,
    /// The CSV has no header: its columns are in the table's order
    #[arg(long)]
    pub(crate) no_header: bool,
    /// Keep the spaces around unquoted CSV text
    #[arg(long)]
    pub(crate) keep_spaces: bool,
    /// Whether 01/02/2024 starts with the day or the month [default: detected]
    #[arg(long, value_name = "ORDER")]
    pub(crate) date_order: Option<DateOrder>,
    /// A further spelling of dates, as a strftime pattern such as %d/%m/%y; a time may follow it
    #[arg(long, value_name = "PATTERN", value_parser = parse_date_format)]
    pub(crate) date_format: Option<String>,
    /// Offset of timestamps that name no zone: UTC, or such as +01:00
    #[arg(long, value_name = "OFFSET", value_parser = parse_offset, allow_hyphen_values = true)]
    pub(crate) utc_offset: Option<i32>,
    /// Take no columns from folders named COLUMN=VALUE
    #[arg(long)]
    pub no_folder_columns: bool,
    /// Whether a row that cannot be read is reported beside the others, instead of ending the file.
    #[arg(skip)]
    pub skips_bad_rows: bool,
    /// Whether nulls are passed over in columns that the table lacks, since they give those no type.
    #[arg(skip)]
    pub evolves: bool,
    /// Whether a survey asks of each number if a FLOAT holds it, which is slow.
    #[arg(skip)]
    pub(crate) tests_floats: bool,
    /// The numbers of rows that a text file is read without, in order.
    #[arg(skip)]
    pub(crate) omitted_rows: std::sync::Arc<[u64]>,
}

/// The character that encloses cells, if any does.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Quote(pub(crate) Option<u8>);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub(crate) enum Escapes {
    /// A backslash is plain text
    #[default]
    None,
    /// \" and \\ within quoted cells, as Spark writes
    Quotes,
    /// Also \t, \n, \N for null and so on, in any cell, as PostgreSQL and MySQL dump
    All,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub(crate) enum Format {
    #[value(alias = "tsv")]
    Csv,
    #[value(name = "jsonl", alias = "json", alias = "ndjson")]
    Json,
    Parquet,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum DecimalMark {
    #[value(alias = ".")]
    Point,
    #[value(alias = ",")]
    Comma,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum DateOrder {
    #[value(alias = "dmy")]
    DayFirst,
    #[value(alias = "mdy")]
    MonthFirst,
}

impl InputOptions {
    /// Whether columns are known by name, and not by position.
    pub fn has_header(&self) -> bool {
        !self.no_header
    }

    /// Takes a point for the decimal mark, unless another was given.
    pub fn expect_decimal_point(&mut self) {
        self.decimal.get_or_insert(DecimalMark::Point);
    }

    /// Whether an unquoted cell means null even in a text column.
    pub fn is_null_in_text(&self, text: &str) -> bool {
        if self.guesses_nulls() {
            return matches!(text, "" | "NA" | "N/A" | "n/a" | "#N/A" | "NULL" | "null" | "\\N");
        }
        let mark = if self.is_dump() { "\\N" } else { "" };
        text == mark || self.nulls.iter().any(|null| null == text)
    }

    /// A dump spells out every character of a text, and has a mark of its own for null.
    pub(crate) fn is_dump(&self) -> bool {
        self.escapes == Some(Escapes::All)
    }

    pub(crate) fn guesses_nulls(&self) -> bool {
        self.nulls.is_empty() && !self.is_dump()
    }

    pub(crate) fn keeps_spaces(&self) -> bool {
        self.keep_spaces || self.is_dump()
    }

    /// A note for each flag that was given and means nothing to files of this format.
    pub(crate) fn ignored(&self, format: Format) -> Vec<String> {
        let (name, flags) = match format {
            Format::Csv => return Vec::new(),
            Format::Json => ("JSON", self.csv_flags()),
            Format::Parquet => ("Parquet", [self.csv_flags(), self.text_flags()].concat()),
        };
        flags.iter().map(|flag| format!("{flag} has no effect on what {name} files hold")).collect()
    }

    /// The flags that mean nothing to a [`MessageDecoder`](crate::MessageDecoder).
    pub const ONLY_FOR_FILES: [&str; 9] = [
        "input-format",
        "delimiter",
        "quote",
        "escapes",
        "encoding",
        "skip-rows",
        "no-header",
        "keep-spaces",
        "no-folder-columns",
    ];

    /// A note for each flag that was given to a command which reads no file.
    pub fn unused(&self) -> Vec<String> {
        let others = given([
            ("--input-format", self.input_format.is_some()),
            ("--no-folder-columns", self.no_folder_columns),
        ]);
        let flags = [self.csv_flags(), self.text_flags(), others].concat();
        flags.iter().map(|flag| format!("{flag} has no effect, since no file is read")).collect()
    }

    fn csv_flags(&self) -> Vec<&'static str> {
        given([
            ("--delimiter", self.delimiter.is_some()),
            ("--quote", self.quote.is_some()),
            ("--escapes", self.escapes.is_some()),
            ("--skip-rows", self.skip_rows.is_some()),
            ("--no-header", self.no_header),
            ("--keep-spaces", self.keep_spaces),
        ])
    }

    fn text_flags(&self) -> Vec<&'static str> {
        given([
            ("--encoding", self.encoding.is_some()),
            ("--decimal", self.decimal.is_some()),
            ("--null", !self.nulls.is_empty()),
            ("--date-order", self.date_order.is_some()),
            ("--date-format", self.date_format.is_some()),
            ("--utc-offset", self.utc_offset.is_some()),
        ])
    }

    /// Whether a cell means null in a column that cannot hold text, where less can be mistaken.
    pub(crate) fn is_null_in_values(&self, text: &str) -> bool {
        const SPELLINGS: [&str; 9] =
            ["na", "n/a", "n.a.", "<na>", "nat", "null", "none", "nil", "-"];
        text.is_empty()
            || self.is_null_in_text(text)
            || (self.guesses_nulls()
                && !text.starts_with(|first: char| first.is_ascii_digit())
                && SPELLINGS.iter().any(|null| null.eq_ignore_ascii_case(text)))
    }
}

fn given<const COUNT: usize>(flags: [(&'static str, bool); COUNT]) -> Vec<&'static str> {
    flags.into_iter().filter_map(|(flag, is_given)| is_given.then_some(flag)).collect()
}

fn parse_delimiter(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        [byte] if !b"\"\r\n".contains(byte) => Ok(*byte),
        _ => Err("give `tab`, or one ASCII character other than a quote or a line end"),
    }
}

fn parse_quote(text: &str) -> Result<Quote, &'static str> {
    match text.as_bytes() {
        [] => Ok(Quote(None)),
        [byte] if byte.is_ascii_graphic() && *byte != b'\\' => Ok(Quote(Some(*byte))),
        _ => Err("give '' for none, or one visible ASCII character other than a backslash"),
    }
}

fn parse_encoding(label: &str) -> Result<&'static Encoding, &'static str> {
    [label.to_owned(), label.replace(['-', '_'], "")]
        .iter()
        .find_map(|label| Encoding::for_label_no_replacement(label.as_bytes()))
        .ok_or("give a name such as utf-8, utf-16le, windows-1252 or shift_jis")
}

fn parse_date_format(pattern: &str) -> Result<String, &'static str> {
    // The pattern's clock fields would be matched and then dropped.
    let day = chrono::NaiveDate::default();
    let mut printed = String::new();
    match day.format_with_items(StrftimeItems::new(pattern)).write_to(&mut printed) {
        Ok(()) if chrono::NaiveDate::parse_from_str(&printed, pattern).is_ok() => {
            Ok(pattern.into())
        }
        _ => Err("give a pattern of year, month and day alone, such as %d/%m/%y"),
    }
}

fn parse_offset(text: &str) -> Result<i32, &'static str> {
    crate::dates::offset_seconds(text).ok_or("give UTC, or an offset such as +01:00")
}
