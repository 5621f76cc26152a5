//! The error type of the core.

/// The result of a fallible operation of the core.
pub type Result<T> = std::result::Result<T, Error>;

/// An error of the core. Each message is one line with the location, the cause and the corrective action.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum Error {
    /// The input violates a precondition of the method.
    #[error("{0}")]
    InvalidInput(String),
    /// The input exceeds a documented size limit or the available memory.
    #[error("{0}")]
    LimitExceeded(String),
    /// The caller cancelled the operation.
    #[error("interrupted")]
    Interrupted,
}
