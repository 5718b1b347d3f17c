//! A conversation, as the tokens that the model was tuned on.

use crate::tokenizer::Encoder;
use anyhow::{Context, Result};
use minijinja::syntax::SyntaxConfig;
use minijinja::{Environment, Error, ErrorKind, Value, context};

/// For a file with no template: a token that shows its format, and that format.
const KNOWN: [(&str, &str); 2] = [
    (
        "<|im_start|>",
        "{% for it in messages %}<|im_start|>{{ it.role }}\n{{ it.content }}<|im_end|>\n\
         {% endfor %}<|im_start|>assistant{{ '\n' }}",
    ),
    (
        "<|start_header_id|>",
        "{% for it in messages %}<|start_header_id|>{{ it.role }}<|end_header_id|>\n\n\
         {{ it.content | trim }}<|eot_id|>{% endfor %}\
         <|start_header_id|>assistant<|end_header_id|>{{ '\n\n' }}",
    ),
];

pub struct Conversation {
    encoder: Encoder,
    templates: Environment<'static>,
    messages: Vec<Value>,
}

impl Conversation {
    pub fn new(encoder: Encoder, template: Option<String>) -> Result<Self> {
        let known = || KNOWN.iter().find(|(token, _)| encoder.has(token)).map(|it| it.1.into());
        let template = template.or_else(known);
        let template =
            template.context("the model has no chat template, and no known chat tokens")?;
        let mut templates = Environment::new();
        templates
            .set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
        templates.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        templates.add_function("raise_exception", |message: String| {
            Err::<(), _>(Error::new(ErrorKind::InvalidOperation, message))
        });
        // A template is a program from the file, which might never end.
        templates.set_fuel(Some(10_000_000));
        templates.add_template_owned("chat", template).context("the chat template is bad")?;
        Ok(Self { encoder, templates, messages: Vec::new() })
    }

    /// Adds a message, whose text stays text even if it spells a control token.
    pub fn add(&mut self, role: &str, text: &str) {
        self.messages.push(context! { role, content => self.encoder.escape(text) });
    }

    /// The tokens of every message, and then those that ask for a reply.
    pub fn tokens(&self) -> Result<Vec<u32>> {
        let markup = self.templates.get_template("chat")?.render(context! {
            messages => Value::from(&self.messages[..]),
            add_generation_prompt => true,
            bos_token => &self.encoder.bos,
            eos_token => &self.encoder.eos,
        });
        self.encoder.encode(&markup.context("the chat template failed")?)
    }
}
