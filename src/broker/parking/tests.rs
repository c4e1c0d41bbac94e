use leveret_codec::{Properties, TableBuf, Value};
use tokio::runtime::Handle;

use super::*;
use crate::broker::{Batch, Publication, RouteFinder, Vhost};
use crate::catalog::QueueDefinition;
use crate::config::{Config, ResourceLimit};
use crate::queue::{Got, Message, Outcome};

const PATIENCE: Duration = Duration::from_secs(60);

/// A queue that parks what fails once.
fn declare(node: &Arc<Node>, vhost: &Arc<Vhost>, name: &str) -> Arc<Queue> {
    let arguments = TableBuf::from_iter([("x-delivery-limit", Value::I64(0))]);
    let definition = QueueDefinition {
        name: name.into(),
        arguments: arguments.as_table().into(),
        ..QueueDefinition::default()
    };
    let _ = vhost.declare_queue(node, definition).unwrap();
    vhost.find_queue(name).unwrap()
}

fn parked(node: &Node, queue: &Queue) -> u64 {
    queue.stats(node.clock.now()).parked
}

async fn until(is_done: impl Fn() -> bool) {
    let waiting = async {
        while !is_done() {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    };
    tokio::time::timeout(PATIENCE, waiting).await.unwrap();
}

/// Returns once any message that is parked next will be younger.
async fn park_one(node: &Arc<Node>, vhost: &Vhost, queue: &Arc<Queue>) {
    let publication = Publication {
        message: Message {
            routing_key: queue.name().as_bytes(),
            properties: &[0, 0],
            body: &[0; 1000],
            ..Message::default()
        },
        properties: &Properties::default(),
        copies: &[],
    };
    let (before, now) = (parked(node, queue), node.clock.now());
    let (mut batch, mut finder) = (Batch::default(), RouteFinder::default());
    let routes = finder.find(vhost, &publication).unwrap();
    batch.publish(&publication, routes, now, None);
    batch.commit(node, now);
    node.with_queue(queue, now, |state, context| {
        let Got::Message { run, .. } = state.get(&Arc::default(), 1, false, context) else {
            panic!("the message is not there");
        };
        state.settle(None, &run.parcel, Outcome::Fail, context);
    });
    until(|| parked(node, queue) > before).await;
    let parked_by = node.clock.now();
    until(|| node.clock.now() > parked_by).await;
}

#[tokio::test]
async fn short_of_the_disk_alarm_the_oldest_of_all_queues_go_first() {
    let folder = tempfile::tempdir().unwrap();
    let mut config = Config::new(folder.path());
    config.disk_free_limit = ResourceLimit::Absolute(0);
    let (node, _workers, _) = Node::open(config, Handle::current()).unwrap();
    let vhost = node.vhost("/").unwrap();
    let [a, b] = ["a", "b"].map(|name| declare(&node, &vhost, name));
    for queue in [&b, &a, &a, &b, &a, &b] {
        park_one(&node, &vhost, queue).await;
    }
    let each = a.slot.lock().state.backlog.parked_bytes() / 3;

    let disk_free_limit = 1 << 30;
    let margin = disk_free_limit + 2 * node.config.journal_file_size;
    for (lacking, left) in [
        (0, [3, 3]),
        (1, [3, 2]),
        (2 * each, [1, 2]),
        (each, [1, 1]),
        (each, [0, 1]),
        (100 * each, [0, 0]),
    ] {
        let resources = Resources {
            disk_free: margin - lacking,
            disk_free_limit,
            ..Resources::default()
        };
        assert!(!resources.disk_alarm());
        node.limit_parking(resources);
        assert_eq!([&a, &b].map(|queue| parked(&node, queue)), left);
    }
}
