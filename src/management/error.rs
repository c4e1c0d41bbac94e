//! A refusal, in the shape that RabbitMQ's tools expect.

use axum::http::header::WWW_AUTHENTICATE;
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use leveret_codec::ReplyCode;
use schemars::JsonSchema;
use serde::Serialize;

use super::output::{Json, Output};
use crate::error::AmqpError;

pub type Reply<T> = Result<T, ApiError>;

#[derive(Serialize, JsonSchema)]
pub struct ApiError {
    #[serde(skip)]
    status: StatusCode,
    /// How to log in, if that is what is missing.
    #[serde(skip)]
    challenge: Option<&'static str>,
    error: &'static str,
    pub reason: String,
}

impl ApiError {
    pub fn new(status: StatusCode, error: &'static str, reason: impl Into<String>) -> Self {
        Self {
            status,
            challenge: None,
            error,
            reason: reason.into(),
        }
    }

    pub fn bad_request(reason: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "bad_request", reason)
    }

    pub fn bad_field(field: &str, problem: impl std::fmt::Display) -> Self {
        Self::bad_request(format!("{field}: {problem}"))
    }

    /// Tools take 403 for something else, so every refusal is 401.
    pub fn refused(reason: impl Into<String>) -> Self {
        Self::new(StatusCode::UNAUTHORIZED, "not_authorised", reason)
    }

    pub fn login_needed(reason: &str) -> Self {
        Self {
            challenge: Some("Basic realm=\"Leveret\", charset=\"UTF-8\""),
            ..Self::refused(reason)
        }
    }

    /// A browser asks for a password by itself unless the scheme is one that it does not know.
    pub fn without_prompt(mut self) -> Self {
        self.challenge = self.challenge.and(Some("Session"));
        self
    }

    pub fn not_found() -> Self {
        Self::new(StatusCode::NOT_FOUND, "Object Not Found", "Not Found")
    }

    pub fn unavailable(reason: impl Into<String>) -> Self {
        Self::new(
            StatusCode::SERVICE_UNAVAILABLE,
            "service_unavailable",
            reason,
        )
    }

    /// For a failure that is the request's fault whatever its code, such as a missing reference.
    pub fn invalid(error: AmqpError) -> Self {
        Self::bad_request(error.text())
    }
}

impl From<AmqpError> for ApiError {
    fn from(error: AmqpError) -> Self {
        match error.code() {
            ReplyCode::NotFound => Self::new(StatusCode::NOT_FOUND, "not_found", error.text()),
            ReplyCode::AccessRefused | ReplyCode::NotAllowed => Self::refused(error.text()),
            ReplyCode::ResourceError => Self::unavailable(error.text()),
            _ => Self::invalid(error),
        }
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let mut response = Json::of(&self).with_status(self.status).respond();
        if let Some(challenge) = self.challenge.map(HeaderValue::from_static) {
            response.headers_mut().insert(WWW_AUTHENTICATE, challenge);
        }
        response
    }
}
