//! Publishing some of a finished run again, for a broker that drops duplicates.

use anyhow::{Result, ensure};
use leveret_codec::*;

use super::envelope::Envelope;
use super::producer::note_confirm;
use crate::check::{BodyFormat, MessageId, Seen};
use crate::client::CHANNEL;
use crate::job::Job;
use crate::topology::Topology;

const WINDOW: usize = 1000;

/// Repeats messages from all through the run, given how many each producer published. Fails
/// unless each is confirmed and none is queued.
pub fn publish(job: &Job, topology: &Topology, published: &[u64]) -> Result<()> {
    let settings = &job.settings;
    let stride = (published.iter().sum::<u64>() / settings.repeats).max(1);
    let mut ids = published.iter().enumerate().flat_map(|(producer, &count)| {
        let sequences = (0..count).step_by(stride as usize);
        sequences.map(move |sequence| MessageId { producer, sequence })
    });
    let mut envelope = Envelope::new(settings, topology);
    let format = BodyFormat::new(settings.size, settings.latency);
    let mut connection = job.connect()?;
    connection.call(ConfirmSelect::default(), ConfirmSelectOk::ID)?;

    let (mut sent, mut confirmed) = (0, Seen::default());
    loop {
        job.check_interrupt()?;
        for id in ids.by_ref().take(WINDOW) {
            let out = &mut connection.outbox;
            envelope.encode(id, out);
            encode_body(CHANNEL, &format.body(id, 0), connection.frame_max, out);
            sent += 1;
        }
        if confirmed.len() == sent {
            break;
        }
        while confirmed.len() < sent {
            if let Method::BasicAck(ack) = connection.expect(BasicAck::ID)? {
                note_confirm(&mut confirmed, ack, sent)?;
            }
        }
    }
    let queued = topology.count_messages(&mut connection)?;
    ensure!(queued == 0, "the broker queued {queued} of {sent} repeats");
    connection.close()
}
