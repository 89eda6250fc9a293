use std::io;

use fleetbreak::StoreError;

/// Why a command failed, in one line.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("{0}")]
    Plain(String),
    #[error("cannot use Redis: {0}")]
    Store(#[from] StoreError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl From<fleetbreak::Error> for Failure {
    fn from(error: fleetbreak::Error) -> Self {
        match error {
            fleetbreak::Error::Store(error) => Self::Store(error),
            fleetbreak::Error::Overridden(existing) => Self::Plain(format!(
                "it is already {existing}, and this would end sooner; add --replace to go ahead"
            )),
            _ => Self::Plain(error.to_string()),
        }
    }
}
