//! An output buffer that copies small pieces and shares large ones.

use std::io::IoSlice;

use bytes::Bytes;

/// Below this size a copy is cheaper than one more entry in a vectored write.
const SHARE_FROM_BYTES: usize = 4096;

#[derive(Default)]
pub struct Gather {
    /// Encoders append here directly.
    pub inline: Vec<u8>,
    /// Each piece belongs before the inline byte at its offset.
    shared: Vec<(usize, Bytes)>,
    shared_len: usize,
}

impl Gather {
    pub fn len(&self) -> usize {
        self.inline.len() + self.shared_len
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Appends `piece`, which lies within `owner`.
    #[inline]
    pub fn push(&mut self, owner: &Bytes, piece: &[u8]) {
        if piece.len() < SHARE_FROM_BYTES {
            self.inline.extend_from_slice(piece);
        } else {
            self.shared_len += piece.len();
            self.shared
                .push((self.inline.len(), owner.slice_ref(piece)));
        }
    }

    /// Moves the contents of `other` to the end.
    pub fn append(&mut self, other: &mut Self) {
        let base = self.inline.len();
        self.shared
            .extend(other.shared.drain(..).map(|(at, piece)| (base + at, piece)));
        self.shared_len += std::mem::take(&mut other.shared_len);
        self.inline.append(&mut other.inline);
    }

    pub fn clear(&mut self) {
        self.inline.clear();
        self.shared.clear();
        self.shared_len = 0;
    }

    /// The contents in order, without empty pieces.
    pub fn pieces(&self) -> impl Iterator<Item = &[u8]> {
        let mut start = 0;
        let tail = self.shared.last().map_or(0, |(at, _)| *at);
        self.shared
            .iter()
            .flat_map(move |(at, piece)| {
                [
                    &self.inline[std::mem::replace(&mut start, *at)..*at],
                    &piece[..],
                ]
            })
            .chain([&self.inline[tail..]])
            .filter(|piece| !piece.is_empty())
    }

    /// The contents after the first `skip` bytes, for a vectored write.
    pub fn slices_after(&self, mut skip: usize) -> impl Iterator<Item = IoSlice<'_>> {
        self.pieces().filter_map(move |piece| {
            let rest = piece.get(skip..).filter(|rest| !rest.is_empty());
            skip = skip.saturating_sub(piece.len());
            rest.map(IoSlice::new)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn copied_and_shared_pieces_keep_their_order_from_any_offset() {
        let large = Bytes::from(vec![7; SHARE_FROM_BYTES]);
        let (mut first, mut second) = (Gather::default(), Gather::default());
        first.inline.push(1);
        first.push(&large, &large);
        second.push(&large, &large);
        second.push(&large, &large[..2]);
        second.inline.push(2);
        first.append(&mut second);
        let expected = [&[1], &large[..], &large[..], &[7, 7, 2]].concat();
        assert_eq!((first.len(), second.len()), (expected.len(), 0));
        for skip in [0, 1, 2, 4097, 8193, 8195, 8196] {
            let rest: Vec<u8> = first
                .slices_after(skip)
                .flat_map(|slice| slice.to_vec())
                .collect();
            assert_eq!(rest, expected[skip..]);
        }
    }
}
