//! The layout and the format, at sizes and with damage that a broker would take long to reach.

use std::ops::ControlFlow;

use leveret_codec::Properties;
use proptest::prelude::*;
use tempfile::TempDir;

use super::format::Head;
use super::layout::{self, Folder};
use super::pack::Packer;
use super::*;
use crate::queue::{Message, Series};
use crate::store::Store;

const EACH: u64 = 3;

struct Fixture {
    archive: Archive,
    store: Store,
    series: Series,
    dir: TempDir,
}

/// Message `n` entered at the time `n`, has the id `n` and one of 100 keys.
fn object(series: &Series, number: u64) -> bytes::Bytes {
    let mut packer = Packer::new(number * EACH, None).unwrap();
    for n in number * EACH..(number + 1) * EACH {
        let (id, key, mut encoded) = (n.to_string(), (n % 100).to_string(), Vec::new());
        let properties = Properties {
            message_id: Some(id.as_bytes()),
            correlation_id: Some(key.as_bytes()),
            ..Properties::default()
        };
        properties.encode(&mut encoded);
        let message = Message {
            properties: &encoded,
            body: id.as_bytes(),
            ..Message::default()
        };
        packer.add(&message, n).unwrap();
    }
    packer.finish(series).unwrap()
}

impl Fixture {
    async fn with_objects(count: u64) -> Self {
        let (dir, mut config) = (TempDir::new().unwrap(), ArchiveConfig::default());
        config.url = Some(format!("file://{}/archive", dir.path().display()));
        let fixture = Self {
            archive: Archive::new(&config).unwrap(),
            store: Store::open(&dir.path().join("data"), 1 << 16, 1 << 16)
                .unwrap()
                .0,
            series: Series {
                vhost: "/".into(),
                queue: "orders".into(),
                id: 7,
            },
            dir,
        };
        for number in 0..count {
            fixture.write(number, &object(&fixture.series, number));
        }
        let summarising = fixture.archive.summarise(&fixture.series, count);
        summarising.await.unwrap();
        fixture
    }

    fn file(&self, path: &Path) -> std::path::PathBuf {
        self.dir.path().join("archive").join(path.as_ref())
    }

    fn write(&self, number: u64, bytes: &[u8]) {
        let path = Folder::of(&self.series).object(number);
        std::fs::create_dir_all(self.file(&path).parent().unwrap()).unwrap();
        std::fs::write(self.file(&path), bytes).unwrap();
        self.archive.heads.forget(&path);
    }

    /// The bodies, the damage, and how many requests the search made.
    async fn find(&self, edit: impl FnOnce(&mut Filter)) -> (Vec<u64>, Vec<Damage>, u64) {
        let (mut filter, mut found) = (Filter::default(), Vec::new());
        edit(&mut filter);
        let (segments, before) = (&self.store.segments, self.archive.request_count());
        let search = Search::new(&self.archive, segments, ("/", "orders"), &[], &filter);
        let visit = |it: Found| {
            found.push(str::from_utf8(it.message.body).unwrap().parse().unwrap());
            ControlFlow::Continue(())
        };
        search.each(visit).await.unwrap();
        let (damaged, requests) = (search.damaged(), self.archive.request_count() - before);
        if damaged.is_empty() {
            assert_eq!(search.tally().await.unwrap().count, found.len() as u64);
        }
        (found, damaged, requests)
    }

    async fn summaries(&self) -> Vec<Path> {
        let listing = self
            .archive
            .bucket
            .list(&Folder::of(&self.series).path)
            .await;
        let paths = listing.unwrap().objects.into_iter().map(|it| it.location);
        let mut paths: Vec<_> = paths
            .filter(|it| it.extension() == Some("summary"))
            .collect();
        paths.sort();
        paths
    }
}

fn message_id(n: u64) -> impl FnOnce(&mut Filter) {
    move |filter| filter.message_id = Some(n.to_string().as_bytes().into())
}

#[tokio::test]
async fn a_look_up_among_many_objects_makes_few_requests() {
    let fixture = Fixture::with_objects(1059).await;
    assert_eq!(fixture.summaries().await.len(), 4 + 2);
    for n in [0, 1500, 3000, 1059 * EACH - 1] {
        let (found, damaged, requests) = fixture.find(message_id(n)).await;
        assert_eq!((found, damaged), (vec![n], vec![]));
        assert!(requests <= 24, "{requests} requests");
    }
    let keyed = fixture.find(|it| it.key = Some(b"42"[..].into())).await;
    assert_eq!(keyed.0, Vec::from_iter((42..1059 * EACH).step_by(100)));
    for (from, to) in [(0, 1), (5, 5), (767, 770), (1, 3100), (3170, 9999)] {
        let (found, ..) = fixture.find(|it| (it.since(from), it.before(to)).0).await;
        assert_eq!(found, Vec::from_iter(from..to.min(1059 * EACH)));
    }
}

#[tokio::test]
async fn a_damaged_summary_hides_nothing_and_is_made_again_once_deleted() {
    let fixture = Fixture::with_objects(32).await;
    let summary = fixture.summaries().await.remove(0);
    std::fs::write(fixture.file(&summary), "").unwrap();
    fixture.archive.heads.forget(&summary);
    let (found, damaged, _) = fixture.find(message_id(10)).await;
    assert_eq!(
        (found, &damaged[0].object),
        (vec![10], &summary.to_string())
    );

    std::fs::remove_file(fixture.file(&summary)).unwrap();
    fixture
        .archive
        .summarise(&fixture.series, 32)
        .await
        .unwrap();
    assert_eq!(fixture.summaries().await[0], summary);
    assert_eq!(fixture.find(message_id(10)).await.1, []);
}

#[tokio::test]
async fn every_flipped_byte_and_every_cut_is_reported_and_spares_the_other_objects() {
    let fixture = Fixture::with_objects(3).await;
    let (intact, name) = (
        object(&fixture.series, 1),
        Folder::of(&fixture.series).object(1),
    );
    for at in 0..intact.len() {
        let mut flipped = intact.to_vec();
        flipped[at] ^= 1;
        for bytes in [&flipped, &intact[..at]] {
            fixture.write(1, bytes);
            let (_, damaged, _) = fixture.find(message_id(4)).await;
            assert_eq!(
                Vec::from_iter(damaged.iter().map(|it| &*it.object)),
                [name.as_ref()]
            );
            let (found, ..) = fixture.find(|_| ()).await;
            assert!(
                found == [0, 1, 2, 6, 7, 8] || found == Vec::from_iter(0..9),
                "{found:?}"
            );
        }
    }
}

#[tokio::test]
async fn objects_around_a_damaged_one_are_still_summarised() {
    let fixture = Fixture::with_objects(0).await;
    (0..20).for_each(|number| fixture.write(number, &object(&fixture.series, number)));
    fixture.write(2, b"not an object");
    fixture
        .archive
        .summarise(&fixture.series, 20)
        .await
        .unwrap();
    assert_eq!(fixture.summaries().await.len(), 1);
    assert_eq!(fixture.find(|_| ()).await.0.len() as u64, 19 * EACH);
}

#[tokio::test]
async fn expiry_reaches_into_a_summary_and_in_the_end_leaves_nothing() {
    let (fixture, mut sweeper) = (Fixture::with_objects(40).await, Sweeper::default());
    let archive = &fixture.archive;
    archive
        .retain(("c", Default::default()), &fixture.series, Some(1000))
        .await
        .unwrap();
    archive
        .sweep(&mut sweeper, "other", 5000, |_| true, |_| None)
        .await
        .unwrap();
    archive
        .sweep(&mut sweeper, "c", 1061, |_| true, |_| None)
        .await
        .unwrap();
    let (found, damaged, _) = fixture.find(|_| ()).await;
    assert_eq!((found, damaged), (Vec::from_iter(60..120), vec![]));
    assert_eq!(fixture.find(message_id(50)).await.1, []);
    assert!(
        !fixture
            .file(&Folder::of(&fixture.series).object(19))
            .exists()
    );

    let before = archive.request_count();
    archive
        .sweep(&mut sweeper, "c", 1061, |_| true, |_| None)
        .await
        .unwrap();
    assert_eq!(archive.request_count(), before + 1);
    archive
        .sweep(&mut sweeper, "c", 5000, |_| true, |_| None)
        .await
        .unwrap();
    assert_eq!(
        std::fs::read_dir(fixture.file(&Path::ROOT))
            .unwrap()
            .count(),
        0
    );
}

#[tokio::test]
async fn an_upload_repairs_its_own_object_and_leaves_another_alone() {
    let fixture = Fixture::with_objects(1).await;
    let (series, file) = (
        &fixture.series,
        fixture.file(&Folder::of(&fixture.series).object(0)),
    );
    let placed = fixture.archive.upload(series, 0, object(series, 5)).await;
    assert_eq!(placed.unwrap(), Placed::NameIsTaken);
    let own = object(series, 0);
    assert_eq!(std::fs::read(&file).unwrap(), own);
    fixture.write(0, &own[..own.len() - 1]);
    let placed = fixture.archive.upload(series, 0, own.clone()).await;
    assert_eq!(placed.unwrap(), Placed::Verified);
    assert_eq!(std::fs::read(&file).unwrap(), own);
}

proptest! {
    #[test]
    fn any_name_has_a_folder_of_its_own(name in r"[./~%a\x00é]{0,6}|\PC{0,80}", other in "[./~%a]{0,3}") {
        let folder = layout::queue_folder(&name, &name);
        prop_assert_eq!(folder.parts_count(), 3);
        prop_assert!(folder.parts().all(|part| part.as_ref().len() <= 200));
        prop_assert_eq!(folder == layout::queue_folder(&name, &other), name == other);
        prop_assert!(layout::unescape(&folder).is_none_or(|read| read == name));
    }

    #[test]
    fn no_bytes_behind_a_right_checksum_cause_a_panic(bytes: Vec<u8>) {
        let sums = [bytes.len() as u32, crate::store::checksum([&bytes[..]])].map(u32::to_le_bytes);
        let object = [b"LEVERET\x01", sums.as_flattened(), &bytes].concat();
        if let Ok(head) = Head::decode(&object) {
            prop_assert!(head.whole().count > 0);
        }
        prop_assert!(index::entries(&bytes, 33).count() <= bytes.len());
        if let Some((_, message, _)) = records::read(&mut &bytes[..]) {
            prop_assert!(message.body.len() < bytes.len());
        }
    }
}
