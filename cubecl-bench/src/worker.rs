//! The child process in which benchmarks run, and the supervisor's handle on it.

use crate::child::Child;
use crate::devices::Survey;
use crate::measure::{Case, Measured, Session};
use anyhow::{Result, anyhow};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::process::Command;
use std::time::Duration;

#[derive(Serialize, Deserialize)]
enum Request {
    Survey,
    StartCublas { ordinal: usize },
    Measure(Box<Case>),
}

/// Answers each line of the standard input, until it ends.
pub fn serve() -> Result<()> {
    fn reply(outcome: Result<impl Serialize>) -> serde_json::Result<String> {
        serde_json::to_string(&outcome.map_err(|error| format!("{error:#}")))
    }
    let mut session = Session::default();
    for line in std::io::stdin().lines() {
        let reply = match serde_json::from_str(&line?)? {
            Request::Survey => reply(Ok(Survey::take())),
            Request::StartCublas { ordinal } => reply(session.cublas(ordinal).map(|c| c.name())),
            Request::Measure(case) => reply(session.measure(&case)),
        };
        // The first newline ends any line that a driver left open.
        println!("\nok {}", reply?);
    }
    Ok(())
}

/// One process serves many cases, since starting a driver takes about as long as a case. It is
/// replaced after any failure, which may have left the device in a bad state.
#[derive(Default)]
pub struct Worker(Option<Child>);

impl Worker {
    pub fn survey(&mut self, limit: Duration) -> Result<Survey> {
        self.ask(&Request::Survey, limit)
    }

    /// cuBLAS's name and version, if it starts on that CUDA device.
    pub fn start_cublas(&mut self, ordinal: usize, limit: Duration) -> Result<String> {
        self.ask(&Request::StartCublas { ordinal }, limit)
    }

    pub fn measure(&mut self, case: Case, limit: Duration) -> Result<Measured> {
        let measured: Measured = self.ask(&Request::Measure(Box::new(case)), limit)?;
        let Measured { measurement, .. } = &measured;
        if !measurement.is_clean() || measurement.rival.iter().any(|one| one.failure().is_some()) {
            self.retire();
        }
        Ok(measured)
    }

    pub fn retire(&mut self) {
        self.0 = None;
    }

    fn ask<T: DeserializeOwned>(&mut self, request: &Request, limit: Duration) -> Result<T> {
        let mut child = match self.0.take() {
            Some(child) => child,
            None => {
                let mut command = Command::new(std::env::current_exe()?);
                // A first call must compile its kernel.
                command
                    .arg("worker")
                    .env("CUBECL_CACHE_DIR", "")
                    .env("MESA_SHADER_CACHE_DISABLE", "true");
                command.env("__GL_SHADER_DISK_CACHE", "0");
                Child::spawn(command)?
            }
        };
        let reply = child.ask(&serde_json::to_string(request)?, limit)?;
        let answer = serde_json::from_str::<Result<T, String>>(&reply)?.map_err(|e| anyhow!(e))?;
        self.0 = Some(child);
        Ok(answer)
    }
}
