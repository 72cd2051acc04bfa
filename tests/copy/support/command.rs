use std::io::{BufRead, BufReader, Read, Write};
use std::path::Path;
use std::process::{Child, ChildStderr, Command, Stdio};

use serde_json::Value;

use super::assert_contains;

/// The `decant` binary, in a folder that is also its home, with no other variable set.
pub struct Decant(Command);

impl Decant {
    pub fn new(folder: &Path, arguments: &[&str]) -> Decant {
        let mut command = Command::new(env!("CARGO_BIN_EXE_decant"));
        command.args(arguments).current_dir(folder).stdin(Stdio::null()).env_clear().env("HOME", folder);
        Decant(command)
    }

    pub fn env(mut self, name: &str, value: &str) -> Decant {
        self.0.env(name, value);
        self
    }

    pub fn args(mut self, more: &[&str]) -> Decant {
        self.0.args(more);
        self
    }

    /// Runs it with `tests/disk_faults`, set by this variable.
    pub fn with_disk_fault(self, variable: &str, value: u64) -> Decant {
        let library = Path::new(env!("CARGO_BIN_EXE_decant")).with_file_name("examples/libdisk_faults.so");
        assert!(library.exists(), "cargo builds this with the examples");
        self.env("LD_PRELOAD", library.to_str().unwrap()).env(variable, &value.to_string())
    }

    pub fn spawn(mut self) -> Running {
        let mut child = self.0.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        Running { stderr: BufReader::new(child.stderr.take().unwrap()), child, heard: String::new() }
    }

    /// Runs it with this on its standard input.
    pub fn typing(mut self, text: &str) -> Outcome {
        let (input, mut keyboard) = std::io::pipe().unwrap();
        keyboard.write_all(text.as_bytes()).unwrap();
        self.0.stdin(input);
        self.run()
    }

    pub fn run(self) -> Outcome {
        self.spawn().finish()
    }
}

pub struct Running {
    child: Child,
    stderr: BufReader<ChildStderr>,
    heard: String,
}

impl Running {
    #[track_caller]
    pub fn wait_for_message(&mut self, part: &str) {
        while !self.heard.contains(part) {
            assert!(
                self.stderr.read_line(&mut self.heard).unwrap() > 0,
                "it ended without saying {part:?}:\n{}",
                self.heard
            );
        }
    }

    pub fn signal(&self, name: &str) {
        assert!(
            Command::new("sh").arg("-c").arg(format!("kill -{name} {}", self.child.id())).status().unwrap().success()
        );
    }

    pub fn finish(self) -> Outcome {
        let Running { child, mut stderr, mut heard } = self;
        let listener = std::thread::spawn(move || stderr.read_to_string(&mut heard).map(|_| heard).unwrap());
        let output = child.wait_with_output().unwrap();
        Outcome {
            code: output.status.code(),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: listener.join().unwrap(),
        }
    }
}

#[derive(Debug)]
pub struct Outcome {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    #[track_caller]
    pub fn succeeds(self) -> Outcome {
        self.ends(0, &[])
    }

    /// Asserts the exit code, and that standard error holds each of `parts`.
    #[track_caller]
    pub fn ends(self, code: i32, parts: &[&str]) -> Outcome {
        assert_eq!(self.code, Some(code), "{}", self.stderr);
        parts.iter().for_each(|part| assert_contains(&self.stderr, part));
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }

    /// The first table's report.
    #[track_caller]
    pub fn table(&self) -> Value {
        self.json()["tables"][0].clone()
    }

    /// The first table's mode, and its rows read, inserted, updated and deleted.
    #[track_caller]
    pub fn merged(self) -> String {
        let table = self.succeeds().table();
        let [read, inserted, updated, deleted] =
            ["read", "inserted", "updated", "deleted"].map(|what| table[format!("rows_{what}")].clone());
        format!("{}: read {read}, +{inserted} ~{updated} -{deleted}", table["mode"].as_str().unwrap())
    }

    /// The first table's steps.
    pub fn steps(&self) -> Vec<String> {
        self.table()["steps"].as_array().unwrap().iter().map(|done| done["step"].as_str().unwrap().to_owned()).collect()
    }

    pub fn targets(&self) -> Vec<String> {
        self.json()["tables"]
            .as_array()
            .unwrap()
            .iter()
            .map(|table| table["target"].as_str().unwrap().to_owned())
            .collect()
    }
}
