//! The Kafka client: its settings, its events, and what it knows of the topic. All of it blocks.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use lakelatch::ErrorKind;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::BorrowedMessage;
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{ClientConfig, ClientContext, Offset, TopicPartitionList};

use crate::cursor::made_anew;
use crate::error::{Error, Result};

/// How long one question waits for its answer.
const ANSWER_MAX: Duration = Duration::from_secs(3);

/// Settings that a user may change.
const DEFAULTS: [(&str, &str); 6] = [
    ("client.id", "lakelatch"),
    ("session.timeout.ms", "15000"),
    ("topic.metadata.refresh.interval.ms", "10000"),
    // A small record takes several times its size in the client, and more still if it came packed.
    ("fetch.max.bytes", "2097152"),
    ("queued.max.messages.kbytes", "8192"),
    ("fetch.queue.backoff.ms", "10"),
];
/// Settings that it relies on.
const FIXED: [(&str, &str); 7] = [
    ("auto.offset.reset", "error"),
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    ("enable.partition.eof", "true"),
    ("group.protocol", "classic"),
    ("isolation.level", "read_committed"),
    ("partition.assignment.strategy", "range"),
];

/// A topic, and how to reach it.
#[derive(Clone)]
pub struct Topic {
    /// Its name.
    pub name: String,
    /// Some of its cluster's brokers, as `HOST:PORT,...`.
    pub brokers: String,
    /// Settings of librdkafka, of which later ones win. They may hold secrets.
    pub options: Vec<(String, String)>,
}

impl fmt::Debug for Topic {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Topic").field("name", &self.name).finish_non_exhaustive()
    }
}

impl Topic {
    /// What a stream calls one of its partitions.
    pub(crate) fn source(&self, partition: i32) -> String {
        format!("{}-{partition}", self.name)
    }

    pub(crate) fn partition_of(&self, source: &str) -> Option<i32> {
        let partition = source.strip_prefix(&self.name)?.strip_prefix('-')?.parse().ok()?;
        (self.source(partition) == source).then_some(partition)
    }

    /// `text` without any of the secrets among the settings.
    fn redact(&self, text: &str) -> String {
        let is_secret = |key: &str| {
            ["password", "secret", "key.pem", ".config"].iter().any(|it| key.contains(it))
        };
        let secrets =
            self.options.iter().filter(|(key, value)| is_secret(key) && !value.is_empty());
        secrets.fold(text.into(), |text, (_, value)| text.replace(value, "[redacted]"))
    }

    fn config(&self, group: &str) -> Result<ClientConfig> {
        let is_legal = |it: char| it.is_ascii_alphanumeric() || "._-".contains(it);
        if self.name.is_empty() || !self.name.chars().all(is_legal) {
            let advice = "give one name of letters, digits, dots, dashes and underscores";
            return Err(Error::invalid(format_args!("{:?} is no topic; {advice}", self.name)));
        }
        let mut config = ClientConfig::new();
        config.set_log_level(RDKafkaLogLevel::Debug);
        config.set("bootstrap.servers", &self.brokers).set("group.id", group);
        for (key, value) in DEFAULTS.into_iter().chain(FIXED) {
            config.set(key, value);
        }
        for (key, value) in &self.options {
            let bare = key.strip_prefix("topic.").unwrap_or(key);
            if FIXED.iter().any(|(fixed, own)| *fixed == bare && own != value) {
                return Err(Error::invalid(format_args!(
                    "the Kafka setting {key} cannot be changed, since loading each record once \
                     depends on it; leave it out"
                )));
            }
            config.set(key, value);
        }
        // See `id_in`.
        let areas = config.get("debug").map_or("topic".into(), |own| format!("topic,{own}"));
        config.set("debug", areas);
        Ok(config)
    }
}

/// What the client's callbacks leave for the connector.
struct Events {
    topic: Topic,
    /// The partitions that the group has given it since it last looked.
    assigned: Mutex<Option<Vec<i32>>>,
    /// The last thing that went wrong, in the client's words.
    trouble: Mutex<String>,
    /// The id that the topic has had last, where the brokers have such a thing.
    id: Mutex<Option<String>>,
    is_made_anew: AtomicBool,
}

/// The topic's id, if this line of the client's log gives it.
///
/// The client tells it in no other way. When it changes, the client reads on in the new topic at the
/// old offsets. The line comes before the first record under that id.
fn id_in(line: &str) -> Option<&str> {
    const NO_ID: &str = "AAAAAAAAAAAAAAAAAAAAAA";
    let (_, id) = line.split_once(" changed id from ")?.1.split_once(" to ")?;
    (id != NO_ID).then_some(id)
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl ClientContext for Events {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        if let Some(id) = id_in(message)
            && lock(&self.id).replace(id.into()).is_some_and(|old| old != id)
        {
            self.is_made_anew.store(true, Ordering::SeqCst);
        }
        tracing::debug!(facility, "{}", self.topic.redact(message));
    }

    fn error(&self, error: KafkaError, reason: &str) {
        // That one only sums up the others.
        if !matches!(error.rdkafka_error_code(), Some(Code::AllBrokersDown | Code::PartitionEOF)) {
            *lock(&self.trouble) = self.topic.redact(reason);
        }
    }
}

impl ConsumerContext for Events {
    /// Nothing is read until the table has said from where.
    fn rebalance(
        &self,
        consumer: &BaseConsumer<Self>,
        event: RDKafkaRespErr,
        partitions: &mut TopicPartitionList,
    ) {
        let is_given = event == RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS;
        let outcome = if is_given {
            consumer.assign(&TopicPartitionList::new())
        } else {
            consumer.unassign()
        };
        if let Err(error) = outcome {
            tracing::debug!(%error, "a rebalance was not answered");
        }
        let given = partitions.elements().into_iter().filter(|_| is_given);
        *lock(&self.assigned) = Some(given.map(|it| it.partition()).collect());
    }
}

/// What a poll found.
pub(crate) enum Polled<'a> {
    Record(BorrowedMessage<'a>),
    /// This partition has no more for now.
    End(i32),
    /// Something went wrong, after which the next record may not be the one that is due.
    Doubt,
    Nothing,
}

pub(crate) struct Broker {
    consumer: BaseConsumer<Events>,
}

impl Broker {
    /// Contacts nobody yet. The user's settings may name another `group`.
    pub(crate) fn new(topic: &Topic, group: &str) -> Result<Self> {
        let (assigned, trouble, id, is_made_anew) = Default::default();
        let events = Events { topic: topic.clone(), assigned, trouble, id, is_made_anew };
        let consumer = topic.config(group)?.create_with_context(events).map_err(|error| {
            // The error's own text holds the value.
            let cause = match error {
                KafkaError::ClientConfig(_, cause, ..) => cause,
                KafkaError::ClientCreation(cause) => cause,
                _ => "they hold a zero byte".into(),
            };
            Error::invalid(format_args!(
                "the Kafka settings are not valid: {}",
                topic.redact(&cause)
            ))
        })?;
        Ok(Self { consumer })
    }

    pub(crate) fn topic(&self) -> &Topic {
        &self.consumer.context().topic
    }

    /// It is known once a partition has been read.
    pub(crate) fn topic_id(&self) -> Option<String> {
        lock(&self.consumer.context().id).clone()
    }

    pub(crate) fn join_group(&self) -> Result<()> {
        self.consumer.subscribe(&[&self.topic().name]).map_err(|error| self.refusal(&error))
    }

    /// The partitions that it has now, if the group has changed them. None of them is being read.
    pub(crate) fn take_assigned(&self) -> Option<Vec<i32>> {
        lock(&self.consumer.context().assigned).take()
    }

    fn trouble(&self, error: &KafkaError) -> String {
        Some(lock(&self.consumer.context().trouble).clone())
            .filter(|trouble| !trouble.is_empty())
            .unwrap_or_else(|| error.to_string())
    }

    fn refusal(&self, error: &KafkaError) -> Error {
        let (topic, cause) = (&self.topic().name, self.trouble(error));
        Error::Refused(format!(
            "cannot read topic {topic:?}: {cause}; check the Kafka settings and rights"
        ))
    }

    pub(crate) fn poll(&self, wait: Duration) -> Result<Polled<'_>> {
        let polled = self.consumer.poll(wait);
        if self.consumer.context().is_made_anew.load(Ordering::SeqCst) {
            return Err(made_anew("its id has changed"));
        }
        let error = match polled {
            None => return Ok(Polled::Nothing),
            Some(Ok(record)) => return Ok(Polled::Record(record)),
            Some(Err(KafkaError::PartitionEOF(partition))) => return Ok(Polled::End(partition)),
            Some(Err(error @ KafkaError::MessageConsumptionFatal(_))) => {
                return Err(self.refusal(&error));
            }
            Some(Err(error)) => error,
        };
        let trouble = self.trouble(&error);
        match error.rdkafka_error_code() {
            Some(
                Code::Authentication
                | Code::TopicAuthorizationFailed
                | Code::GroupAuthorizationFailed
                | Code::InvalidSessionTimeout
                | Code::InconsistentGroupProtocol
                // The client would go on after the records that it cannot read.
                | Code::BadCompression
                | Code::BadMessage
                | Code::NotImplemented,
            ) => Err(self.refusal(&error)),
            Some(Code::SSL) if trouble.contains("certificate") => Err(self.refusal(&error)),
            // The client connects again by itself, and reads on where it was.
            Some(Code::BrokerTransportFailure | Code::Resolve | Code::SSL) => {
                tracing::debug!("{trouble}");
                Ok(Polled::Nothing)
            }
            _ => {
                tracing::debug!(%error, "{trouble}");
                Ok(Polled::Doubt)
            }
        }
    }

    fn list(&self, offsets: impl IntoIterator<Item = (i32, Offset)>) -> Result<TopicPartitionList> {
        let mut list = TopicPartitionList::new();
        for (partition, offset) in offsets {
            let added = list.add_partition_offset(&self.topic().name, partition, offset);
            added.map_err(|error| self.refusal(&error))?;
        }
        Ok(list)
    }

    /// Reads these partitions from these offsets, and no others. What it has fetched is dropped.
    pub(crate) fn read_from(&self, offsets: &[(i32, u64)]) -> Result<()> {
        if lock(&self.consumer.context().assigned).is_some() {
            return Ok(());
        }
        let list =
            self.list(offsets.iter().map(|(it, at)| (*it, Offset::Offset(at.cast_signed()))))?;
        self.consumer.assign(&list).map_err(|error| self.refusal(&error))
    }

    /// The offset after all that it has been given of a partition, markers of transactions included.
    pub(crate) fn position(&self, partition: i32) -> Option<u64> {
        match self.consumer.position().ok()?.find_partition(&self.topic().name, partition)?.offset()
        {
            Offset::Offset(offset) => offset.try_into().ok(),
            _ => None,
        }
    }

    /// Tells the group how far the table is, for tools that watch its lag.
    pub(crate) fn advertise(&self, positions: impl Iterator<Item = (i32, u64)>) {
        if let Ok(list) =
            self.list(positions.map(|(it, at)| (it, Offset::Offset(at.cast_signed()))))
        {
            self.consumer.commit(&list, CommitMode::Async).ok();
        }
    }

    /// The offset at one `end` of each of these partitions.
    pub(crate) fn ends(&self, partitions: &[i32], end: Offset) -> Result<Vec<u64>> {
        let asked = self.list(partitions.iter().map(|partition| (*partition, end)))?;
        let found =
            self.consumer.offsets_for_times(asked, ANSWER_MAX).map_err(|it| self.silence(&it))?;
        let offset = |partition: &i32| match found.find_partition(&self.topic().name, *partition) {
            Some(it) if let (Ok(()), Offset::Offset(at @ 0..)) = (it.error(), it.offset()) => {
                Ok(at.cast_unsigned())
            }
            _ => Err(self.silence(&KafkaError::OffsetFetch(Code::LeaderNotAvailable))),
        };
        partitions.iter().map(offset).collect()
    }

    /// The offsets that each partition of the topic has. If it fails, records may have been dropped.
    pub(crate) fn extents(&self) -> Result<BTreeMap<i32, Range<u64>>> {
        let extents = self.partitions().and_then(|partitions| {
            let first = self.ends(&partitions, Offset::Beginning)?;
            let ranges = first.into_iter().zip(self.ends(&partitions, Offset::End)?);
            Ok(partitions.into_iter().zip(ranges.map(|(first, end)| first..end)).collect())
        });
        if let Err(Error::Unreachable(_)) = extents {
            // Only the client's events tell a wrong password from a broker that is away.
            let began = Instant::now();
            while began.elapsed() < ANSWER_MAX / 10 {
                self.poll(ANSWER_MAX / 100)?;
            }
            return Err(self.silence(&KafkaError::MetadataFetch(Code::OperationTimedOut)));
        }
        lock(&self.consumer.context().trouble).clear();
        extents
    }

    fn partitions(&self) -> Result<Vec<i32>> {
        let name = &self.topic().name;
        let metadata =
            self.consumer.fetch_metadata(Some(name), ANSWER_MAX).map_err(|it| self.silence(&it))?;
        let topic = metadata.topics().first();
        let partitions =
            Vec::from_iter(topic.iter().flat_map(|it| it.partitions()).map(|it| it.id()));
        match topic.and_then(|topic| topic.error()).map(Code::from) {
            None if !partitions.is_empty() => Ok(partitions),
            Some(Code::UnknownTopicOrPartition) => Err(Error::of(
                ErrorKind::NotFound,
                format_args!("there is no topic {name:?}; check its name, or create it"),
            )),
            Some(code @ Code::TopicAuthorizationFailed) => {
                Err(self.refusal(&KafkaError::MetadataFetch(code)))
            }
            code => {
                Err(self
                    .silence(&KafkaError::MetadataFetch(code.unwrap_or(Code::LeaderNotAvailable))))
            }
        }
    }

    fn silence(&self, error: &KafkaError) -> Error {
        let Topic { name, brokers, .. } = self.topic();
        let cause = self.trouble(error);
        Error::Unreachable(format!(
            "topic {name:?} cannot be reached at {brokers:?}: {cause}; check the brokers, and \
             whether they need the Kafka setting security.protocol"
        ))
    }
}
