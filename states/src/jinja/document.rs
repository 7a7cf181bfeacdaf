//! Rendered text, with the way back from its lines to those of the templates.

use std::sync::OnceLock;

use minijinja::{OutputSpan, OutputSpanKind};

use super::Secrets;
use crate::{
    data::{self, Dialect, Fault, Item, Stream},
    error::{Error, Place, Result},
};

#[derive(Clone)]
pub struct Rendered {
    pub text: String,
    file: String,
    /// Empty for text that was no template.
    spans: Vec<OutputSpan>,
    /// Where each line's first word is.
    starts: OnceLock<Vec<usize>>,
}

impl Rendered {
    pub(super) fn new(file: &str, text: String, spans: Vec<OutputSpan>) -> Self {
        Self { text, file: file.to_owned(), spans, starts: OnceLock::new() }
    }

    pub fn verbatim(file: &str, text: String) -> Self {
        Self::new(file, text, Vec::new())
    }

    pub fn place(&self, line: usize) -> Place {
        let starts = self.starts.get_or_init(|| {
            let lines = self.text.split_inclusive('\n').scan(0, |offset, line| {
                *offset += line.len();
                Some(*offset - line.trim_start_matches(' ').len())
            });
            lines.collect()
        });
        let offset = starts.get(line.saturating_sub(1)).or(starts.last()).copied().unwrap_or_default();
        let begun = self.spans.partition_point(|span| span.output_range().start <= offset);
        let Some(span) = self.spans[..begun].last() else {
            return Place { file: self.file.clone(), line: line as u32 };
        };
        let lines_in = match span.kind() {
            OutputSpanKind::Raw => self.text[span.output_range().start..offset].matches('\n').count(),
            _ => 0,
        };
        Place { file: span.name().to_owned(), line: (span.line() + lines_in) as u32 }
    }

    pub(super) fn read(&self, dialect: Dialect, discreet: bool, secrets: &Secrets) -> Result<Stream> {
        let stream = data::read(&self.text, dialect).map_err(|fault| self.fault(&fault, discreet))?;
        secrets.add(&stream.secrets);
        Ok(stream)
    }

    pub(super) fn fault(&self, fault: &Fault, discreet: bool) -> Error {
        self.place(fault.line).error(fault.describe(discreet))
    }
}

/// An SLS or a top file, rendered and read.
pub struct Document {
    pub root: Item,
    pub(super) rendered: Rendered,
}

impl Document {
    pub fn place(&self, item: &Item) -> Place {
        self.rendered.place(item.line)
    }

    /// The item's entries, or else an error that gives the `rule` it broke.
    pub fn map<'a>(&self, item: &'a Item, rule: &str) -> Result<&'a [(Item, Item)]> {
        item.map().ok_or_else(|| self.place(item).error(rule))
    }

    pub fn list<'a>(&self, item: &'a Item, rule: &str) -> Result<&'a [Item]> {
        item.list().ok_or_else(|| self.place(item).error(rule))
    }
}
