//! A stream's consumers. Each waits in the list of what it waits for, so that an event costs
//! nothing for those whom it does not concern.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;

use super::LANE;
use super::groups::Role;
use super::reader::{Reader, Status};
use crate::queue::backlog::{Backlog, Context};
use crate::queue::delivery::Appetite;
use crate::queue::outlet::{EventKind, Offer};
use crate::queue::stats::Meter;
use crate::queue::{ConsumerId, Outcome, Parcel};
use crate::stats::Count;

#[derive(Default)]
pub struct Readers {
    pub(super) entries: HashMap<ConsumerId, Reader>,
    /// Of the groups that have a consumer here.
    pub(super) roles: HashMap<Arc<str>, Role>,
    /// The active consumers whose groups may have moved on.
    pub(super) moved: Vec<ConsumerId>,
    /// In these lists, one whose status has changed since is passed over.
    turns: VecDeque<ConsumerId>,
    at_end: Vec<ConsumerId>,
    loading: Vec<ConsumerId>,
    /// How many entries are `Gone`.
    gone: usize,
    /// The messages before this offset are known to be synced.
    pub(super) visible: u64,
    /// Somebody waits for a sync, and will then call `reveal`.
    pub(super) awaits_sync: bool,
    has_new_pages: bool,
}

impl Readers {
    pub fn len(&self) -> usize {
        self.entries.len() - self.gone
    }

    pub(super) fn add(&mut self, reader: Reader) {
        let (id, group) = (reader.consumer.id, reader.group.clone());
        self.entries.insert(id, reader);
        match group {
            Some(group) => self.roles.entry(group).or_default().consumers += 1,
            None => self.wake(id, Status::Standby),
        }
    }

    pub(super) fn wake(&mut self, id: ConsumerId, from: Status) {
        if let Some(reader) = self.entries.get_mut(&id).filter(|it| it.status == from) {
            reader.status = Status::InTurn;
            self.turns.push_back(id);
        }
    }

    pub fn resume(&mut self, id: ConsumerId) {
        self.wake(id, Status::Stalled);
    }

    pub fn page_loaded(&mut self) {
        self.has_new_pages = true;
        for id in std::mem::take(&mut self.loading) {
            self.wake(id, Status::Loading);
        }
    }

    pub(super) fn reveal(&mut self, end: u64) {
        (self.visible, self.awaits_sync) = (end, false);
        let mut waiting = std::mem::take(&mut self.at_end);
        waiting
            .drain(..)
            .for_each(|id| self.wake(id, Status::AtEnd));
        self.at_end = waiting;
    }

    pub fn halt(&mut self, id: ConsumerId) {
        if let Some(reader) = self.entries.get_mut(&id) {
            reader.status = Status::Halted;
        }
    }

    pub fn remove(&mut self, id: ConsumerId) {
        let Some(reader) = self.entries.get_mut(&id) else {
            return;
        };
        reader.status = Status::Gone;
        self.gone += 1;
        if let Some(role) = reader.group.as_ref().and_then(|it| self.roles.get_mut(it)) {
            role.consumers -= 1;
            role.appointed.take_if(|appointed| *appointed == id);
            if role.holder == Some(id) {
                return self.moved.push(id);
            }
        }
        self.forget(id);
    }

    /// For one that is `Gone`.
    pub(super) fn forget(&mut self, id: ConsumerId) {
        self.gone -= 1;
        if let Some(group) = self.entries.remove(&id).and_then(|reader| reader.group)
            && self.roles[&group].is_vacant()
        {
            self.roles.remove(&group);
        }
    }

    pub fn cancel_all(&mut self) {
        for Reader { consumer, .. } in std::mem::take(self).entries.into_values() {
            (consumer.outlet).notify(consumer.channel, EventKind::Cancelled(consumer.id));
        }
    }

    /// However a delivery is settled, it stays in the stream and its consumer may have another.
    pub fn settled(
        &mut self,
        id: ConsumerId,
        parcel: &Parcel,
        outcome: Outcome,
        backlog: &mut Backlog,
        context: &mut Context,
    ) {
        let Some(reader) = self.entries.get_mut(&id) else {
            return;
        };
        reader.unacked -= u64::from(parcel.count);
        if reader.group.is_some() {
            reader.unsettled.remove(parcel.seqs());
            if self.moved.last() != Some(&id) {
                self.moved.push(id);
            }
            if matches!(outcome, Outcome::Lose | Outcome::Requeue | Outcome::Recover) {
                self.take_back(id, parcel, backlog, context);
            }
        }
        self.wake(id, Status::Full);
    }

    pub fn any_has_room(&self) -> bool {
        !self.at_end.is_empty() || !self.loading.is_empty()
    }

    /// Readers take turns, so those that have just been served are the last to ask for a page.
    pub(super) fn dispatch(&mut self, backlog: &mut Backlog, meter: &mut Meter, context: &Context) {
        while let Some(id) = self.turns.pop_front_if(|_| !backlog.is_paused()) {
            let in_turn = |reader: &&mut Reader| reader.status == Status::InTurn;
            let Some(reader) = self.entries.get_mut(&id).filter(in_turn) else {
                continue;
            };
            let before = reader.next();
            reader.status = serve(reader, self.visible, backlog, meter, context);
            match reader.status {
                Status::InTurn => self.turns.push_back(id),
                Status::AtEnd => self.at_end.push(id),
                Status::Loading => self.loading.push(id),
                _ => {}
            }
            // Its filter has let nothing through, so no ack will move its group.
            if reader.group.is_some() && reader.unacked == 0 && reader.next() != before {
                self.moved.push(id);
            }
        }
        if self.turns.len() > 2 * self.entries.len() {
            self.turns = self.with_status(Status::InTurn).collect();
        }
        if self.at_end.len() > 2 * self.entries.len() {
            self.at_end = self.with_status(Status::AtEnd).collect();
        }
        if std::mem::take(&mut self.has_new_pages) {
            self.drop_passed_pages(backlog);
        }
    }

    fn with_status(&self, status: Status) -> impl Iterator<Item = ConsumerId> {
        let entries = self.entries.iter();
        entries.filter_map(move |(id, reader)| (reader.status == status).then_some(*id))
    }

    /// Keeps the pages that a reader is in, or comes to next.
    fn drop_passed_pages(&self, backlog: &mut Backlog) {
        let lane = &backlog.stored.lanes[usize::from(LANE)];
        backlog.cursors[usize::from(LANE)].keep_pages(|seqs| {
            let previous = lane
                .overlapping(seqs.start.saturating_sub(1)..seqs.end)
                .next();
            let near = previous.map_or(seqs.start, |span| span.seqs().start)..seqs.end;
            let mut readers = self.entries.values();
            readers.any(|reader| reader.status != Status::Standby && near.contains(&reader.next()))
        });
    }
}

/// Delivers one run at most, and tells the reader's status after that.
fn serve(
    reader: &mut Reader,
    end: u64,
    backlog: &mut Backlog,
    meter: &mut Meter,
    context: &Context,
) -> Status {
    let (consumer, credit, mut status) = (reader.consumer.clone(), reader.credit(), Status::Full);
    if credit == 0 {
        return status;
    }
    let offer = consumer.outlet.offer(&consumer, |count, bytes| {
        let count = count.min(credit);
        let taken = reader.take(Appetite { count, bytes }, end, backlog, context);
        taken
            .map(|run| (run, false))
            .map_err(|why| status = why)
            .ok()
    });
    match offer {
        Offer::NothingToDeliver => status,
        Offer::Stalled => Status::Stalled,
        Offer::Delivered(parcel, _) => {
            meter.handed_out(Count::Deliver, &parcel, false, context.now);
            reader.unacked += u64::from(parcel.count);
            if reader.group.is_some() {
                reader.unsettled.insert(parcel.seqs());
            }
            Status::InTurn
        }
    }
}
