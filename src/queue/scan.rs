//! Goes through a queue's messages without changing anything: lanes from the highest, then the
//! timetable. Each step is planned under the queue's lock, and read from disk outside it.

use std::ops::{ControlFlow, Range};

use rangemap::RangeSet;
use serde::{Deserialize, Serialize};

use super::block::Block;
use super::lane::{Lane, Return, is_parking};
use super::sheet::{MessageId, Piece, Sheet};
use super::span::{Content, Span};
use super::timetable::{Reader, Slot};
use super::{Message, State, page};
use crate::clock::Millis;
use crate::store::{self, Segments};

/// A sheet takes no further span once it has this much.
const SHEET_BYTES: usize = 256 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Stage {
    Ready,
    Unacked,
    Delayed,
    Parked,
}

/// The messages that were in one stage at one time. Those that arrive later are outside it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Scope {
    pub stage: Stage,
    pub count: u64,
    lane_ends: Vec<u64>,
    timetable_end: u64,
    time: Millis,
    broker_started: Millis,
}

pub struct Scan {
    scope: Scope,
    next: Next,
    /// It ends with the first place that it looks at.
    is_single: bool,
}

enum Next {
    At(MessageId),
    Reading(Reader, Slot),
    End,
}

/// The part of a lane that makes the next sheet. For the timetable it is empty.
#[derive(Default)]
pub struct Plan {
    lane: u16,
    delivered_before: u64,
    spans: Vec<(Span, Vec<Alike>)>,
    bytes: usize,
    now: Millis,
    expired_before: Millis,
    /// After a crash, new messages can get the numbers that transient ones had.
    is_after_restart: bool,
}

type Alike = (Range<u64>, Option<Return>);

impl Stage {
    pub fn name(self) -> &'static str {
        match self {
            Self::Ready => "ready",
            Self::Unacked => "unacked",
            Self::Delayed => "delayed",
            Self::Parked => "parked",
        }
    }
}

impl State {
    pub fn scope(&mut self, stage: Stage, now: Millis) -> Scope {
        let (stats, stored) = (self.stats(now), &self.backlog.stored);
        Scope {
            stage,
            count: match stage {
                Stage::Ready => stats.ready,
                Stage::Unacked => stats.unacked,
                Stage::Delayed => stats.delayed,
                Stage::Parked => stats.parked,
            },
            lane_ends: stored.lanes.iter().map(|lane| lane.next_seq).collect(),
            timetable_end: stored.timetable.as_ref().map_or(0, |it| it.next_seq()),
            time: now,
            broker_started: self.backlog.started,
        }
    }
}

impl Scan {
    pub fn after(scope: Scope, after: Option<MessageId>) -> Self {
        let first = match after {
            None => MessageId::InLane {
                lane: scope.lane_ends.len() as u16,
                seq: 0,
            },
            Some(MessageId::InLane { lane, seq }) => MessageId::InLane { lane, seq: seq + 1 },
            Some(MessageId::Waiting(slot)) => MessageId::Waiting(slot.next()),
        };
        Self {
            scope,
            next: Next::At(first),
            is_single: false,
        }
    }

    pub fn of_one(scope: Scope, id: Option<MessageId>) -> Self {
        Self {
            scope,
            next: id.map_or(Next::End, Next::At),
            is_single: true,
        }
    }

    /// Nothing once all has been read.
    pub fn plan(&mut self, state: &State, now: Millis) -> Option<Plan> {
        loop {
            match self.next {
                Next::At(MessageId::InLane { lane, seq }) => {
                    let plan = self.plan_lane(state, lane, seq, now);
                    if !plan.spans.is_empty() {
                        return Some(plan);
                    }
                }
                Next::At(MessageId::Waiting(from)) => {
                    let timetable = state.backlog.stored.timetable.as_ref();
                    self.next = timetable
                        .filter(|_| self.scope.stage == Stage::Delayed)
                        .map_or(Next::End, |it| Next::Reading(it.read_from(from), from));
                }
                Next::Reading(..) => return Some(Plan::default()),
                Next::End => return None,
            }
        }
    }

    fn plan_lane(&mut self, state: &State, index: u16, from: u64, now: Millis) -> Plan {
        let (backlog, stage) = (&state.backlog, self.scope.stage);
        let mut end = (self.scope.lane_ends.get(usize::from(index))).map_or(0, |end| *end);
        self.next = match index.checked_sub(1) {
            _ if self.is_single => {
                end = end.min(from + 1);
                Next::End
            }
            Some(lane) => Next::At(MessageId::InLane { lane, seq: 0 }),
            None => Next::At(MessageId::Waiting(Slot::default())),
        };
        let lane = backlog.stored.lanes.get(usize::from(index));
        let Some((lane, cursor)) = lane
            .zip(backlog.cursors.get(usize::from(index)))
            .filter(|_| from < end && is_parking(index) == (stage == Stage::Parked))
        else {
            return Plan::default();
        };
        let mut plan = Plan {
            lane: index,
            now,
            is_after_restart: backlog.started != self.scope.broker_started,
            ..Plan::default()
        };
        // In a stream nothing expires, and each consumer has deliveries of its own.
        if !backlog.is_log(index) && stage != Stage::Unacked {
            plan.expired_before = now;
        }
        if !backlog.is_log(index) && stage == Stage::Ready {
            plan.delivered_before = cursor.delivered_before;
        }
        let (seqs, ready) = (from..end, cursor.ready());
        let mut add_ready = |within: Range<u64>| {
            let mut ranges = ready.overlapping(&within);
            ranges.try_for_each(|range| plan.add(lane, overlap(range, &within), stage))
        };
        let flow = match stage {
            Stage::Ready | Stage::Parked => add_ready(seqs),
            Stage::Delayed => (lane.returns.overlapping(&seqs))
                .filter(|(_, returned)| returned.until > now)
                .try_for_each(|(range, _)| add_ready(overlap(range, &seqs))),
            Stage::Unacked => {
                let leaving = backlog.stored.leaving.iter().map(|(parcel, _)| parcel);
                let leaving = leaving.filter(|parcel| parcel.lane == index);
                let leaving: RangeSet<u64> = leaving.map(|parcel| parcel.seqs()).collect();
                ready.gaps(&seqs).try_for_each(|gap| {
                    (leaving.gaps(&gap)).try_for_each(|out| plan.add(lane, out, stage))
                })
            }
        };
        if let ControlFlow::Break(seq) = flow {
            self.next = Next::At(MessageId::InLane { lane: index, seq });
        }
        plan
    }

    /// This blocks on the disk.
    pub fn read(&mut self, plan: Plan, segments: &Segments) -> store::Result<Sheet> {
        let mut sheet = Sheet {
            pieces: Vec::new(),
            expired_before: plan.expired_before,
        };
        for (span, runs) in &plan.spans {
            let blocks = match &span.content {
                Content::Memory { block, .. } => vec![block.clone()],
                Content::Disk { place, .. } => page::decode(&segments.read(place)?)?,
            };
            for block in blocks {
                if !plan.is_after_restart || block.head.entered <= self.scope.time {
                    plan.cut(&block, runs, &mut sheet.pieces);
                }
            }
        }
        let mut bytes = 0;
        while let Next::Reading(reader, from) = &mut self.next
            && bytes < SHEET_BYTES
        {
            let entry = reader.next(segments)?;
            let entry = entry.filter(|(slot, _)| !self.is_single || slot == from);
            if entry.is_none() || self.is_single {
                self.next = Next::End;
            }
            if let Some((slot, data)) = entry {
                bytes += data.len() + size_of::<Piece>();
                sheet
                    .pieces
                    .extend((slot.seq < self.scope.timetable_end).then(|| Piece {
                        first: MessageId::Waiting(slot),
                        data,
                        head: None,
                        returned: None,
                        was_delivered: false,
                    }));
            }
        }
        Ok(sheet)
    }
}

impl Plan {
    /// Takes in what is alive among `seqs`. Breaks with the first message that it has no room for.
    fn add(&mut self, lane: &Lane, seqs: Range<u64>, stage: Stage) -> ControlFlow<u64> {
        for span in lane.overlapping(seqs.clone()) {
            for mut rest in span.alive_runs(seqs.clone()) {
                while !rest.is_empty() {
                    let mut alike = rest.clone();
                    if rest.start < self.delivered_before {
                        alike.end = alike.end.min(self.delivered_before);
                    }
                    let returned = lane.narrow_to_like_returns(&mut alike);
                    rest.start = alike.end;
                    if stage != Stage::Ready || returned.is_none_or(|it| it.until <= self.now) {
                        self.add_run(span, (alike, returned))?;
                    }
                }
            }
        }
        ControlFlow::Continue(())
    }

    fn add_run(&mut self, span: &Span, run: Alike) -> ControlFlow<u64> {
        match self.spans.last_mut() {
            Some((last, runs)) if last.seqs() == span.seqs() => runs.push(run),
            _ if self.bytes >= SHEET_BYTES => return ControlFlow::Break(run.0.start),
            _ => {
                self.bytes += match &span.content {
                    Content::Memory { block, .. } => block.footprint(),
                    Content::Disk { place, .. } => place.len(),
                };
                self.spans.push((span.clone(), vec![run]));
            }
        }
        ControlFlow::Continue(())
    }

    fn cut(&self, block: &Block, runs: &[Alike], pieces: &mut Vec<Piece>) {
        let (held, mut reader) = (block.head.seqs(), block.reader());
        let first = runs.partition_point(|(seqs, _)| seqs.end <= held.start);
        for (seqs, returned) in (runs[first..].iter()).take_while(|run| run.0.start < held.end) {
            let (seqs, lane) = (overlap(seqs, &held), self.lane);
            pieces.push(Piece {
                first: MessageId::InLane {
                    lane,
                    seq: seqs.start,
                },
                head: Some(block.head),
                returned: *returned,
                was_delivered: seqs.start < self.delivered_before,
                data: block.data.slice_ref(reader(seqs)),
            });
        }
    }
}

impl Block {
    /// Gives the encoded messages of ranges within it, which must be asked for in rising order.
    pub(super) fn reader<'a>(&'a self) -> impl FnMut(Range<u64>) -> &'a [u8] {
        let (mut seq, mut rest) = (self.head.first_seq, &self.data[..]);
        let mut bytes_until = move |end: u64| {
            let before = rest;
            for _ in std::mem::replace(&mut seq, end)..end {
                Message::decode(&mut rest);
            }
            &before[..before.len() - rest.len()]
        };
        move |seqs| {
            bytes_until(seqs.start);
            bytes_until(seqs.end)
        }
    }
}

fn overlap(a: &Range<u64>, b: &Range<u64>) -> Range<u64> {
    a.start.max(b.start)..a.end.min(b.end)
}
