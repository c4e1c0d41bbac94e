//! Asks the nodes for what each alone knows. One that does not answer in time is left out.
//!
//! All of this blocks, as handlers do.

use std::sync::Arc;

use axum::Router;
use axum::body::{Body, Bytes, to_bytes};
use axum::extract::{Request, State};
use axum::http::{Method, StatusCode};
use axum::routing::post;
use foldhash::HashMap;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::runtime::Handle;
use tokio::task::JoinHandle;

use crate::broker::Queue;
use crate::catalog::NodeId;
use crate::management::Api;
use crate::management::call::Call;
use crate::store;

/// It and its answer travel as postcard. The asker has checked the caller's rights.
pub trait Question: Serialize + DeserializeOwned + Send + 'static {
    const PATH: &str;
    type Answer: Serialize + DeserializeOwned;

    fn answer(&self, api: &Arc<Api>) -> Self::Answer;
}

pub fn answering<Q: Question>(router: Router<Arc<Api>>) -> Router<Arc<Api>> {
    let answer = async |State(api): State<Arc<Api>>, body: Body| {
        let bytes = to_bytes(body, usize::MAX).await.unwrap_or_default();
        let answering = tokio::task::spawn_blocking(move || {
            let question = store::decode::<Q>(&mut &bytes[..]).ok()?;
            Some(store::encode(&question.answer(&api)))
        });
        (answering.await.ok().flatten()).ok_or(StatusCode::BAD_REQUEST)
    };
    router.route(Q::PATH, post(answer))
}

/// Requests that are on their way.
struct Asked(Vec<JoinHandle<Option<Bytes>>>);

impl Asked {
    fn answers<A: DeserializeOwned>(self) -> impl Iterator<Item = A> {
        self.0.into_iter().filter_map(|task| {
            let bytes = Handle::current().block_on(task).ok()??;
            store::decode(&mut &bytes[..]).ok()
        })
    }
}

impl Api {
    fn others(&self) -> impl Iterator<Item = NodeId> {
        self.members.iter().flat_map(|members| members.others())
    }

    fn start(self: &Arc<Self>, requests: impl Iterator<Item = (NodeId, Request)>) -> Asked {
        let start = |(member, request)| {
            let api = self.clone();
            tokio::spawn(async move { api.members.as_ref()?.fetch(member, request).await })
        };
        Asked(requests.map(start).collect())
    }

    fn asking<Q: Question>(&self, question: &Q) -> Request {
        let mut request = self.request(None, store::encode(question).into());
        *request.method_mut() = Method::POST;
        *request.uri_mut() = axum::http::Uri::from_static(Q::PATH);
        request
    }

    /// This node's answer is first.
    pub fn ask_all<Q: Question>(self: &Arc<Self>, question: Q) -> Vec<Q::Answer> {
        let asked = self.start(self.others().map(|id| (id, self.asking(&question))));
        let own = question.answer(self);
        std::iter::once(own).chain(asked.answers()).collect()
    }

    /// Asks each leader but this node about its share of some queues.
    pub fn ask_leaders<'a, T, Q: Question>(
        self: &Arc<Self>,
        subjects: impl Iterator<Item = (&'a Queue, T)>,
        question: fn(Vec<T>) -> Q,
    ) -> Vec<Q::Answer> {
        let Some(cluster) = self.cluster() else {
            return Vec::new();
        };
        let (mut leaders, mut shares) = (HashMap::default(), HashMap::<_, Vec<_>>::default());
        for (queue, subject) in subjects {
            let leader =
                (leaders.entry(queue.shard)).or_insert_with(|| cluster.leader(queue.shard));
            if let Some(leader) = leader.filter(|leader| *leader != cluster.id()) {
                shares.entry(leader).or_default().push(subject);
            }
        }
        let requests = (shares.into_iter()).map(|(id, share)| (id, self.asking(&question(share))));
        self.start(requests).answers().collect()
    }
}

impl Call {
    /// The others' parts of the listing that this call is for.
    pub fn other_parts<P: DeserializeOwned>(&self) -> Vec<P> {
        let requests = (self.api.others()).map(|id| (id, self.again(true, Body::empty())));
        self.api.start(requests).answers().collect()
    }
}
