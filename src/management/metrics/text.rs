//! Prometheus's text format.

use std::fmt::{Display, Write};

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

#[derive(Default)]
pub struct Text(pub String);

impl Text {
    /// A name that ends in `_total` is a counter's.
    pub fn family(&mut self, name: &str, help: &str) {
        let kind = if name.ends_with("_total") {
            "counter"
        } else {
            "gauge"
        };
        self.family_of_kind(name, kind, help);
    }

    fn family_of_kind(&mut self, name: &str, kind: &str, help: &str) {
        let _ = write!(self.0, "# HELP {name} {help}\n# TYPE {name} {kind}\n");
    }

    /// `labels` is empty or comes from [`push_labels`]. Seconds are given in milliseconds.
    #[inline]
    pub fn sample(&mut self, name: &str, labels: &str, value: u64, unit: Unit) {
        let mut digits = itoa::Buffer::new();
        self.0.extend([name, labels, " ", digits.format(value)]);
        self.0 += if unit == Unit::Milliseconds && value > 0 {
            "e-3\n"
        } else {
            "\n"
        };
    }

    /// A family with one sample.
    pub fn single(&mut self, name: &str, labels: &str, value: u64, help: &str) {
        self.family(name, help);
        self.sample(name, labels, value, Unit::of(name));
    }

    /// `counts` has one entry for each of `bounds`, and a last one for what is beyond them.
    /// `labels` has no braces, and if not empty ends in a comma.
    pub fn histogram(
        &mut self,
        name: &str,
        labels: &str,
        bounds: &[impl Display],
        counts: &[u64],
        sum: impl Display,
        help: &str,
    ) {
        self.family_of_kind(name, "histogram", help);
        let bounds = bounds
            .iter()
            .map(|bound| bound as &dyn Display)
            .chain([&"+Inf" as _]);
        let mut total = 0;
        for (bound, count) in bounds.zip(counts) {
            total += count;
            let _ = writeln!(self.0, "{name}_bucket{{{labels}le=\"{bound}\"}} {total}");
        }
        let labels = labels.trim_end_matches(',');
        let _ = write!(
            self.0,
            "{name}_sum{{{labels}}} {sum}\n{name}_count{{{labels}}} {total}\n"
        );
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Unit {
    Whole,
    Milliseconds,
}

impl Unit {
    pub fn of(name: &str) -> Self {
        if name.contains("_seconds") {
            Self::Milliseconds
        } else {
            Self::Whole
        }
    }
}

pub fn push_labels(out: &mut String, labels: &[(&str, &str)]) {
    for (index, (name, value)) in labels.iter().enumerate() {
        out.extend([if index == 0 { "{" } else { "," }, name, "=\""]);
        for letter in value.chars() {
            match letter {
                '\\' | '"' => out.extend(['\\', letter]),
                '\n' => out.push_str("\\n"),
                _ => out.push(letter),
            }
        }
        out.push('"');
    }
    out.push('}');
}
