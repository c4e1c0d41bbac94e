//! The metrics of the archive. Without one they are 0.

use std::sync::atomic::Ordering::Relaxed;

use super::text::Text;
use crate::broker::{Archiver, Node};

#[rustfmt::skip]
pub fn write(node: &Node, text: &mut Text) {
    let (archiver, now) = (node.archiver.as_ref(), node.clock.now());
    let of = |read: fn(&Archiver) -> u64| archiver.map_or(0, read);
    let pending = archiver.map(Archiver::pending).unwrap_or_default();
    let oldest = pending.iter().filter_map(|spool| spool.oldest).min().unwrap_or(now);
    for (name, value, help) in [
        ("leveret_archive_failing", of(|it| it.failure().is_some().into()), "1 while the archive's store refuses requests or cannot be reached"),
        ("leveret_archive_pending_messages", pending.iter().map(|spool| spool.messages).sum(), "Messages that are not uploaded yet"),
        ("leveret_archive_pending_bytes", pending.iter().map(|spool| spool.bytes).sum(), "Their size on the local disk"),
        ("leveret_archive_pending_age_seconds", now.saturating_sub(oldest), "How long the oldest of them has waited"),
        ("leveret_archive_uploaded_messages_total", of(|it| it.uploaded_messages.load(Relaxed)), "Messages uploaded and verified"),
        ("leveret_archive_uploaded_bytes_total", of(|it| it.uploaded_bytes.load(Relaxed)), "The size of their objects"),
        ("leveret_archive_requests_total", of(|it| it.archive.request_count()), "Requests made of the store"),
        ("leveret_archive_damaged_objects_total", of(|it| it.archive.damage_count()), "Objects that were found damaged or missing"),
    ] {
        text.single(name, "", value, help);
    }
}
