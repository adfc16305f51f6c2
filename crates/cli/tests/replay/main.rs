//! `sentinel replay`, run as a user runs it.

mod access_logs;
mod clients;
mod damage;
mod formats;
mod java;
mod streaming;
mod traces;

use std::{fs, process::Command};

use serde_json::Value;
use tempfile::TempDir;

/// One request a minute to `/items` for each client.
const PER_CLIENT: &str = include_str!("logs/rules.json");

/// A folder with a rule file and a file of calls.
struct Replay(TempDir);

impl Replay {
    fn new(rules: &str, calls: impl AsRef<[u8]>) -> Self {
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join("rules.yaml"), rules).unwrap();
        fs::write(folder.path().join("calls"), calls).unwrap();
        Self(folder)
    }

    fn command(&self, options: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_sentinel"));
        command.current_dir(self.0.path()).args(["replay", "--rules", "rules.yaml"]).args(options);
        command
    }

    /// The output if it succeeds, or else the error output.
    fn run(&self, options: &[&str]) -> Result<String, String> {
        let output = self.command(options).arg("calls").output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
    }

    /// The decisions, with commas between them.
    fn decisions(&self) -> String {
        self.decisions_with(&[])
    }

    fn decisions_with(&self, options: &[&str]) -> String {
        self.run(&[options, &["--decisions"]].concat()).unwrap().trim_end().replace('\n', ", ")
    }

    fn json(&self) -> Value {
        self.json_with(&[])
    }

    fn json_with(&self, options: &[&str]) -> Value {
        serde_json::from_str(&self.run(&[options, &["--json"]].concat()).unwrap()).unwrap()
    }

    /// Why each rule cannot be judged; empty for one that can.
    fn blind_spots(&self) -> Vec<String> {
        self.blind_spots_with(&[])
    }

    fn blind_spots_with(&self, options: &[&str]) -> Vec<String> {
        let reason = |rule: &Value| rule["cannotJudge"].as_str().unwrap_or_default().to_owned();
        self.json_with(options)["rules"].as_array().unwrap().iter().map(reason).collect()
    }
}

/// A line of a combined log, so many seconds after noon.
fn logged(client: &str, second: u32, request: &str, status: u16) -> String {
    let time = format!("10/Oct/2026:12:{:02}:{:02} +0000", second / 60, second % 60);
    format!("{client} - - [{time}] \"{request} HTTP/1.1\" {status} 512 \"-\" \"curl/8\"\n")
}
