//! A thread that draws the progress and samples the broker's memory, so that the load does neither.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::Result;
use indicatif::{HumanCount, ProgressBar, ProgressStyle};

use crate::job::Job;

const PERIOD: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Gauges {
    pub count: AtomicU64,
    pub rss_anon: AtomicU64,
    pub peak_rss_anon: AtomicU64,
}

pub struct Monitor {
    /// Dropping the sender ends the thread.
    running: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
}

impl Monitor {
    pub fn start(job: &Job, gauges: Arc<Gauges>) -> Result<Self> {
        let style = ProgressStyle::with_template("{prefix:24} {elapsed_precise} {msg}")?;
        let bar = job
            .context
            .progress
            .add(ProgressBar::no_length().with_style(style));
        bar.set_prefix(job.workload.name);
        let broker = job.context.broker;
        let (stop, stopped) = mpsc::channel();
        let watch = move || {
            while stopped.recv_timeout(PERIOD) == Err(RecvTimeoutError::Timeout) {
                // If the broker is gone, the run itself is about to fail and say so.
                if let Some(Ok(bytes)) = broker.map(|broker| broker.rss_anon()) {
                    gauges.rss_anon.store(bytes, Relaxed);
                    gauges.peak_rss_anon.fetch_max(bytes, Relaxed);
                }
                let count = gauges.count.load(Relaxed);
                bar.set_position(count);
                bar.set_message(format!(
                    "{}  {}/s",
                    HumanCount(count),
                    HumanCount(bar.per_sec() as u64)
                ));
            }
            bar.finish_and_clear();
        };
        Ok(Self {
            running: Some((stop, thread::Builder::new().spawn(watch)?)),
        })
    }
}

impl Drop for Monitor {
    /// Waits for the line to be cleared, so that it does not overwrite what is printed next.
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}
