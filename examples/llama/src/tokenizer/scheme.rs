//! Splits plain text into words, and merges each word's pieces into tokens.

use crate::gguf::Keys;
use anyhow::{Context, Error, Result, bail, ensure};
use tokenizers::models::bpe::{BPE, Merges, Vocab};
use tokenizers::pre_tokenizers::split::{Split, SplitPattern};
use tokenizers::pre_tokenizers::{byte_level::ByteLevel, digits::Digits, sequence::Sequence};
use tokenizers::{Model, OffsetReferential, OffsetType, PreTokenizedString, PreTokenizer};

const LLAMA_3_WORD: &str = concat!(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}",
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);

/// All but the last merge bytes, and differ in what a word is.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Gpt2,
    SmolLm,
    Llama3,
    SentencePiece { adds_space: bool },
}

impl Kind {
    pub fn read(keys: &mut Keys) -> Result<Self> {
        let adds_space = keys.take("tokenizer.ggml.add_space_prefix")?;
        Ok(match &*keys.need::<String>("tokenizer.ggml.model")? {
            "llama" => Self::SentencePiece { adds_space: adds_space.unwrap_or(true) },
            "gpt2" => match &*keys.need::<String>("tokenizer.ggml.pre")? {
                "gpt-2" => Self::Gpt2,
                "smollm" => Self::SmolLm,
                "llama-bpe" | "llama3" | "llama-v3" => Self::Llama3,
                other => bail!("the pre-tokenizer `{other}` is not supported"),
            },
            other => bail!("the tokenizer `{other}` is not supported"),
        })
    }

    /// Whether texts start with a token, if the file does not say.
    pub fn adds_bos(self) -> bool {
        matches!(self, Self::Llama3 | Self::SentencePiece { .. })
    }

    /// The tokens that begin and end a text, if the file names none.
    pub fn default_ends(self) -> (Option<usize>, Option<usize>) {
        matches!(self, Self::SentencePiece { .. }).then_some((1, 2)).unzip()
    }

    /// Appends the bytes that a token's `text` stands for.
    pub fn decode(self, text: &str, is_byte: bool, bytes: &mut Vec<u8>) {
        if let Self::SentencePiece { .. } = self {
            let digits = text.strip_prefix("<0x").and_then(|rest| rest.strip_suffix('>'));
            match digits.filter(|_| is_byte).and_then(|it| u8::from_str_radix(it, 16).ok()) {
                Some(byte) => bytes.push(byte),
                None => bytes.extend(text.replace('▁', " ").bytes()),
            }
            return;
        }
        // The 68 bytes that have no visible character are spelt from U+0100 on.
        bytes.extend(text.chars().map(|character| match character as u32 {
            code @ 0x100..=0x120 => (code - 0x100) as u8,
            code @ 0x121..=0x142 => (code - 0x121 + 0x7f) as u8,
            0x143 => 0xad,
            code => code as u8,
        }));
    }
}

pub struct Scheme {
    kind: Kind,
    words: Sequence,
    model: BPE,
}

impl Scheme {
    pub fn read(kind: Kind, keys: &mut Keys, tokens: Vec<String>) -> Result<Self> {
        let (count, vocabulary) = (tokens.len(), Vocab::from_iter(tokens.into_iter().zip(0..)));
        let is_sentence_piece = matches!(kind, Kind::SentencePiece { .. });
        let merges = if is_sentence_piece {
            let scores: Vec<f32> = keys.need("tokenizer.ggml.scores")?;
            ensure!(scores.len() == count, "{count} tokens have {} scores", scores.len());
            ensure!(
                vocabulary.contains_key("<0xFF>"),
                "a tokenizer without bytes is not supported"
            );
            merges_by_score(&vocabulary, &scores)
        } else {
            let merges = keys.need::<Vec<String>>("tokenizer.ggml.merges")?.into_iter();
            let halves = merges.map(|merge| match merge.split_once(' ') {
                Some((left, right)) => Ok((left.into(), right.into())),
                None => bail!("the merge `{merge}` is not of two tokens"),
            });
            halves.collect::<Result<_>>()?
        };
        let model = BPE::builder()
            .vocab_and_merges(vocabulary, merges)
            .cache_capacity(0)
            .byte_fallback(is_sentence_piece)
            .ignore_merges(kind == Kind::Llama3);
        let model = model.build().map_err(Error::from_boxed).context("a merge is bad")?;
        let bytes = |by_gpt2_words| ByteLevel::new(false, false, by_gpt2_words).into();
        let words = match kind {
            Kind::Gpt2 => vec![bytes(true)],
            Kind::SmolLm => vec![Digits::new(true).into(), bytes(true)],
            Kind::Llama3 => {
                let pattern = SplitPattern::Regex(LLAMA_3_WORD.into());
                let split =
                    Split::new(pattern, tokenizers::SplitDelimiterBehavior::Isolated, false);
                vec![split.map_err(Error::from_boxed)?.into(), bytes(false)]
            }
            Kind::SentencePiece { .. } => vec![],
        };
        Ok(Self { kind, words: Sequence::new(words), model })
    }

    pub fn encode(&self, text: &str, tokens: &mut Vec<u32>) -> Result<()> {
        let mut text = PreTokenizedString::from(match self.kind {
            Kind::SentencePiece { adds_space } if !text.is_empty() => {
                [if adds_space { " " } else { "" }, text].concat().replace(' ', "▁")
            }
            _ => text.into(),
        });
        self.words.pre_tokenize(&mut text).map_err(Error::from_boxed)?;
        for (word, ..) in text.get_splits(OffsetReferential::Normalized, OffsetType::None) {
            let pieces = self.model.tokenize(word).map_err(Error::from_boxed)?;
            tokens.extend(pieces.iter().map(|piece| piece.id));
        }
        Ok(())
    }
}

/// SentencePiece joins the neighbours whose join scores highest, so each cut of a token is a merge.
fn merges_by_score(vocabulary: &Vocab, scores: &[f32]) -> Merges {
    let mut tokens = Vec::from_iter(vocabulary.iter().map(|(text, &id)| (id as usize, text)));
    tokens.sort_by(|a, b| scores[b.0].total_cmp(&scores[a.0]).then(a.0.cmp(&b.0)));
    // Every cut of a token is kept, so a long one would cost the square of its length.
    let short = tokens.into_iter().filter(|(_, text)| text.len() <= 256);
    let cuts = short.flat_map(|(_, text)| text.char_indices().map(|(at, _)| text.split_at(at)));
    cuts.filter(|(left, right)| vocabulary.contains_key(*left) && vocabulary.contains_key(*right))
        .map(|(left, right)| (left.into(), right.into()))
        .collect()
}
