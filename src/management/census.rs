//! The numbers of queues, wherever they are led. They are fetched for a request, and never kept,
//! so a cluster that nobody watches spends nothing on them.

use std::sync::Arc;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::Api;
use super::api::ConnectionDetails;
use super::members::Question;
use super::rates::{Baseline, Measure};
use crate::broker::{Node, Queue};
use crate::catalog::Id;
use crate::queue::{QueueStats, StreamStats};
use crate::stats::Counts;

/// What only a queue's leader knows.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Figures {
    pub stats: QueueStats,
    /// Those of `stats.counts`.
    pub rates: Counts,
    pub depths: [Measure; 3],
    pub stream: Option<Box<StreamStats>>,
    pub owner: Option<Box<ConnectionDetails>>,
}

impl Figures {
    fn read(node: &Node, baseline: &Baseline, queue: &Queue) -> Self {
        let stats = queue.stats(baseline.now);
        let owner = (queue.definition.owner).and_then(|owner| node.clients.get(owner));
        Self {
            rates: (baseline.counted(baseline.counts_of(queue.id), stats.counts)).rates,
            depths: baseline.depths(queue.id, stats.depths()),
            stream: queue.stream_stats().map(Box::new),
            owner: owner.map(|owner| Box::new(ConnectionDetails::of(&owner))),
            stats,
        }
    }
}

pub struct Census {
    node: Arc<Node>,
    pub baseline: Baseline,
    elsewhere: HashMap<Id, Figures>,
}

impl Census {
    /// It also knows every queue that is led here.
    pub fn of<'a>(api: &Arc<Api>, queues: impl IntoIterator<Item = &'a Arc<Queue>>) -> Self {
        let ids = queues.into_iter().map(|queue| (&**queue, queue.id));
        let answers = api.ask_leaders(ids, FiguresOf);
        Self {
            node: api.node.clone(),
            elsewhere: answers.into_iter().flatten().collect(),
            baseline: api.baseline(),
        }
    }

    /// Nothing if its leader is out of reach.
    pub fn figures(&self, queue: &Queue) -> Option<Figures> {
        let read = || Figures::read(&self.node, &self.baseline, queue);
        (self.elsewhere.get(&queue.id).cloned()).or_else(|| queue.is_led_here().then(read))
    }

    /// Quicker than `figures`.
    pub fn stats(&self, queue: &Queue) -> QueueStats {
        match self.elsewhere.get(&queue.id) {
            Some(figures) => figures.stats,
            None if queue.is_led_here() => queue.stats(self.baseline.now),
            None => QueueStats::default(),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct FiguresOf(Vec<Id>);

impl Question for FiguresOf {
    const PATH: &str = "/figures";
    type Answer = Vec<(Id, Figures)>;

    fn answer(&self, api: &Arc<Api>) -> Self::Answer {
        let (node, baseline) = (&api.node, api.baseline());
        let queues = self.0.iter().filter_map(|id| node.shards().queue(*id));
        let led = queues.filter(|queue| queue.is_led_here());
        (led.map(|queue| (queue.id, Figures::read(node, &baseline, &queue)))).collect()
    }
}
