//! The tokenizer that a GGUF file describes.

mod scheme;

use crate::gguf::Keys;
use anyhow::{Result, ensure};
use scheme::Scheme;
use std::cmp::Reverse;

/// GGUF's types of token.
const UNKNOWN: usize = 2;
pub const CONTROL: usize = 3;
const USER_DEFINED: usize = 4;
const BYTE: usize = 6;

/// In marked-up text, the character after this is only text. Unicode keeps it for such private uses.
const ESCAPE: char = '\u{FDD0}';

/// These end a turn in the common chat formats, whether or not the file says so.
const ENDS: [&str; 5] = ["<|im_end|>", "<|eot_id|>", "<|end|>", "<|endoftext|>", "<|end_of_text|>"];

/// Turns text into tokens. Its tables are large, so it is apart from the [`Decoder`].
pub struct Encoder {
    scheme: Scheme,
    /// The tokens that are found before any merging, with the longest first.
    specials: Vec<Special>,
    /// The token that every text starts with.
    pub first: Option<u32>,
    /// How a template spells the tokens that begin and end a text.
    pub bos: String,
    pub eos: String,
}

struct Special {
    text: String,
    token: u32,
    is_control: bool,
}

/// Turns tokens into bytes, which may be part of a character.
pub struct Decoder {
    bytes: Vec<u8>,
    /// Where each token's bytes start, and then their end.
    bounds: Vec<usize>,
    ends: Vec<u32>,
}

pub fn read(keys: &mut Keys) -> Result<(Encoder, Decoder)> {
    let kind = scheme::Kind::read(keys)?;
    let tokens: Vec<String> = keys.need("tokenizer.ggml.tokens")?;
    let types: Vec<usize> = keys.need("tokenizer.ggml.token_type")?;
    let count = tokens.len();
    ensure!(count > 0 && types.len() == count, "{count} tokens have {} types", types.len());
    let mut id = |name: &str, default| {
        let key = format!("tokenizer.ggml.{name}_token_id");
        let id: Option<usize> = keys.take(&key)?.or(default);
        ensure!(id.is_none_or(|id| id < count), "`{key}` is not among the {count} tokens");
        Ok(id.map(|id| id as u32))
    };
    let (bos, eos) = kind.default_ends();
    let (bos, eos) = (id("bos", bos)?, id("eos", eos)?);
    let ends = [eos, id("eot", None)?, id("eom", None)?].into_iter().flatten().collect();
    let adds_bos = keys.take("tokenizer.ggml.add_bos_token")?.unwrap_or(kind.adds_bos());
    ensure!(!adds_bos || bos.is_some(), "`tokenizer.ggml.bos_token_id` is missing");
    let adds_eos = "tokenizer.ggml.add_eos_token";
    ensure!(keys.take(adds_eos)? != Some(true), "`{adds_eos}` is not supported");

    let (mut decoder, mut specials) = (Decoder { bytes: vec![], bounds: vec![0], ends }, vec![]);
    for ((token, text), &of_type) in (0..).zip(&tokens).zip(&types) {
        let is_end = ENDS.contains(&&**text);
        let is_control = is_end || matches!(of_type, UNKNOWN | CONTROL);
        match of_type {
            _ if is_control => decoder.ends.extend(is_end.then_some(token)),
            USER_DEFINED => decoder.bytes.extend(text.bytes()),
            _ => kind.decode(text, of_type == BYTE, &mut decoder.bytes),
        }
        decoder.bounds.push(decoder.bytes.len());
        if (is_control || of_type == USER_DEFINED) && !text.is_empty() {
            specials.push(Special { text: text.clone(), token, is_control });
        }
    }
    specials.sort_by_key(|special| Reverse(special.text.len()));
    let spelt = |id: Option<u32>| id.map_or_else(String::new, |id| tokens[id as usize].clone());
    let (first, bos, eos) = (bos.filter(|_| adds_bos), spelt(bos), spelt(eos));
    Ok((Encoder { scheme: Scheme::read(kind, keys, tokens)?, specials, first, bos, eos }, decoder))
}

impl Encoder {
    /// The tokens of a whole text, in which a control token's spelling is that token.
    pub fn encode(&self, markup: &str) -> Result<Vec<u32>> {
        let (mut tokens, mut plain, mut rest) = (Vec::new(), String::new(), markup);
        let mut is_escaped = false;
        while let Some(character) = rest.chars().next() {
            let special = self.special_at(rest).filter(|_| !is_escaped);
            is_escaped = character == ESCAPE && !is_escaped;
            if let Some(special) = special {
                self.scheme.encode(&std::mem::take(&mut plain), &mut tokens)?;
                tokens.push(special.token);
            } else if !is_escaped {
                plain.push(character);
            }
            rest = &rest[special.map_or(character.len_utf8(), |special| special.text.len())..];
        }
        self.scheme.encode(&plain, &mut tokens)?;
        // Most templates spell it themselves.
        tokens.splice(..0, self.first.filter(|first| tokens.first() != Some(first)));
        Ok(tokens)
    }

    /// Markup for `text`, in which [`encode`](Self::encode) finds no control token.
    pub fn escape(&self, text: &str) -> String {
        let mut markup = String::new();
        for (at, character) in text.char_indices() {
            if character == ESCAPE || self.special_at(&text[at..]).is_some_and(|it| it.is_control) {
                markup.push(ESCAPE);
            }
            markup.push(character);
        }
        markup
    }

    /// Whether a special token is spelt so.
    pub fn has(&self, spelling: &str) -> bool {
        self.specials.iter().any(|special| special.text == spelling)
    }

    fn special_at(&self, text: &str) -> Option<&Special> {
        self.specials.iter().find(|special| text.starts_with(&special.text))
    }
}

impl Decoder {
    pub fn vocabulary(&self) -> usize {
        self.bounds.len() - 1
    }

    /// A control token has none.
    pub fn bytes(&self, token: u32) -> &[u8] {
        &self.bytes[self.bounds[token as usize]..self.bounds[token as usize + 1]]
    }

    /// Whether it ends a text or a turn.
    pub fn is_end(&self, token: u32) -> bool {
        self.ends.contains(&token)
    }
}
