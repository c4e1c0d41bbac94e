//! Large buffers belong to threads, not to connections, so that an idle connection has none.

use std::cell::Cell;
use std::thread::LocalKey;

/// One read takes this much at most, which is then one batch.
pub const BUFFER_BYTES: usize = 1024 * 1024;
/// This much is cheap to copy out, so as to give the buffer back.
pub const LEFTOVER_BYTES: usize = 16 * 1024;

thread_local! {
    pub static INPUT: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
    pub static OUTPUT: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

type Pool = &'static LocalKey<Cell<Vec<u8>>>;

pub fn borrow(pool: Pool, own: &mut Vec<u8>) {
    if own.capacity() < BUFFER_BYTES {
        let mut large = pool.take();
        large.reserve(BUFFER_BYTES);
        large.extend_from_slice(own);
        *own = large;
    }
}

pub fn give_back(pool: Pool, own: &mut Vec<u8>) {
    if own.len() <= BUFFER_BYTES / 4 {
        let mut large = std::mem::replace(own, own.to_vec());
        large.clear();
        large.shrink_to(2 * BUFFER_BYTES);
        pool.set(large);
    }
}
