//! The test says what time it is, so these do not depend on how fast they run.

use std::sync::Arc;

use leveret_codec::*;
use tokio::runtime::Handle;

use crate::broker::Node;
use crate::clock::Millis;
use crate::config::Config;
use crate::peer::Peer;
use crate::protocol::Connection;

const TIMEOUT_MS: u64 = 60_000;
const LATEST_MS: u64 = 1000;

/// A consumer of its own queue, on a connection without a socket.
struct Consumer {
    connection: Connection,
    now: Millis,
}

impl Consumer {
    fn start(node: &Arc<Node>, now: Millis) -> Self {
        let addr = ([127, 0, 0, 1], 1).into();
        let peer = Peer {
            addr,
            local_addr: addr,
            proxy: None,
            tls: None,
        };
        let connection = Connection::new(node.clone(), peer, Arc::default());
        let arguments =
            TableBuf::from_iter([("x-consumer-timeout", Value::I64(TIMEOUT_MS as i64))]);
        let mut input = PROTOCOL_HEADER.to_vec();
        ConnectionStartOk {
            mechanism: "PLAIN",
            response: b"\0guest\0guest",
            ..Default::default()
        }
        .encode(0, &mut input);
        ConnectionTuneOk::default().encode(0, &mut input);
        ConnectionOpen { virtual_host: "/" }.encode(0, &mut input);
        ChannelOpen {}.encode(1, &mut input);
        QueueDeclare {
            queue: "q",
            exclusive: true,
            arguments: arguments.as_table(),
            ..Default::default()
        }
        .encode(1, &mut input);
        BasicConsume {
            queue: "q",
            ..Default::default()
        }
        .encode(1, &mut input);
        let mut consumer = Self { connection, now };
        assert_eq!(consumer.step(&input).last(), Some(&BasicConsumeOk::ID));
        consumer
    }

    /// Returns the methods that the broker sends.
    fn step(&mut self, input: &[u8]) -> Vec<MethodId> {
        assert_eq!(self.connection.receive(input, self.now), input.len());
        self.connection.advance(self.now);
        let output = Vec::from_iter(self.connection.output().pieces()).concat();
        self.connection.output_written();
        let (mut rest, mut sent) = (&output[..], Vec::new());
        while let Some(frame) = Frame::parse(rest, u32::MAX).unwrap() {
            rest = &rest[frame.wire_len()..];
            if frame.kind == FrameKind::Method {
                sent.push(Method::parse(frame.payload).unwrap().id());
            }
        }
        sent
    }

    /// Returns the time by which it must be acknowledged.
    fn take_delivery(&mut self) -> Millis {
        let mut input = Vec::new();
        BasicPublish {
            routing_key: b"q",
            ..Default::default()
        }
        .encode(1, &mut input);
        ContentHeader {
            class_id: BasicPublish::ID.class,
            body_size: 0,
            properties: &[0, 0],
        }
        .encode(1, &mut input);
        assert_eq!(self.step(&input), [BasicDeliver::ID]);
        self.now + TIMEOUT_MS
    }

    /// Like the socket's owner, it lets the connection run only at the times that it asks for.
    #[track_caller]
    fn assert_closed_just_after(mut self, deadline: Millis) {
        loop {
            let next = self.connection.next_timeout().expect("a timer");
            assert!(next > self.now && next <= deadline + LATEST_MS, "{next}");
            self.now = next;
            match &self.step(&[])[..] {
                [] => {}
                sent => break assert_eq!(sent, [ChannelClose::ID]),
            }
        }
        assert!(self.now > deadline, "{} ms early", deadline - self.now);
    }
}

/// Runs `case` at each millisecond of a second, as deadlines are rounded.
fn at_every_phase(case: impl Fn(Consumer)) {
    let folder = tempfile::tempdir().unwrap();
    let (node, _workers, _) = Node::open(Config::new(folder.path()), Handle::current()).unwrap();
    let start = node.clock.now();
    (start..start + 1000).for_each(|now| case(Consumer::start(&node, now)));
}

#[tokio::test]
async fn the_channel_closes_within_a_second_after_the_deadline() {
    at_every_phase(|mut consumer| {
        let deadline = consumer.take_delivery();
        consumer.now = deadline;
        consumer.take_delivery();
        consumer.assert_closed_just_after(deadline);
    });
}

#[tokio::test]
async fn after_an_ack_the_next_delivery_has_its_own_deadline() {
    at_every_phase(|mut consumer| {
        consumer.take_delivery();
        consumer.now += 5000;
        let deadline = consumer.take_delivery();
        let mut ack = Vec::new();
        BasicAck {
            delivery_tag: 1,
            multiple: false,
        }
        .encode(1, &mut ack);
        assert_eq!(consumer.step(&ack), []);
        consumer.assert_closed_just_after(deadline);
    });
}
