//! Bytes read from a socket, handed out as frames without copying.

use std::io::{self, Read};

use leveret_codec::{Frame, FrameError};

use super::FRAME_MAX;

/// Small, because thousands of connections may only ever read a handshake.
const INITIAL_SIZE: usize = 1024;
const FULL_SIZE: usize = 4 * FRAME_MAX as usize;

pub struct Inbox {
    buffer: Vec<u8>,
    start: usize,
    end: usize,
}

impl Inbox {
    pub fn new() -> Self {
        Self {
            buffer: vec![0; INITIAL_SIZE],
            start: 0,
            end: 0,
        }
    }

    /// Reads once, after every whole frame has been taken. Returns whether more may be waiting.
    pub fn fill(&mut self, mut socket: impl Read) -> io::Result<bool> {
        if self.end == self.buffer.len() {
            self.buffer.resize(FULL_SIZE.min(self.end * 4), 0);
        }
        if self.start == self.end || self.end > self.buffer.len() / 2 {
            self.buffer.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
        }
        match socket.read(&mut self.buffer[self.end..])? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            read => self.end += read,
        }
        Ok(self.end == self.buffer.len())
    }

    pub fn has_frame(&self) -> Result<bool, FrameError> {
        Ok(Frame::parse(&self.buffer[self.start..self.end], FRAME_MAX)?.is_some())
    }

    #[inline]
    pub fn take_frame(&mut self) -> Result<Option<Frame<'_>>, FrameError> {
        let frame = Frame::parse(&self.buffer[self.start..self.end], FRAME_MAX)?;
        self.start += frame.map_or(0, |frame| frame.wire_len());
        Ok(frame)
    }
}
