//! The options that say how long streaming readers may count on old snapshots.

use std::time::Duration;

use lakelatch_core::CodecResult;

use super::SchemaFile;

/// Paimon's defaults for `snapshot.num-retained.min` and `snapshot.time-retained`.
const COUNT_MIN_DEFAULT: u64 = 10;
const AGE_DEFAULT: Duration = Duration::from_secs(3600);

/// Which commits Paimon keeps readable for streams, even after their snapshots have expired.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct ChangelogRetention {
    /// The last so many stay.
    pub count_min: u64,
    /// So do those that are younger than this,
    pub age: Duration,
    /// as long as they are among the last so many.
    pub count_max: u64,
}

impl SchemaFile {
    /// `consumer.expiration-time`: how long a consumer counts after it last stored its position.
    pub fn consumer_expiration(&self) -> CodecResult<Option<Duration>> {
        self.duration("consumer.expiration-time")
    }

    /// What `changelog.num-retained.*` and `changelog.time-retained` promise, if anything. As in
    /// Paimon, each defaults to the option of snapshots with the same name.
    pub fn changelog_retention(&self) -> CodecResult<Option<ChangelogRetention>> {
        let count_min = self.count("changelog.num-retained.min")?;
        let count_max = self.count("changelog.num-retained.max")?;
        let age = self.duration("changelog.time-retained")?;
        if (count_min, count_max, age) == (None, None, None) {
            return Ok(None);
        }
        let snapshots_max = self.count("snapshot.num-retained.max")?.unwrap_or(u64::MAX);
        let count_max = count_max.unwrap_or(snapshots_max);
        // A maximum alone promises nothing, unless it is above that of snapshots.
        if count_min.is_none() && age.is_none() && count_max <= snapshots_max {
            return Ok(None);
        }
        let count_min = count_min.or(self.count("snapshot.num-retained.min")?);
        let age = age.or(self.duration("snapshot.time-retained")?);
        Ok(Some(ChangelogRetention {
            count_min: count_min.unwrap_or(COUNT_MIN_DEFAULT),
            age: age.unwrap_or(AGE_DEFAULT),
            count_max,
        }))
    }

    fn count(&self, key: &str) -> CodecResult<Option<u64>> {
        self.options
            .parsed(key, "a number above zero", |text| text.parse().ok().filter(|it| *it > 0))
    }

    fn duration(&self, key: &str) -> CodecResult<Option<Duration>> {
        self.options.parsed(key, "a whole number with one unit, such as \"7 d\"", parse_duration)
    }
}

/// Takes what Java takes, so that both mean the same by it. A bare number is milliseconds.
pub(super) fn parse_duration(text: &str) -> Option<Duration> {
    let (number, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let (number, unit): (u64, _) = (number.parse().ok()?, unit.trim());
    let seconds = |each: u64| Duration::from_secs(number.saturating_mul(each));
    Some(match unit {
        "d" | "day" | "days" => seconds(24 * 3600),
        "h" | "hour" | "hours" => seconds(3600),
        "m" | "min" | "minute" | "minutes" => seconds(60),
        "s" | "sec" | "secs" | "second" | "seconds" => seconds(1),
        "" | "ms" | "milli" | "millis" | "millisecond" | "milliseconds" => {
            Duration::from_millis(number)
        }
        "µs" | "micro" | "micros" | "microsecond" | "microseconds" => {
            Duration::from_micros(number)
        }
        "ns" | "nano" | "nanos" | "nanosecond" | "nanoseconds" => Duration::from_nanos(number),
        _ => return None,
    })
}
