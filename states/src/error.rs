use std::fmt;

use saltern_model::{Redactor, closest};

/// Why a tree cannot be read or compiled.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub struct Error {
    place: Option<Place>,
    message: String,
    /// The includes and imports that led to `place`, nearest first.
    chain: Vec<Place>,
    is_confined: bool,
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// A line of a source file, as it was before rendering. Line 0 stands for the whole file.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Place {
    pub file: String,
    pub line: u32,
}

impl Place {
    pub fn file(file: impl Into<String>) -> Self {
        Self { file: file.into(), line: 0 }
    }

    pub fn error(&self, message: impl Into<String>) -> Error {
        Error { place: Some(self.clone()), ..Error::new(message) }
    }
}

impl Error {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self { place: None, message: message.into(), chain: Vec::new(), is_confined: false }
    }

    /// Marks an error that need fail only the state that meets it, when that runs.
    pub(crate) fn confined(self) -> Self {
        Self { is_confined: true, ..self }
    }

    pub(crate) fn is_confined(&self) -> bool {
        self.is_confined
    }

    /// Adds the place that led here. An error that had no place of its own takes this one.
    pub(crate) fn via(mut self, place: &Place) -> Self {
        match &self.place {
            None => self.place = Some(place.clone()),
            Some(own) if self.chain.last().unwrap_or(own) == place => {}
            Some(_) => self.chain.push(place.clone()),
        }
        self
    }

    pub(crate) fn parts(&self) -> (Option<&Place>, &str) {
        (self.place.as_ref(), &self.message)
    }

    /// The file at fault, and those that led to it.
    pub(crate) fn files(&self) -> Vec<String> {
        self.place.iter().chain(&self.chain).map(|place| place.file.clone()).collect()
    }

    pub(crate) fn under(mut self, folder: &str) -> Self {
        for place in self.place.iter_mut().chain(&mut self.chain) {
            place.file = format!("{folder}/{}", place.file);
        }
        self
    }

    pub(crate) fn redacted(mut self, redactor: &Redactor) -> Self {
        redactor.text(&mut self.message);
        self
    }
}

/// The end of a message about an unknown name: the closest known one, if any is close.
pub(crate) fn hint<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    closest(typed, known).map(|name| format!(": did you mean `{name}`?")).unwrap_or_default()
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.line {
            0 => f.write_str(&self.file),
            line => write!(f, "{}:{line}", self.file),
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        const SHOWN: usize = 12;
        if let Some(place) = &self.place {
            write!(f, "{place}: ")?;
        }
        f.write_str(&self.message)?;
        self.chain.iter().take(SHOWN).try_for_each(|place| write!(f, "\n  from {place}"))?;
        match self.chain.len().saturating_sub(SHOWN) {
            0 => Ok(()),
            more => write!(f, "\n  and {more} more"),
        }
    }
}
