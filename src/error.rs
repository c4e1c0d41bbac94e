//! The error that closes a channel or a connection.

use std::fmt::{self, Write};

use leveret_codec::ReplyCode;
use serde::{Deserialize, Serialize};

/// A reply text travels as a short string.
const MAX_REPLY_TEXT_LEN: usize = 255;
const ELLIPSIS: &str = "...";

/// A refusal to send to the peer. [`ReplyCode::closes_connection`] gives its scope.
///
/// Boxed, so that the `Result`s of the fast path stay small.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "(u16, String)", into = "(u16, String)")]
pub struct AmqpError(Box<Refusal>);

#[derive(Clone, Debug, PartialEq)]
struct Refusal {
    code: ReplyCode,
    text: String,
}

macro_rules! shorthands {
    ($($name:ident => $code:ident,)*) => {$(
        #[doc = concat!("An error with [`ReplyCode::", stringify!($code), "`].")]
        #[cold]
        pub fn $name(text: impl Into<String>) -> Self {
            Self::new(ReplyCode::$code, text)
        }
    )*};
}

impl AmqpError {
    #[cold]
    pub fn new(code: ReplyCode, text: impl Into<String>) -> Self {
        let text = text.into();
        Self(Box::new(Refusal { code, text }))
    }

    shorthands! {
        not_found => NotFound,
        precondition_failed => PreconditionFailed,
        access_refused => AccessRefused,
        resource_locked => ResourceLocked,
        not_allowed => NotAllowed,
        not_implemented => NotImplemented,
        command_invalid => CommandInvalid,
        channel_error => ChannelError,
        unexpected_frame => UnexpectedFrame,
        frame_error => FrameError,
    }

    pub fn no_majority() -> Self {
        Self::new(
            ReplyCode::ResourceError,
            "this node cannot reach a majority of the cluster",
        )
    }

    pub fn code(&self) -> ReplyCode {
        self.0.code
    }

    pub fn text(&self) -> &str {
        &self.0.text
    }

    /// The text of the close method, such as `NOT_FOUND - no queue 'q'`, cut to fit 255 bytes.
    pub fn reply_text(&self) -> String {
        let mut text = format!("{} - {}", self.0.code.name(), self.0.text);
        if text.len() > MAX_REPLY_TEXT_LEN {
            text.truncate(text.floor_char_boundary(MAX_REPLY_TEXT_LEN - ELLIPSIS.len()));
            text.push_str(ELLIPSIS);
        }
        text
    }
}

/// The form for logs. The text quotes names that a peer chose, so control characters are escaped.
impl fmt::Display for AmqpError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} - ", self.0.code.name())?;
        self.0.text.chars().try_for_each(|character| {
            if character.is_control() {
                write!(f, "{}", character.escape_default())
            } else {
                f.write_char(character)
            }
        })
    }
}

impl std::error::Error for AmqpError {}

impl From<(u16, String)> for AmqpError {
    fn from((code, text): (u16, String)) -> Self {
        Self::new(
            ReplyCode::from_code(code).unwrap_or(ReplyCode::InternalError),
            text,
        )
    }
}

impl From<AmqpError> for (u16, String) {
    fn from(error: AmqpError) -> Self {
        (error.0.code.code(), error.0.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_reply_text_is_cut_between_characters() {
        let error = AmqpError::not_found(format!("q{}", "兔".repeat(200)));
        let expected = format!("NOT_FOUND - q{}...", "兔".repeat(79));
        assert_eq!(error.reply_text(), expected);
    }

    #[test]
    fn control_characters_are_escaped_in_logs_but_not_in_the_reply() {
        let error = AmqpError::not_found("no queue 'a\n\x1b'");
        assert_eq!(error.to_string(), r"NOT_FOUND - no queue 'a\n\u{1b}'");
        assert_eq!(error.reply_text(), "NOT_FOUND - no queue 'a\n\x1b'");
    }
}
