//! A temporary folder to run commands in. The table is always called `t`.

use std::fs::{self, File};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};

use parquet::file::reader::{FileReader, SerializedFileReader};
use serde_json::Value;
use tempfile::TempDir;

pub(crate) struct Lake(TempDir);

impl Lake {
    pub(crate) fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    /// A file with the columns `id` and `part`, which is the id modulo 3.
    pub(crate) fn write_ids(&self, name: &str, ids: Range<i64>) {
        let rows: String = ids.map(|id| format!("{id},{}\n", id % 3)).collect();
        self.write(name, format!("id,part\n{rows}"));
    }

    /// `words` are split at spaces. Within one, `~` stands for a space.
    pub(crate) fn command(&self, words: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_lakelatch"));
        command.args(words.split_terminator(' ').map(|word| word.replace('~', " ")));
        command.current_dir(self.0.path()).env_clear().stdin(Stdio::null());
        // A killed process leaves its temporary files behind.
        command.env("TMPDIR", self.0.path()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub(crate) fn start(&self, words: &str) -> Child {
        self.command(&format!("--json {words}")).spawn().unwrap()
    }

    /// The object of a command that succeeds.
    #[track_caller]
    pub(crate) fn json(&self, words: &str) -> Value {
        object(self.start(words), 0)
    }

    /// The message of a command that fails with this status and kind.
    #[track_caller]
    pub(crate) fn fail(&self, words: &str, status: i32, kind: &str) -> String {
        message(&object(self.start(words), status), kind)
    }

    /// Standard output and standard error without `--json`.
    #[track_caller]
    pub(crate) fn text(&self, words: &str, status: i32) -> (String, String) {
        streams(self.command(words).output().unwrap(), status)
    }

    #[track_caller]
    pub(crate) fn ids(&self) -> Vec<i64> {
        let (csv, _) = self.text("scan t --columns id", 0);
        let mut ids: Vec<_> = csv.lines().skip(1).map(|id| id.parse().unwrap()).collect();
        ids.sort();
        ids
    }

    #[track_caller]
    pub(crate) fn assert_holds(&self, ids: impl IntoIterator<Item = i64>) {
        assert_eq!(self.ids(), Vec::from_iter(ids));
        assert_eq!(self.json("check t")["problems"], Value::Array(Vec::new()));
    }

    pub(crate) fn kinds(&self) -> Vec<String> {
        let history = self.json("history t");
        let snapshots = history["snapshots"].as_array().unwrap().iter();
        snapshots.map(|snapshot| snapshot["kind"].as_str().unwrap().into()).collect()
    }

    pub(crate) fn files(&self, folder: &str) -> Vec<PathBuf> {
        let mut files = Vec::new();
        walk(&self.path(folder), &mut files);
        files.sort();
        files
    }

    pub(crate) fn data_files(&self) -> Vec<PathBuf> {
        let mut files = self.files("t");
        files.retain(|path| path.extension().is_some_and(|extension| extension == "parquet"));
        files.retain(|path| !path.starts_with(self.path("t/_delta_log")));
        files
    }

    /// The rows of all Parquet files, whether or not a snapshot has them.
    pub(crate) fn rows_on_disk(&self) -> i64 {
        let rows = |path| {
            let reader = SerializedFileReader::new(File::open(path).unwrap()).unwrap();
            reader.metadata().file_metadata().num_rows()
        };
        self.data_files().into_iter().map(rows).sum()
    }
}

fn walk(folder: &Path, files: &mut Vec<PathBuf>) {
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() { walk(&path, files) } else { files.push(path) }
    }
}

#[track_caller]
pub(crate) fn streams(output: Output, status: i32) -> (String, String) {
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert_eq!(output.status.code(), Some(status), "{out}{err}");
    assert!(!out.contains("panicked") && !err.contains("panicked"), "{out}{err}");
    (out, err)
}

/// Waits for a command, whose standard output must be exactly one object.
#[track_caller]
pub(crate) fn object(child: Child, status: i32) -> Value {
    let (out, _) = streams(child.wait_with_output().unwrap(), status);
    let object: Value = serde_json::from_str(&out).unwrap();
    assert_eq!(object.as_object().unwrap().contains_key("error"), status != 0, "{object}");
    object
}

#[track_caller]
pub(crate) fn message(object: &Value, kind: &str) -> String {
    assert_eq!(object["error"]["kind"], kind, "{object}");
    object["error"]["message"].as_str().unwrap().into()
}

/// A load's `committed`, `replayed` and `rows`.
pub(crate) fn counts(load: &Value) -> [u64; 3] {
    ["committed", "replayed", "rows"].map(|key| load[key].as_u64().unwrap())
}

#[track_caller]
pub(crate) fn assert_says(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in {text:?}");
    }
}
