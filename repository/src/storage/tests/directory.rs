//! The data directory on the real file system, and the bytes of its files.

use std::fs;

use super::*;
use crate::ids::{MemberId, RepositoryId};

async fn open_real(path: &Path) -> io::Result<DataDir> {
    DataDir::open(SystemDisk::shared(), path, SEGMENT_BYTES, 0).await
}

async fn refusal(path: &Path) -> String {
    open_real(path).await.err().expect("it is refused").to_string()
}

#[tokio::test]
async fn a_directory_is_made_and_used_by_one_repository_at_a_time() {
    let temporary = tempfile::tempdir().unwrap();
    let path = temporary.path().join("a/b/data");
    let dir = open_real(&path).await.unwrap();
    assert_eq!(dir.read_identity().await.unwrap(), None);
    dir.set_reserve(Some(1)).await.unwrap();
    assert_eq!(*dir.room().borrow(), Room::Enough);
    dir.set_reserve(Some(u64::MAX)).await.unwrap();
    assert_eq!(*dir.room().borrow(), Room::Scarce);
    dir.write_identity("me".into()).await.unwrap();
    assert!(refusal(&path).await.contains("is in use by another repository"));
    dir.unlock();
    assert_eq!(open_real(&path).await.unwrap().read_identity().await.unwrap().unwrap(), "me");
}

#[tokio::test]
async fn foreign_and_newer_directories_are_refused_and_left_alone() {
    let temporary = tempfile::tempdir().unwrap();
    let path = temporary.path();
    fs::write(path.join("thesis.tmp"), "mine").unwrap();
    assert!(refusal(path).await.contains("holds \"thesis.tmp\" and is not a Restante data directory"));
    assert!(refusal(&path.join("thesis.tmp")).await.contains("thesis.tmp"));
    fs::write(path.join("format"), "A4").unwrap();
    assert!(refusal(path).await.contains("may not be a Restante data directory"));
    fs::write(path.join("format"), "restante data format 2\n").unwrap();
    assert!(refusal(path).await.contains("has format 2, and this restante reads format 1"));
    assert_eq!(fs::read_dir(path).unwrap().count(), 2);
}

#[tokio::test]
async fn a_fresh_file_system_and_a_torn_first_start_count_as_empty() {
    let temporary = tempfile::tempdir().unwrap();
    fs::create_dir(temporary.path().join("lost+found")).unwrap();
    fs::write(temporary.path().join("lock"), "").unwrap();
    fs::write(temporary.path().join("format.0.tmp"), "rest").unwrap();
    assert_eq!(open_real(temporary.path()).await.unwrap().groups().await.unwrap(), []);
}

#[tokio::test]
async fn groups_are_made_listed_set_aside_and_removed() {
    let temporary = tempfile::tempdir().unwrap();
    let dir = open_real(temporary.path()).await.unwrap();
    let topic = Group::Topic(uuid::Uuid::from_u128(9), MemberId::new(12, RepositoryId(3)));
    dir.create_group(Group::Catalog, Founding::default()).await.unwrap();
    for number in 1..=2 {
        dir.create_group(topic, Founding::default()).await.unwrap();
        let again = dir.create_group(topic, Founding::default()).await;
        assert_eq!(again.err().unwrap().kind(), io::ErrorKind::AlreadyExists);
        assert_eq!(dir.groups().await.unwrap(), [Group::Catalog, topic]);
        dir.group(topic).condemn("it differs".into()).await.unwrap();
        assert_eq!(dir.group(topic).open_log().await.err().unwrap().to_string(), "it differs");
        dir.remove_group(topic).await.unwrap();
        let aside = format!("topics/00000000-0000-0000-0000-000000000009.12-3.damaged-{number}");
        assert!(temporary.path().join(aside).join("vote").exists());
    }
    dir.remove_group(Group::Catalog).await.unwrap();
    dir.remove_group(Group::Catalog).await.unwrap();
    assert_eq!(dir.groups().await.unwrap(), []);
}

#[tokio::test]
async fn checkpoints_are_listed_in_order() {
    let temporary = tempfile::tempdir().unwrap();
    let dir = open_real(temporary.path()).await.unwrap();
    let group = dir.create_group(Group::Catalog, Founding::default()).await.unwrap();
    let [nine, ten, last] = [9, 10, u64::MAX].map(|index| CheckpointId { index, last_seq: index / 2 });
    for id in [ten, last, nine] {
        group.write_checkpoint(id, id.index.to_string().into()).await.unwrap();
    }
    group.remove_checkpoint(last).await.unwrap();
    assert_eq!(group.checkpoints().await.unwrap(), [nine, ten]);
    assert_eq!(group.read_checkpoint(ten).await.unwrap(), "10");
}

/// Builds the files from `docs/formats.md` alone, so that a change of layout cannot pass unseen.
#[tokio::test]
async fn files_have_the_documented_bytes() {
    let envelope = |kind: &str, body: &[u8]| {
        let bytes =
            [b"RSTN", kind.as_bytes(), &[1, 0, 0, 0], &(body.len() as u64).to_le_bytes(), body].concat();
        [&bytes[..], &crc32fast::hash(&bytes).to_le_bytes()].concat()
    };
    let disk = MemoryDisk::new();
    let first = Record { index: 0, term: 4, leader: 5, body: "body".into() };
    let founding = Founding { records: vec![first], vote: Some(VOTE), note: "n".into() };
    let group = open_dir(&disk).await.unwrap().create_group(Group::Catalog, founding).await.unwrap();
    let vote = disk.tamper(&group.path().join("vote"), |bytes| bytes.clone());
    let slot = envelope("vote", &[0, 1, 3, 7, 1, 0, 1, 0, 4, 5, 1, 1, b'n']);
    assert!(vote.len() == 8192 && vote.starts_with(&slot) && vote[4096..].starts_with(&slot));

    let log = group.open_log().await.unwrap();
    log.roll();
    append(&log, records(1..2, 4)).await.unwrap();
    let segment = disk.tamper(&segments(&disk)[0], |bytes| bytes.clone());
    // The salt is random: after the marker 252, bincode gives it four bytes.
    let salt: [u8; 4] = segment[22..26].try_into().unwrap();
    let header = envelope("segm", &[&[0, 252], &salt[..]].concat());
    let numbers = [0u64, 4, 5, 30].map(u64::to_le_bytes).concat();
    let fields = [&numbers[..], &4u32.to_le_bytes(), &crc32fast::hash(b"body").to_le_bytes()].concat();
    let mut check = crc32fast::Hasher::new_with_initial(u32::from_le_bytes(salt));
    check.update(&[&30u64.to_le_bytes(), &fields[..]].concat());
    let table = envelope("tabl", &[&[0, 1, 0, 4, 5, 78, 252], &salt[..], &[1, 0, 30]].concat());
    let length = (table.len() as u32).to_le_bytes();
    assert_eq!(
        segment,
        [&header[..], &fields, &check.finalize().to_le_bytes(), b"body", &table, &length].concat()
    );
}
