//! A child process that is talked to in lines, and never waited for without a limit.

use anyhow::{Context, Result, bail};
use std::io::{BufRead, BufReader, Write};
use std::process::{self, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

/// The most lines of other output that an error quotes.
const QUOTED_LINES: usize = 30;

/// Dropping it kills the process.
pub struct Child {
    process: process::Child,
    lines: Receiver<Vec<u8>>,
    /// What it has printed since its last reply, on either output.
    chatter: Vec<String>,
}

impl Child {
    pub fn spawn(mut command: Command) -> Result<Self> {
        let (reader, writer) = std::io::pipe()?;
        command.stdin(Stdio::piped()).stdout(writer.try_clone()?).stderr(writer);
        let program = command.get_program().to_owned();
        let process = command.spawn().with_context(|| format!("cannot run {program:?}"))?;
        let (sender, lines) = mpsc::channel();
        std::thread::spawn(move || {
            let mut lines = BufReader::new(reader).split(b'\n').map_while(Result::ok);
            lines.try_for_each(|line| sender.send(line))
        });
        Ok(Self { process, lines, chatter: Vec::new() })
    }

    /// Sends a line, and waits for the [`reply`](Self::reply).
    pub fn ask(&mut self, request: &str, limit: Duration) -> Result<String> {
        // If the process has died, the wait for its reply says how.
        let _ = self.process.stdin.as_mut().map(|stdin| writeln!(stdin, "{request}"));
        self.reply(limit)
    }

    /// The rest of the next line whose first word is `ok`. Drivers print other lines.
    pub fn reply(&mut self, limit: Duration) -> Result<String> {
        let start = Instant::now();
        loop {
            match self.next(start, limit)? {
                Ok(line) if line.split(' ').next() == Some("ok") => {
                    self.chatter.clear();
                    return Ok(line["ok".len()..].trim().into());
                }
                Ok(line) => self.chatter.push(line),
                Err(status) => bail!("it ended with {status}{}", self.quote()),
            }
        }
    }

    /// Waits for the process to succeed, and returns its output.
    pub fn finish(mut self, limit: Duration) -> Result<Vec<String>> {
        let start = Instant::now();
        loop {
            match self.next(start, limit)? {
                Ok(line) => self.chatter.push(line),
                Err(status) if status.success() => return Ok(std::mem::take(&mut self.chatter)),
                Err(status) => bail!("it ended with {status}{}", self.quote()),
            }
        }
    }

    /// The next line, or how the process ended.
    fn next(&mut self, start: Instant, limit: Duration) -> Result<Result<String, ExitStatus>> {
        while let Some(left) = limit.checked_sub(start.elapsed()) {
            if let Ok(line) = self.lines.recv_timeout(left) {
                return Ok(Ok(String::from_utf8_lossy(&line).into()));
            } else if let Some(status) = self.process.try_wait()? {
                return Ok(Err(status));
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        bail!("it timed out after {limit:.0?}{}", self.quote())
    }

    fn quote(&self) -> String {
        let last = &self.chatter[self.chatter.len().saturating_sub(QUOTED_LINES)..];
        last.iter().flat_map(|line| ["\n", line]).collect()
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        // A process that is stuck in a driver may outlast even this, so the wait is short.
        let _ = self.process.kill();
        let start = Instant::now();
        while matches!(self.process.try_wait(), Ok(None)) && start.elapsed().as_secs() < 5 {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    fn shell(script: &str) -> Child {
        let mut command = Command::new("sh");
        command.args(["-c", script]);
        Child::spawn(command).unwrap()
    }

    #[test]
    fn a_reply_is_found_among_chatter_and_a_death_quotes_the_last_words() {
        let mut child = shell("read x; echo okay; echo ok $x; echo lost >&2; exit 3");
        let limit = Duration::from_secs(60);
        assert_eq!(child.ask("42", limit).unwrap(), "42");
        let error = child.ask("again", limit).unwrap_err().to_string();
        assert_eq!(error, "it ended with exit status: 3\nlost");
    }

    #[test]
    fn a_hang_times_out() {
        let error = shell("exec sleep 60").finish(Duration::from_millis(100)).unwrap_err();
        assert_eq!(error.to_string(), "it timed out after 100ms");
    }
}
