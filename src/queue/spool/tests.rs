//! A spool that is recovered from any checkpoint and the journal since is the spool that was there.

use super::*;
use crate::arguments::QueueSettings;
use crate::queue::{Draft, Message, Refuse};
use crate::store::{Part, Record, Store, read_record};

struct Run<'a> {
    store: &'a Store,
    state: State,
    journal: Vec<(Position, Vec<u8>)>,
    rows: RowChanges,
    /// Where in the journal the last checkpoint began, and the one that is under way.
    replay_from: usize,
    next_replay_from: Option<usize>,
}

fn new_state() -> State {
    let settings = QueueSettings {
        archive: Some(ArchiveSettings::default()),
        ..QueueSettings::default()
    };
    State::new(1, false, settings, 0)
}

fn contents(state: &mut State, store: &Store) -> Vec<(Millis, Bytes)> {
    let pieces = state.spool().map(|spool| spool.pieces(u64::MAX));
    let runs = pieces.iter().flatten().map(|it| it.read(&store.segments));
    runs.flat_map(Result::unwrap).collect()
}

impl Run<'_> {
    fn change(&mut self, work: impl FnOnce(&mut State, &mut Context)) {
        let (mut record, mut bytes) = (Record::default(), Vec::new());
        let context = &mut Context {
            now: self.journal.len() as Millis,
            record: &mut record,
            store: self.store,
            failure: None,
        };
        work(&mut self.state, context);
        let (vhost, queue) = ("/".into(), "q".into());
        self.state.complete_spool(context, || {
            Some(Series {
                vhost,
                queue,
                id: 1,
            })
        });
        record.finish_into_bytes(&mut bytes);
        let position = self.store.journal.append(&mut Record::default());
        self.state.journalled_at(position);
        self.journal.push((position, bytes));
    }

    fn publish(&mut self) {
        let (mut draft, body) = (Draft::default(), self.journal.len().to_string());
        draft.push(&Message {
            properties: &[0, 0],
            body: body.as_bytes(),
            ..Message::default()
        });
        let messages = draft.finish(&self.store.memory, 1);
        self.change(|state, context| {
            drop(state.publish(0, &messages, false, Refuse::Nothing, context))
        });
    }

    fn upload(&mut self, count: u64) {
        self.change(|state, context| {
            state.edit_spool(context, |progress| {
                progress.pending.start = progress.pending.end.min(progress.pending.start + count);
                progress.objects += 1;
            })
        });
    }

    /// Begins a checkpoint, or ends it and tells whether it left messages to the journal.
    fn checkpoint(&mut self) -> bool {
        let Some(replay_from) = self.next_replay_from.take() else {
            self.next_replay_from = Some(self.journal.len());
            self.state.spool().map(Spool::rely_on_journal);
            return false;
        };
        let mut writer = self.store.segments.writer();
        self.state.checkpoint_spool(&mut writer, &mut self.rows);
        writer.write().unwrap();
        self.replay_from = replay_from;
        (self.state.spool()).is_some_and(|spool| spool.lane.blocks().next().is_some())
    }

    fn recovered(&self) -> State {
        let mut state = new_state();
        for (key, row) in self
            .rows
            .iter()
            .filter_map(|(key, row)| Some((*key, row.as_ref()?)))
        {
            state.restore_row(key, row, &self.store.segments).unwrap();
        }
        for (position, record) in &self.journal[self.replay_from..] {
            read_record(&mut &record[..], |part| match part {
                Part::Queue {
                    change, payload, ..
                } => state.replay(*position, change, payload, &self.store.memory),
                Part::Row { .. } => Ok(()),
            })
            .unwrap();
        }
        state
    }
}

#[test]
fn a_crash_at_any_step_recovers_exactly_what_is_not_uploaded() {
    let folder = tempfile::TempDir::new().unwrap();
    let (store, _) = Store::open(folder.path(), 1 << 20, 8 << 20).unwrap();
    let mut left_to_journal = 0;
    for seed in 0..200 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut run = Run {
            store: &store,
            state: new_state(),
            journal: Vec::new(),
            rows: RowChanges::new(),
            replay_from: 0,
            next_replay_from: None,
        };
        for _ in 0..40 {
            match rng.u8(0..12) {
                0..4 => run.publish(),
                4..8 => run.upload(rng.u64(1..4)),
                8..11 => left_to_journal += u32::from(run.checkpoint()),
                _ => {
                    let mut writer = store.segments.writer();
                    run.state.backlog.flush_spool(&mut writer);
                    writer.write().unwrap();
                }
            }
            let mut recovered = run.recovered();
            let describe =
                |state: &mut State| format!("{:?}", state.spool().map(|it| &it.progress));
            assert_eq!(
                describe(&mut recovered),
                describe(&mut run.state),
                "seed {seed}"
            );
            assert_eq!(
                contents(&mut recovered, &store),
                contents(&mut run.state, &store),
                "seed {seed}"
            );
        }
    }
    assert!(left_to_journal > 20, "only {left_to_journal}");
}
