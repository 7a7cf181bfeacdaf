//! The questions that one compilation has for its node. Rendering stays pure: answers come from the caller.

use std::{
    collections::BTreeSet,
    sync::{Mutex, MutexGuard, PoisonError},
};

use saltern_model::question::{Answer, Answers, Question};
use serde_json::Value;

use crate::error::{Error, Result};

const MAX_QUESTIONS: usize = 2000;

type Source = Box<dyn Fn(&Question) -> Option<Answer> + Send + Sync>;

pub struct Inquiry {
    source: Source,
    log: Mutex<Log>,
}

#[derive(Default)]
struct Log {
    answered: Answers,
    open: Vec<Question>,
    /// The function that asked the first open question.
    asker: String,
    functions: BTreeSet<String>,
}

impl Inquiry {
    /// `source` is given each question once, and has `None` for one that the node has yet to answer.
    pub fn new(source: impl Fn(&Question) -> Option<Answer> + Send + Sync + 'static) -> Self {
        Self { source: Box::new(source), log: Mutex::default() }
    }

    /// Stands for a node that has none of what it is asked about, and whose commands print nothing.
    pub fn of_bare_node() -> Self {
        Self::new(|_| Some(Ok(Value::Null)))
    }

    fn log(&self) -> MutexGuard<'_, Log> {
        self.log.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The answers that were used.
    pub fn answered(&self) -> Answers {
        self.log().answered.clone()
    }

    /// Whether any answer so far is free text.
    pub(crate) fn has_text(&self) -> bool {
        self.log().answered.0.keys().any(Question::is_for_text)
    }

    /// Whether the text names a function that has asked.
    pub(crate) fn is_asked_by(&self, text: &str) -> bool {
        self.log().functions.iter().any(|function| text.contains(function))
    }

    /// What to ask the node before compiling again.
    pub fn open(&self) -> Vec<Question> {
        self.log().open.clone()
    }

    /// An open question is taken for "nothing", so that one compilation finds many. A command counts only
    /// if nothing was taken so before it: one that a true answer would have avoided must not run.
    pub(crate) fn ask(&self, function: &str, question: Question) -> Result<Answer> {
        let mut log = self.log();
        log.functions.insert(function.into());
        if let Some(answer) = log.answered.0.get(&question) {
            return Ok(answer.clone());
        }
        if log.answered.0.len() + log.open.len() >= MAX_QUESTIONS {
            return Err(Error::new(format!(
                "templates ask the node over {MAX_QUESTIONS} questions: look for a runaway loop"
            )));
        }
        if let Some(answer) = (self.source)(&question) {
            log.answered.0.insert(question, answer.clone());
            return Ok(answer);
        }
        let is_command = matches!(question, Question::Command(_));
        if log.open.is_empty() {
            log.asker = function.into();
        }
        if (log.open.is_empty() || !is_command) && !log.open.contains(&question) {
            log.open.push(question);
        }
        if is_command { Err(unanswered(&log.asker)) } else { Ok(Ok(Value::Null)) }
    }

    /// What was compiled from a supposed answer is of no use, and nor are its errors.
    pub(crate) fn check(&self) -> Result<()> {
        let log = self.log();
        if log.open.is_empty() { Ok(()) } else { Err(unanswered(&log.asker)) }
    }
}

fn unanswered(function: &str) -> Error {
    Error::new(format!(
        "a template calls `{function}`, which the node has not answered yet: `saltern highstate --test` asks it, \
         and `saltern highstate` keeps the answer"
    ))
}
