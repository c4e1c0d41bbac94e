use std::os::unix::fs::FileExt;
use std::path::Path;

use bytes::Bytes;

use super::commit::BLOCK_BYTES;
use super::*;
use crate::store::directory::numbered_path;
use crate::store::record::Part;

const FILE_BYTES: u64 = 4 * BLOCK_BYTES as u64;

/// Opens the journal, commits each id by itself, and returns the ids that it found from `from` on.
fn reopen(folder: &Path, from: u64, ids: &[u64], recycle_before: u64) -> Result<Vec<u64>> {
    let reader = Reader::open(folder.into(), 7)?;
    let mut found = Vec::new();
    let end = reader.read(Position(from), |_, part| {
        let Part::Queue { id, .. } = part else {
            unreachable!()
        };
        found.push(id);
        Ok(())
    })?;
    let journal = Journal::resume(
        &reader,
        end,
        FILE_BYTES,
        Arc::default(),
        Arc::new(Reserve::new(folder.into(), 0)),
    )?;
    std::thread::scope(|scope| {
        scope.spawn(|| journal.run().unwrap());
        for id in ids {
            let mut record = Record::default();
            record.push_change(*id, &(), &Bytes::from_static(&[1; 100]));
            journal.append(&mut record);
            journal.sync().unwrap();
            journal
                .recycle_before(Position(recycle_before.min(*id)))
                .unwrap();
        }
        journal.close();
    });
    Ok(found)
}

fn spoil(folder: &Path, file: u64, offset: usize) {
    let file = std::fs::OpenOptions::new()
        .write(true)
        .open(numbered_path(folder, file))
        .unwrap();
    file.write_all_at(&[0xAA], offset as u64).unwrap();
}

#[test]
fn a_torn_last_commit_is_cut_off_and_written_over() {
    for (ids, file, offset) in [
        (3, 0, 2 * BLOCK_BYTES),
        (3, 0, 2 * BLOCK_BYTES + 50),
        (5, 1, 0),
        (5, 1, 50),
    ] {
        let folder = tempfile::tempdir().unwrap();
        let mut ids: Vec<u64> = (1..=ids).collect();
        reopen(folder.path(), 1, &ids, 0).unwrap();
        spoil(folder.path(), file, offset);
        ids.pop();
        assert_eq!(reopen(folder.path(), 1, &[8, 9], 0).unwrap(), ids);
        ids.extend([8, 9]);
        assert_eq!(reopen(folder.path(), 1, &[], 0).unwrap(), ids);
    }
}

#[test]
fn a_bad_commit_before_a_good_one_is_damage() {
    for (file, block, byte) in
        (0..5).flat_map(|commit| [3, 50].map(|byte| (commit / 4, commit as usize % 4, byte)))
    {
        let folder = tempfile::tempdir().unwrap();
        reopen(folder.path(), 1, &[1, 2, 3, 4, 5, 6], 0).unwrap();
        spoil(folder.path(), file, block * BLOCK_BYTES + byte);
        let result = reopen(folder.path(), 1, &[], 0);
        assert!(
            matches!(result, Err(StoreError::Damaged { .. })),
            "{file} {block} {byte}: {result:?}"
        );
    }
}

#[test]
fn leftovers_in_a_recycled_file_are_not_replayed() {
    let folder = tempfile::tempdir().unwrap();
    reopen(folder.path(), 1, &(1..=13).collect::<Vec<_>>(), 11).unwrap();
    // One file has taken 1 to 4, 6 to 9 and then 11 to 13, so 9 is left behind them.
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 1);
    assert_eq!(reopen(folder.path(), 11, &[], 0).unwrap(), [11, 12, 13]);
}

#[test]
fn an_index_older_than_the_journal_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    reopen(folder.path(), 1, &(1..=13).collect::<Vec<_>>(), 11).unwrap();
    assert!(matches!(
        reopen(folder.path(), 2, &[], 0),
        Err(StoreError::Damaged { .. })
    ));
}
