//! A result that a single node has at once, and that a cluster may have to fetch.

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use crate::error::AmqpError;

#[must_use]
pub enum Eventual<T> {
    Now(T),
    Later(BoxFuture<'static, Result<T, AmqpError>>),
}

impl<T: Send + 'static> Eventual<T> {
    pub fn later(future: impl Future<Output = Result<T, AmqpError>> + Send + 'static) -> Self {
        Self::Later(future.boxed())
    }

    pub fn and_then<U: Send + 'static>(
        self,
        next: impl FnOnce(T) -> Result<Eventual<U>, AmqpError> + Send + 'static,
    ) -> Result<Eventual<U>, AmqpError> {
        match self {
            Self::Now(value) => next(value),
            Self::Later(future) => Ok(Eventual::later(async { next(future.await?)?.get().await })),
        }
    }

    pub fn map<U: Send + 'static>(self, next: impl FnOnce(T) -> U + Send + 'static) -> Eventual<U> {
        match self {
            Self::Now(value) => Eventual::Now(next(value)),
            Self::Later(future) => Eventual::later(async { future.await.map(next) }),
        }
    }

    pub async fn get(self) -> Result<T, AmqpError> {
        match self {
            Self::Now(value) => Ok(value),
            Self::Later(future) => future.await,
        }
    }
}
