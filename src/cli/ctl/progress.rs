//! Progress bars. They are drawn on standard error, and only if that is a terminal.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

use super::output::Output;

const TICK: Duration = Duration::from_millis(100);

pub enum Measure {
    Messages,
    Bytes,
    /// There is nothing to count.
    Time,
}

impl Output {
    /// It is cleared when it is dropped.
    pub fn progress(&self, measure: Measure, total: Option<u64>) -> ProgressBar {
        let template = match (measure, total) {
            (Measure::Messages, Some(_)) => {
                "{bar:24} {human_pos}/{human_len}, {eta} left {wide_msg}"
            }
            (Measure::Messages, None) => "{spinner} {human_pos} {wide_msg}",
            (Measure::Bytes, Some(_)) => "{bar:24} {bytes}/{total_bytes}, {eta} left {wide_msg}",
            (Measure::Bytes, None) => "{spinner} {bytes} {wide_msg}",
            (Measure::Time, _) => "{spinner} {elapsed} {wide_msg}",
        };
        let target = match self.is_quiet() {
            true => ProgressDrawTarget::hidden(),
            false => ProgressDrawTarget::stderr(),
        };
        let style = ProgressStyle::with_template(template).expect("the template is valid");
        let bar = ProgressBar::with_draw_target(total, target).with_style(style);
        bar.enable_steady_tick(TICK);
        bar
    }
}
