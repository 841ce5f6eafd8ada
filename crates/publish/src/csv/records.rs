//! Splits text into records, strictly.
//!
//! The usual readers accept any quoting, so that one stray quote silently joins rows. This one
//! refuses it, bounds a record's size, and counts lines as an editor does.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::Path;

use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::{Error, Result};

const MAX_RECORD: usize = 16 << 20;

pub(super) struct Records {
    name: String,
    text: Box<dyn BufRead>,
    delimiter: u8,
    /// The line of the next byte, from 1.
    line: u64,
    after_return: bool,
    /// Whether a record has been refused for its size.
    pub(super) is_over_limit: bool,
}

#[derive(Debug, Clone, Default)]
pub(super) struct Record {
    pub(super) text: String,
    /// Where each field ends in `text`. A delimiter follows each.
    pub(super) ends: Vec<usize>,
    pub(super) line: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// Nothing but spaces so far.
    Start,
    Bare,
    Quoted,
    /// Just after a quote in a quoted field.
    Quote,
    /// In the spaces after a quoted field.
    Closed,
}

impl Records {
    pub(super) fn open(path: &Path, encoding: Option<&str>, delimiter: u8) -> Result<Self> {
        let unknown = |label| {
            Error::input(
                "--encoding",
                format!("{label:?} is not known: try windows-1252"),
            )
        };
        let encoding = encoding
            .map(|label| Encoding::for_label(label.as_bytes()).ok_or_else(|| unknown(label)));
        let file = File::open(path).map_err(|error| Error::input(path.display(), error))?;
        let text = DecodeReaderBytesBuilder::new()
            // Decoding UTF-8 would replace invalid bytes, which must be refused.
            .encoding(
                encoding
                    .transpose()?
                    .filter(|encoding| *encoding != encoding_rs::UTF_8),
            )
            .utf8_passthru(true)
            .bom_override(true)
            .strip_bom(true)
            .build(file);
        let text = Box::new(BufReader::with_capacity(64 << 10, text));
        Ok(Self {
            name: path.display().to_string(),
            text,
            delimiter,
            line: 1,
            after_return: false,
            is_over_limit: false,
        })
    }

    /// Passes over the lines before `line`, whatever quotes they hold.
    pub(super) fn skip_to(&mut self, line: u64) -> Result<()> {
        while self.line < line {
            let Some(&byte) = self
                .text
                .fill_buf()
                .map_err(|error| Error::input(&self.name, error))?
                .first()
            else {
                break;
            };
            self.text.consume(1);
            self.line += u64::from(byte == b'\r' || byte == b'\n' && !self.after_return);
            self.after_return = byte == b'\r';
        }
        Ok(())
    }

    /// Reads the next record into `record`, unless the text has ended. An empty line is a record of
    /// one empty field.
    pub(super) fn next(&mut self, record: &mut Record) -> Result<bool> {
        let mut bytes = std::mem::take(&mut record.text).into_bytes();
        bytes.clear();
        record.ends.clear();
        record.line = self.line;
        let found = self
            .split(&mut bytes, &mut record.ends)
            .map_err(|error| self.error(record.line, error))?;
        record.text = String::from_utf8(bytes).ok().filter(|text| !text.contains('\0')).ok_or_else(|| {
            self.error(
                record.line,
                "it is not UTF-8 text, or has a NUL. Name its encoding, as in --encoding windows-1252",
            )
        })?;
        Ok(found)
    }

    pub(super) fn error(&self, line: u64, cause: impl std::fmt::Display) -> Error {
        Error::input(format!("{}, line {line}", self.name), cause)
    }

    fn split(&mut self, bytes: &mut Vec<u8>, ends: &mut Vec<usize>) -> io::Result<bool> {
        const QUOTING: &str =
            "Write a quote inside a quoted field as \"\", or name another --delimiter";
        let mut state = State::Start;
        loop {
            let buffer = self.text.fill_buf()?;
            if buffer.is_empty() {
                if state == State::Quoted {
                    return Err(io::Error::other(format!(
                        "a quote is never closed. {QUOTING}"
                    )));
                }
                ends.push(bytes.len());
                return Ok(state != State::Start || !bytes.is_empty());
            }
            let mut used = 0;
            let mut ended = false;
            while used < buffer.len() && !ended {
                let byte = buffer[used];
                used += 1;
                let second_half = byte == b'\n' && self.after_return;
                self.after_return = byte == b'\r';
                self.line += u64::from(matches!(byte, b'\r' | b'\n') && !second_half);
                match (state, byte) {
                    (State::Quoted, b'"') => state = State::Quote,
                    (State::Quoted, _) => bytes.push(byte),
                    (State::Quote, b'"') => {
                        bytes.push(byte);
                        state = State::Quoted;
                    }
                    _ if second_half => {}
                    _ if byte == self.delimiter || byte == b'\r' || byte == b'\n' => {
                        ends.push(bytes.len());
                        bytes.push(self.delimiter);
                        (state, ended) = (State::Start, byte != self.delimiter);
                    }
                    (State::Start, b'"') => {
                        bytes.truncate(ends.last().map_or(0, |end| end + 1));
                        state = State::Quoted;
                    }
                    (State::Start, b' ') => bytes.push(byte),
                    (State::Start | State::Bare, _) => {
                        bytes.push(byte);
                        state = State::Bare;
                    }
                    (State::Quote | State::Closed, b' ') => state = State::Closed,
                    (State::Quote | State::Closed, _) => {
                        return Err(io::Error::other(format!(
                            "text follows a closing quote. {QUOTING}"
                        )));
                    }
                }
            }
            self.text.consume(used);
            if bytes.len() > MAX_RECORD {
                self.is_over_limit = true;
                return Err(io::Error::other(
                    "a row is over 16 MiB. Look for a quote that is not closed",
                ));
            }
            if ended {
                return Ok(true);
            }
        }
    }
}

impl Record {
    pub(super) fn fields(&self) -> impl Iterator<Item = &str> + Clone {
        let starts = [0].into_iter().chain(self.ends.iter().map(|end| end + 1));
        starts
            .zip(&self.ends)
            .map(|(start, end)| &self.text[start..*end])
    }

    /// The number of fields that are not blank.
    pub(super) fn filled(&self) -> usize {
        self.fields()
            .filter(|field| !field.trim().is_empty())
            .count()
    }

    /// The number of fields up to the last that is not blank.
    pub(super) fn width(&self) -> usize {
        self.fields()
            .zip(1..)
            .filter(|(field, _)| !field.trim().is_empty())
            .last()
            .map_or(0, |(_, width)| width)
    }

    pub(super) fn is_blank(&self) -> bool {
        self.fields().all(|field| field.trim().is_empty())
    }
}
