//! Consumer groups on one stream: who reads for each, and what of that is stored.
//!
//! Invariant: a group's deliveries are all with one consumer, its holder. Another takes over only
//! once the holder has none, and starts at the stored offset.

use std::sync::Arc;

use super::log::{LogChange, Progress};
use super::reader::Status;
use super::readers::Readers;
use crate::queue::backlog::{Backlog, Context};
use crate::queue::{ConsumerId, Parcel, State};

/// All of a stream's groups are written at each of its checkpoints.
const MOST_GROUPS: usize = 10_000;

#[derive(Default)]
pub struct Role {
    pub holder: Option<ConsumerId>,
    /// Who is to be the holder.
    pub appointed: Option<ConsumerId>,
    pub consumers: u64,
}

impl Role {
    pub fn is_vacant(&self) -> bool {
        self.consumers == 0 && self.holder.is_none()
    }
}

#[derive(Debug, thiserror::Error)]
pub enum GroupError {
    #[error("the group has a consumer")]
    InUse,
    #[error("there is no such group")]
    Unknown,
    #[error("a stream can have no more than {MOST_GROUPS} groups")]
    TooMany,
}

#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub struct GroupStats {
    pub name: Arc<str>,
    pub offset: u64,
    pub lag: u64,
    pub missed: u64,
    pub consumers: u64,
}

impl Readers {
    /// Stores the offsets that have moved, and hands over where a holder has finished.
    pub(super) fn commit(&mut self, backlog: &mut Backlog, context: &mut Context) {
        while let Some(id) = self.moved.pop() {
            let Some(reader) = self.entries.get(&id) else {
                continue;
            };
            let group = reader.group.clone().expect("it is in a group");
            let role = self.roles.get_mut(&group).expect("it has a consumer");
            if role.holder != Some(id) {
                continue;
            }
            let first_open = reader.unsettled.first().map_or(u64::MAX, |seqs| seqs.start);
            let (offset, stored) = (first_open.min(reader.next()), backlog.log().groups[&group]);
            if offset > stored.offset {
                backlog.set_progress(&group, Progress { offset, ..stored }, context);
            }
            if role.appointed != Some(id) && reader.unacked == 0 {
                role.holder = None;
                let is_gone = reader.status == Status::Gone;
                self.take_over(&group, backlog);
                if is_gone {
                    self.forget(id);
                }
            }
        }
    }

    fn take_over(&mut self, group: &str, backlog: &Backlog) {
        let role = self.roles.get_mut(group).expect("it has a consumer");
        role.holder = role.appointed;
        if let Some(id) = role.holder {
            let reader = self.entries.get_mut(&id).expect("it is appointed");
            reader.seek(backlog.log().groups[group].offset);
            self.wake(id, Status::Standby);
        }
    }

    fn appoint(&mut self, id: ConsumerId, backlog: &Backlog) {
        let reader = self.entries.get(&id).filter(|it| it.status != Status::Gone);
        let Some(group) = reader.and_then(|reader| reader.group.clone()) else {
            return;
        };
        let role = self.roles.get_mut(&group).expect("it has a consumer");
        role.appointed = Some(id);
        match role.holder {
            None => self.take_over(&group, backlog),
            Some(holder) if holder == id => self.wake(id, Status::Standby),
            Some(holder) => {
                let status = &mut self.entries.get_mut(&holder).expect("it holds").status;
                if !matches!(status, Status::Halted | Status::Gone) {
                    *status = Status::Standby;
                }
                self.moved.push(holder);
            }
        }
    }

    /// Has a holder's deliveries read again, as nobody has said what became of them.
    pub(super) fn take_back(
        &mut self,
        id: ConsumerId,
        parcel: &Parcel,
        backlog: &mut Backlog,
        context: &mut Context,
    ) {
        let reader = self.entries.get_mut(&id).expect("it was just seen");
        let (group, first) = (reader.group.clone(), backlog.log().first_offset);
        reader.seek(reader.next().min(parcel.first_seq).max(first));
        let removed = (parcel.seqs().end.min(first)).saturating_sub(parcel.first_seq);
        if let Some(group) = group.filter(|_| removed > 0) {
            let mut progress = backlog.log().groups[&group];
            progress.missed += removed;
            backlog.set_progress(&group, progress, context);
        }
        self.wake(id, Status::AtEnd);
    }

    /// Moves the groups that retention has overtaken to the oldest message, and counts the gap.
    pub(super) fn skip_removed(&mut self, backlog: &mut Backlog, context: &mut Context) {
        let first = backlog.log().first_offset;
        let overtaken = backlog
            .log()
            .groups
            .iter()
            .filter(|(_, it)| it.offset < first);
        let overtaken: Vec<_> = overtaken.map(|(name, it)| (name.clone(), *it)).collect();
        for (group, stored) in overtaken {
            let holder = self.roles.get(&group).and_then(|role| role.holder);
            let mut reached = stored.offset;
            if let Some(reader) = holder.and_then(|id| self.entries.get_mut(&id)) {
                reached = reader.next();
                if reached < first {
                    reader.seek(first);
                }
            }
            let progress = Progress {
                offset: first,
                missed: stored.missed + first.saturating_sub(reached),
            };
            backlog.set_progress(&group, progress, context);
        }
    }

    /// Nothing for a consumer that is in no group.
    pub fn is_holder(&self, id: ConsumerId) -> Option<bool> {
        let group = self.entries.get(&id)?.group.as_ref()?;
        Some(self.roles[group].holder == Some(id))
    }
}

impl Backlog {
    fn set_progress(&mut self, group: &Arc<str>, progress: Progress, context: &mut Context) {
        self.change_log(LogChange::SetGroup(group.clone(), progress), context);
    }
}

/// These are for streams alone.
impl State {
    /// Makes this consumer the active one of its group, once the present one has finished.
    pub fn appoint(&mut self, id: ConsumerId) {
        if let Some(readers) = &mut self.readers {
            readers.appoint(id, &self.backlog);
        }
    }

    /// Makes the group if there is none.
    pub fn set_group(
        &mut self,
        name: &Arc<str>,
        offset: u64,
        context: &mut Context,
    ) -> Result<(), GroupError> {
        self.check_unused(name)?;
        let groups = &self.backlog.log().groups;
        let missed = match groups.get(name) {
            Some(progress) => progress.missed,
            None if groups.len() < MOST_GROUPS => 0,
            None => return Err(GroupError::TooMany),
        };
        let gap = self.backlog.log().first_offset.saturating_sub(offset);
        let progress = Progress {
            offset: offset + gap,
            missed: missed + gap,
        };
        self.backlog.set_progress(name, progress, context);
        Ok(())
    }

    pub fn remove_group(&mut self, name: &str, context: &mut Context) -> Result<(), GroupError> {
        self.check_unused(name)?;
        if !self.backlog.log().groups.contains_key(name) {
            return Err(GroupError::Unknown);
        }
        (self.backlog).change_log(LogChange::RemoveGroup(name.into()), context);
        Ok(())
    }

    fn check_unused(&self, group: &str) -> Result<(), GroupError> {
        match &self.readers {
            Some(readers) if readers.roles.contains_key(group) => Err(GroupError::InUse),
            _ => Ok(()),
        }
    }
}
