//! Tables for people, and JSON for scripts.

use std::io::{self, BufWriter, IsTerminal, Write};

use anyhow::Result;
use serde_json::Value;
use unicode_width::UnicodeWidthStr;

use crate::cli::printable;

#[derive(clap::Args)]
#[command(next_help_heading = "Output")]
pub struct Output {
    /// How to print results
    #[arg(long, global = true, value_enum, default_value_t = Formatter::Table)]
    formatter: Formatter,
    /// Do not say what was done
    #[arg(short, long, global = true)]
    quiet: bool,
    /// Both --quiet and --no-table-headers
    #[arg(short, long, global = true)]
    silent: bool,
    /// Leave out a table's first line
    #[arg(long, global = true)]
    no_table_headers: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Formatter {
    /// Aligned on a terminal, and separated by tabs anywhere else
    Table,
    /// Always aligned
    #[value(name = "pretty_table")]
    PrettyTable,
    Json,
}

impl Output {
    pub fn is_json(&self) -> bool {
        self.formatter == Formatter::Json
    }

    pub fn is_quiet(&self) -> bool {
        self.quiet || self.silent
    }

    /// Says what was done.
    pub fn done(&self, what: String) -> Result<()> {
        if !(self.is_quiet() || self.is_json()) {
            writeln!(io::stdout(), "{}", printable(&what))?;
        }
        Ok(())
    }

    pub fn json(&self, value: &Value) -> Result<()> {
        let mut out = BufWriter::new(io::stdout().lock());
        for letter in serde_json::to_string_pretty(value)?.chars() {
            // JSON lets these through, but a terminal may obey them.
            match letter {
                '\u{7f}'..='\u{9f}' => write!(out, "\\u{:04x}", letter as u32),
                _ => out.write_all(letter.encode_utf8(&mut [0; 4]).as_bytes()),
            }?;
        }
        writeln!(out)?;
        Ok(out.flush()?)
    }

    /// As JSON, it is a list of objects with the headings as keys.
    pub fn table(
        &self,
        headings: &[&str],
        rows: impl IntoIterator<Item = Vec<Value>>,
    ) -> Result<()> {
        let headings = || headings.iter().map(|heading| heading.to_string());
        if self.is_json() {
            let object = |row: Vec<Value>| Value::Object(headings().zip(row).collect());
            return self.json(&rows.into_iter().map(object).collect());
        }
        let first = (!self.silent && !self.no_table_headers).then(|| headings().collect());
        let rest = rows.into_iter().map(|row| row.iter().map(cell).collect());
        self.lines(first.into_iter().chain(rest).collect())
    }

    pub fn lines(&self, lines: Vec<Vec<String>>) -> Result<()> {
        let is_aligned = self.formatter == Formatter::PrettyTable || io::stdout().is_terminal();
        let mut widths = vec![0; lines.first().map_or(0, Vec::len)];
        for (width, column) in widths.iter_mut().zip(0..) {
            *width = lines
                .iter()
                .map(|line| line[column].width())
                .max()
                .unwrap_or(0);
        }
        let mut out = BufWriter::new(io::stdout().lock());
        for line in lines {
            if is_aligned {
                let padded = |(text, width): (&String, &usize)| {
                    text.clone() + &" ".repeat(width + 2 - text.width())
                };
                writeln!(
                    out,
                    "{}",
                    String::from_iter(line.iter().zip(&widths).map(padded)).trim_end()
                )?;
            } else {
                writeln!(out, "{}", line.join("\t"))?;
            }
        }
        Ok(out.flush()?)
    }
}

pub fn cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => printable(text),
        Value::Array(items) => format!("[{}]", Vec::from_iter(items.iter().map(cell)).join(", ")),
        other => printable(&other.to_string()),
    }
}
