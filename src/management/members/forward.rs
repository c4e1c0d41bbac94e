//! Takes a call to the node that can answer it.

use std::time::Duration;

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::{Instant, sleep, timeout};

use super::Members;
use super::tunnel::{DEADLINE, Failure};
use crate::catalog::{NodeId, Shard};
use crate::management::error::{ApiError, Reply};
use crate::management::routes::Errand;

/// How long a call waits for a group to elect a leader.
const FAILOVER: Duration = Duration::from_secs(3);
const LEADER_POLL: Duration = Duration::from_millis(20);

/// Where a call is answered.
pub enum Place {
    Here,
    Leader(Shard),
    /// Here, if the leader is out of reach.
    LeaderOrHere(Shard),
    Node(NodeId),
    /// On the node that does not answer 404.
    Anywhere,
    /// The same, for what belongs to some queue.
    AnyLeader,
    Everywhere,
}

fn out_of_reach() -> ApiError {
    ApiError::unavailable("the node that must answer is out of reach")
}

fn in_doubt() -> ApiError {
    ApiError::unavailable("its leader changed or fell silent, so it may or may not have been done")
}

impl Members {
    pub async fn dispatch(&self, errand: &Errand) -> Reply<Response> {
        match errand.place() {
            Place::Leader(shard) => (self.at_leader(errand, shard).await)
                .unwrap_or_else(|| Err(ApiError::unavailable("its leader is out of reach"))),
            Place::LeaderOrHere(shard) => match self.at_leader(errand, shard).await {
                Some(answer) => answer,
                None => errand.run().await,
            },
            _ if errand.call.forwarded.is_some() => errand.run().await,
            Place::Node(id) if id != self.cluster.id() => {
                self.forward(errand, id).await.map_err(|_| out_of_reach())
            }
            Place::Here | Place::Node(_) => errand.run().await,
            Place::Anywhere => self.anywhere(errand).await,
            Place::AnyLeader => self.at_any_leader(errand).await,
            Place::Everywhere => self.everywhere(errand).await,
        }
    }

    async fn forward(&self, errand: &Errand, member: NodeId) -> Result<Response, Failure> {
        (self.send(member, || errand.call.again(false, errand.take_body()))).await
    }

    /// Nothing if no leader has been reached, and so nothing was done.
    async fn at_leader(&self, errand: &Errand, shard: Shard) -> Option<Reply<Response>> {
        let (call, deadline) = (&errand.call, Instant::now() + FAILOVER);
        let may_repeat = call.method.is_safe();
        loop {
            match self.cluster.leader(shard) {
                Some(leader) if leader == self.cluster.id() => {
                    if let Some(reign) = call.node.reign_over(shard) {
                        let answer = errand.run().await.into_response();
                        // A queue that is no longer led here ignores what is done to it.
                        if !reign.is_over() {
                            return Some(Ok(answer));
                        } else if !may_repeat {
                            let is_explained = answer.status() == StatusCode::SERVICE_UNAVAILABLE;
                            return Some(is_explained.then_some(answer).ok_or_else(in_doubt));
                        }
                    }
                }
                _ if call.forwarded.is_some() => {
                    return Some(Ok(StatusCode::MISDIRECTED_REQUEST.into_response()));
                }
                Some(leader) => match self.forward(errand, leader).await {
                    Ok(answer) if answer.status() != StatusCode::MISDIRECTED_REQUEST => {
                        return Some(Ok(answer));
                    }
                    Err(Failure::Unanswered) if !may_repeat => return Some(Err(in_doubt())),
                    _ => {}
                },
                None => {}
            }
            if !shard.is_group() || !errand.has_body() || Instant::now() >= deadline {
                return None;
            }
            sleep(LEADER_POLL).await;
        }
    }

    /// The others' answers, as they come.
    fn spread(&self, errand: &Errand) -> impl StreamExt<Item = Reply<Response>> + Unpin {
        let ask = |member| async move {
            let answer = timeout(DEADLINE, self.forward(errand, member)).await;
            answer.ok().and_then(Result::ok).ok_or_else(out_of_reach)
        };
        FuturesUnordered::from_iter(self.others().into_iter().map(ask))
    }

    async fn anywhere(&self, errand: &Errand) -> Reply<Response> {
        let mut fallback = errand.run().await.into_response();
        if fallback.status() != StatusCode::NOT_FOUND {
            return Ok(fallback);
        }
        let mut answers = self.spread(errand);
        while let Some(answer) = answers.next().await {
            let answer = answer.into_response();
            match answer.status() {
                StatusCode::NOT_FOUND => {}
                StatusCode::SERVICE_UNAVAILABLE => fallback = answer,
                _ => return Ok(answer),
            }
        }
        Ok(fallback)
    }

    /// A 404 counts only if each group had the same leader throughout.
    async fn at_any_leader(&self, errand: &Errand) -> Reply<Response> {
        let deadline = Instant::now() + FAILOVER;
        let leaders =
            || Option::<Vec<_>>::from_iter(Shard::groups().map(|it| self.cluster.leader(it)));
        loop {
            let (before, answer) = (leaders(), self.anywhere(errand).await?);
            if answer.status() != StatusCode::NOT_FOUND || (before.is_some() && before == leaders())
            {
                return Ok(answer);
            } else if Instant::now() >= deadline {
                return Err(out_of_reach());
            }
            sleep(LEADER_POLL).await;
        }
    }

    async fn everywhere(&self, errand: &Errand) -> Reply<Response> {
        let (mut worst, mut answers) = (errand.run().await?, self.spread(errand));
        while let Some(answer) = answers.next().await {
            worst = std::cmp::max_by_key(answer.into_response(), worst, Response::status);
        }
        Ok(worst)
    }
}
