//! Writes the model's text as it comes.

use crate::chat::Conversation;
use crate::model::Llama;
use crate::report::note;
use crate::tokenizer::Decoder;
use anyhow::{Result, ensure};
use std::fs::File;
use std::io::{BufRead, IsTerminal, Write, stdin, stdout};
use std::time::{Duration, Instant};

pub struct Generator {
    pub model: Llama,
    pub decoder: Decoder,
    /// The most tokens that it adds at once.
    pub most: usize,
    /// Gets the logits after each token that the model reads.
    pub logits: Option<File>,
    /// The tokens in the model's cache.
    pub seen: Vec<u32>,
}

impl Generator {
    /// Prints and gives the text that follows the `prompt`.
    pub fn complete(&mut self, prompt: &[u32]) -> Result<Vec<u8>> {
        let (model, mut out, mut text) = (&mut self.model, stdout(), Vec::new());
        let shared = self.seen.iter().zip(prompt).take_while(|(old, new)| old == new).count();
        let last = prompt.len().saturating_sub(1);
        let (mut start, began) = (shared.min(last), Instant::now());
        let read = prompt.len() - start;
        if let Some(file) = self.logits.as_mut().filter(|_| start < last) {
            model.score(start, &prompt[start..last], |logits| save(file, logits))?;
            start = last;
        }
        let mut token = model.predict(start, &prompt[start..])?;
        let (reading, began) = (began.elapsed(), Instant::now());

        self.seen = prompt.to_vec();
        let is_cut = loop {
            if let Some(file) = &mut self.logits {
                save(file, &model.logits()?)?;
            }
            if self.decoder.is_end(token) {
                break false;
            }
            text.extend(self.decoder.bytes(token));
            out.write_all(self.decoder.bytes(token)).and_then(|()| out.flush())?;
            let is_done = self.seen.len() - prompt.len() + 1 == self.most;
            if is_done || self.seen.len() == model.context() {
                break !is_done;
            }
            self.seen.push(token);
            token = model.predict(self.seen.len() - 1, &[token])?;
        };
        let (written, writing) = (self.seen.len() - prompt.len(), began.elapsed());
        writeln!(out)?;
        note!("prompt      {}", rate(read, reading));
        if written > 0 {
            note!("generation  {}", rate(written, writing));
        }
        if is_cut {
            note!("The text has filled the --context of {} tokens.", model.context());
        }
        Ok(text)
    }

    /// Replies to the `first` message, and then to each line of standard input.
    pub fn chat(&mut self, mut conversation: Conversation, first: Option<String>) -> Result<()> {
        let ask = || {
            if stdin().is_terminal() {
                _ = write!(std::io::stderr(), "> ");
            }
            let line = stdin().lock().split(b'\n').next()?;
            Some(line.map(|line| String::from_utf8_lossy(&line).trim_end_matches('\r').to_owned()))
        };
        for line in first.map(Ok).into_iter().chain(std::iter::from_fn(ask)) {
            let line = line?;
            if line.trim().is_empty() {
                continue;
            }
            conversation.add("user", &line);
            let (tokens, context) = (conversation.tokens()?, self.model.context());
            let len = tokens.len();
            ensure!(len <= context, "the chat has {len} tokens, and --context is {context}");
            let reply = self.complete(&tokens)?;
            conversation.add("assistant", String::from_utf8_lossy(&reply).trim_start());
        }
        Ok(())
    }
}

fn save(file: &mut File, logits: &[f32]) -> Result<()> {
    Ok(file.write_all(&Vec::from_iter(logits.iter().flat_map(|logit| logit.to_le_bytes())))?)
}

fn rate(tokens: usize, time: Duration) -> String {
    let per_second = tokens as f64 / time.as_secs_f64().max(1e-9);
    format!("{tokens} tokens in {time:.2?}, {per_second:.1} tokens/s")
}
