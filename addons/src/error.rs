use std::fmt::Display;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("the API answers {status}: {message}")]
    Refused { status: u16, message: String },
    #[error("{0}")]
    Failed(String),
}

impl Error {
    pub fn has_status(&self, wanted: u16) -> bool {
        matches!(self, Self::Refused { status, .. } if *status == wanted)
    }
}

impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::Refused { status: status.code, message: status.message },
            // The words of any other would quote the answer.
            kube::Error::SerdeError(_) => Self::Failed("the API's answer is unreadable".into()),
            error => Self::Failed(format!("the API does not answer: {}", saltern_wire::https::cause(&error))),
        }
    }
}

pub trait Context<T> {
    fn context(self, doing: impl Display) -> Result<T>;
}

impl<T, E: Display> Context<T> for std::result::Result<T, E> {
    fn context(self, doing: impl Display) -> Result<T> {
        self.map_err(|error| Error::Failed(format!("cannot {doing}: {error}")))
    }
}

/// For a loop that tries again: logs a problem once, not at each try.
#[derive(Default)]
pub struct LastProblem(Option<Error>);

impl LastProblem {
    /// Whether it succeeded.
    pub fn note(&mut self, subject: &str, result: Result<()>) -> bool {
        let problem = result.err();
        match &problem {
            _ if problem == self.0 => {}
            Some(problem) => tracing::warn!("{subject}: {problem}"),
            None => tracing::info!("{subject}: working again"),
        }
        self.0 = problem;
        self.0.is_none()
    }
}
