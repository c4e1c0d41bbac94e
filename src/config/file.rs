//! The syntax of `rabbitmq.conf`: `key = value` lines, with `#` comments and optional quotes.

use std::io;
use std::path::{Path, PathBuf};

use super::ConfigError;

pub struct Line {
    pub path: PathBuf,
    pub number: usize,
    pub name: String,
    /// Without its quotes, and with each `$(...)` replaced.
    pub value: String,
}

impl Line {
    pub fn error(&self, problem: String) -> ConfigError {
        let (path, line) = (self.path.clone(), self.number);
        ConfigError::BadLine {
            path,
            line,
            problem,
        }
    }
}

/// Reads a file, or the `.conf` files of a directory in the order of their names.
pub fn read(path: &Path) -> Result<Vec<Line>, ConfigError> {
    let unreadable = |cause| ConfigError::Unreadable {
        path: path.into(),
        cause,
    };
    let mut lines = Vec::new();
    if path.is_dir() {
        for file in files_in(path).map_err(unreadable)? {
            lines.append(&mut read(&file)?);
        }
        return Ok(lines);
    }
    let text = read_text(path).map_err(unreadable)?.replace("\r\n", "\n");
    for (number, content) in (1..).zip(text.split(['\n', '\r']).map(str::trim)) {
        if !is_blank_or_comment(content) {
            let mut line = Line {
                path: path.into(),
                number,
                name: String::new(),
                value: String::new(),
            };
            (line.name, line.value) = parse(content).map_err(|problem| line.error(problem))?;
            lines.push(line);
        }
    }
    Ok(lines)
}

/// Follows a byte order mark, so UTF-16 is read too.
pub fn read_text(path: &Path) -> io::Result<String> {
    Ok(encoding_rs::UTF_8
        .decode(&std::fs::read(path)?)
        .0
        .into_owned())
}

fn files_in(directory: &Path) -> io::Result<Vec<PathBuf>> {
    let paths = std::fs::read_dir(directory)?.map(|entry| Ok(entry?.path()));
    let mut files = paths.collect::<io::Result<Vec<_>>>()?;
    files.retain(|path| {
        path.is_file()
            && path
                .extension()
                .is_some_and(|end| end.eq_ignore_ascii_case("conf"))
    });
    files.sort();
    Ok(files)
}

/// An error never repeats the line, which may hold a password.
fn parse(line: &str) -> Result<(String, String), String> {
    let (name, value) = line
        .split_once('=')
        .map(|(name, value)| (name.trim_end(), value.trim_start()))
        .filter(|(name, _)| !name.contains(char::is_whitespace))
        .ok_or("expected key = value")?;
    let value = substituted(bare_value(value)?)?;
    if value.contains(char::REPLACEMENT_CHARACTER) {
        return Err("the value is not UTF-8; save the file in that encoding".into());
    }
    if value.starts_with("encrypted:") {
        return Err("encrypted values are not supported; use $(VARIABLE) or $(<FILE)".into());
    }
    Ok((name.into(), value))
}

/// Strips a value's quotes, and the comment after it.
fn bare_value(text: &str) -> Result<&str, &'static str> {
    let Some(quote @ ('\'' | '"')) = text.chars().next() else {
        return Ok(text
            .split_once('#')
            .map_or(text, |(value, _)| value)
            .trim_end());
    };
    match text[1..].split_once(quote) {
        Some((value, rest)) if is_blank_or_comment(rest.trim_start()) => Ok(value),
        Some(_) => Err("unexpected text after the closing quote"),
        None => Err("the value has no closing quote"),
    }
}

/// Replaces `$(NAME)` with a variable of the environment, and `$(<PATH)` with a file's content.
fn substituted(mut rest: &str) -> Result<String, String> {
    let mut value = String::new();
    while let Some((before, after)) = rest.split_once("$(")
        && let Some((source, after)) = after.split_once(')')
    {
        value += before;
        value += &match source.strip_prefix('<') {
            Some(path) => read_text(Path::new(path))
                .map(|text| text.trim_end().into())
                .map_err(|error| format!("cannot read {path:?}: {error}")),
            None => {
                std::env::var(source).map_err(|_| format!("the variable {source:?} is not set"))
            }
        }?;
        rest = after;
    }
    Ok(value + rest)
}

fn is_blank_or_comment(text: &str) -> bool {
    text.is_empty() || text.starts_with('#')
}
