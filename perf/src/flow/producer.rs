//! One publishing connection, held back by its confirms, its transaction and its pace.

use std::ops::Range;
use std::time::Duration;

use anyhow::{Result, ensure};
use leveret_codec::*;

use super::Shared;
use super::batch::Batch;
use super::link::Link;
use crate::check::{MessageId, Seen};
use crate::client::{Connection, unexpected};
use crate::measure::Pace;
use crate::settings::Settings;

pub struct Producer {
    pub link: Link,
    batch: Batch,
    /// The part of the batch that the socket has yet to take.
    unwritten: Range<usize>,
    next: MessageId,
    /// How many messages to publish in all.
    quota: u64,
    receipts: Receipts,
    /// Whether the broker, and not the pace, is why a message that is due has not been sent.
    held_back: bool,
}

/// How the broker says that it has taken a message.
enum Receipts {
    None,
    Confirms {
        window: u64,
        confirmed: Seen,
    },
    Commits {
        size: u64,
        committed: u64,
        committing: bool,
    },
}

impl Producer {
    pub fn select_mode(connection: &mut Connection, settings: &Settings) -> Result<()> {
        if settings.confirms > 0 {
            connection.call(ConfirmSelect::default(), ConfirmSelectOk::ID)?;
        } else if settings.transaction > 0 {
            connection.call(TxSelect {}, TxSelectOk::ID)?;
        }
        Ok(())
    }

    pub fn new(index: usize, link: Link, shared: &mut Shared) -> Self {
        let settings = shared.settings;
        let frame_max = link.connection.frame_max;
        Self {
            link,
            batch: Batch::new(index, &mut shared.envelope, &shared.format, frame_max),
            unwritten: 0..0,
            next: MessageId {
                producer: index,
                sequence: 0,
            },
            quota: match settings.count {
                0 => u64::MAX,
                count => shared.layout.share_of(index, count),
            },
            receipts: match (settings.confirms, settings.transaction) {
                (0, 0) => Receipts::None,
                (0, size) => Receipts::Commits {
                    size,
                    committed: 0,
                    committing: false,
                },
                (window, _) => Receipts::Confirms {
                    window,
                    confirmed: Seen::default(),
                },
            },
            held_back: false,
        }
    }

    /// Publishes nothing beyond what is already on its way.
    pub fn stop(&mut self) {
        self.quota = self.next.sequence;
    }

    /// Messages that the broker has taken, as far as it is asked to say.
    pub fn accepted(&self) -> u64 {
        match &self.receipts {
            Receipts::None => self.next.sequence,
            Receipts::Confirms { confirmed, .. } => confirmed.len(),
            Receipts::Commits { committed, .. } => *committed,
        }
    }

    pub fn is_done(&self) -> bool {
        self.accepted() == self.quota && self.unwritten.is_empty()
    }

    /// When the pace next lets it publish, if that is all it waits for.
    pub fn next_due(&self, shared: &Shared) -> Option<Duration> {
        let pace = shared
            .pace
            .filter(|_| !self.held_back && self.next.sequence < self.quota)?;
        Some(pace.due(shared.layout.turn_of(self.next)))
    }

    /// Reads what has come and sends at most one batch of at most `allowance` messages, so that
    /// the consumers get their turn. Returns whether it could go on without waiting.
    pub fn turn(&mut self, allowance: u64, shared: &mut Shared) -> Result<bool> {
        if self.link.readable {
            self.read_receipts()?;
        }
        let mut more = false;
        let is_free = self.unwritten.is_empty() && self.link.writable;
        let room = if is_free {
            self.window().min(allowance)
        } else {
            0
        };
        if room > 0 {
            more = self.prepare_batch(room, shared);
        } else {
            self.held_back = true;
        }
        self.commit_if_due();
        self.unwritten.start += self
            .link
            .write(&self.batch.bytes()[self.unwritten.clone()])?;
        self.link.flush()?;
        Ok(self.link.readable || (self.link.writable && (more || !is_free)))
    }

    fn window(&self) -> u64 {
        let waiting = self.next.sequence - self.accepted();
        match self.receipts {
            Receipts::None => u64::MAX,
            Receipts::Confirms { window, .. } => window - waiting,
            Receipts::Commits {
                committing: true, ..
            } => 0,
            Receipts::Commits { size, .. } => size - waiting,
        }
    }

    /// Returns whether more messages could have gone than fit the batch.
    fn prepare_batch(&mut self, room: u64, shared: &mut Shared) -> bool {
        let (layout, now) = (shared.layout, shared.meter.elapsed());
        let due = shared.pace.map_or(u64::MAX, |pace| {
            layout.share_of(self.next.producer, pace.turns_due(now))
        });
        let wanted = due.min(self.quota).saturating_sub(self.next.sequence);
        let count = wanted.min(room).min(self.batch.capacity());

        // A message that the broker kept waiting counts its latency from when it was due.
        let late: Option<Pace> = shared.pace.filter(|_| self.held_back);
        let sent_nanos = |id| {
            late.map_or(now, |pace| pace.due(layout.turn_of(id)))
                .as_nanos() as u64
        };
        let len = self.batch.patch(
            self.next,
            count,
            &mut shared.envelope,
            &shared.format,
            sent_nanos,
        );
        self.unwritten = 0..len;
        self.next.sequence += count;
        self.held_back = (self.held_back && count < wanted) || room < wanted;
        shared.checker.note_published(self.next.producer, count);
        count < wanted.min(room)
    }

    fn commit_if_due(&mut self) {
        let Receipts::Commits {
            size,
            committed,
            committing,
        } = &mut self.receipts
        else {
            return;
        };
        // Through the outbox, so that the commit shares a write with the messages before it.
        let unwritten = std::mem::take(&mut self.unwritten);
        self.link
            .connection
            .outbox
            .extend_from_slice(&self.batch.bytes()[unwritten]);
        let open = self.next.sequence - *committed;
        if !*committing && open > 0 && (open == *size || self.next.sequence == self.quota) {
            self.link.connection.send(TxCommit {});
            *committing = true;
        }
    }

    fn read_receipts(&mut self) -> Result<()> {
        self.link.read()?;
        let published = self.next.sequence;
        while let Some(frame) = self.link.connection.inbox.take_frame()? {
            ensure!(
                frame.kind == FrameKind::Method,
                "a producer got a {:?} frame",
                frame.kind
            );
            match (Method::parse(frame.payload)?, &mut self.receipts) {
                (Method::BasicAck(ack), Receipts::Confirms { confirmed, .. }) => {
                    note_confirm(confirmed, ack, published)?;
                }
                (
                    Method::TxCommitOk(_),
                    Receipts::Commits {
                        committed,
                        committing,
                        ..
                    },
                ) => {
                    (*committed, *committing) = (published, false);
                }
                (other, _) => return Err(unexpected(&other)),
            }
        }
        Ok(())
    }
}

pub fn note_confirm(confirmed: &mut Seen, ack: BasicAck, published: u64) -> Result<()> {
    let tag = ack.delivery_tag;
    ensure!(
        (1..=published).contains(&tag),
        "the broker confirmed {tag}, which was not published"
    );
    if ack.multiple {
        for sequence in confirmed.first_missing()..tag {
            confirmed.insert(sequence);
        }
    } else {
        ensure!(
            confirmed.insert(tag - 1),
            "the broker confirmed {tag} twice"
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn confirms_count_once_in_any_order() {
        let mut confirmed = Seen::default();
        let mut confirm = |delivery_tag, multiple| {
            note_confirm(
                &mut confirmed,
                BasicAck {
                    delivery_tag,
                    multiple,
                },
                5,
            )
            .map(|()| confirmed.len())
            .ok()
        };
        assert_eq!(confirm(3, false), Some(1));
        assert_eq!(confirm(4, true), Some(4));
        assert_eq!(confirm(2, false), None);
        assert_eq!(confirm(6, true), None);
        assert_eq!(confirm(5, false), Some(5));
    }
}
