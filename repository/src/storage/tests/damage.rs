//! Files that were cut or changed: a torn tail is dropped, and anything else is reported.

use super::*;
use crate::limits::MARK_INTERVAL;

const VOTE_FILE: &str = "/data/catalog/vote";

/// A log of records 0 to 5 in one segment, written in two flushes, and where each record ends.
async fn two_flushes() -> (Arc<MemoryDisk>, Log, PathBuf, Vec<usize>) {
    let disk = MemoryDisk::new();
    let log = open(&disk).await.unwrap();
    append(&log, records(0..3, 1)).await.unwrap();
    append(&log, records(3..6, 1)).await.unwrap();
    let file = segments(&disk).remove(0);
    let size = disk.size(&file).unwrap() as usize;
    let ends =
        (1..=6).map(|next| size - records(next..6, 1).iter().map(Record::size).sum::<usize>()).collect();
    (disk, log, file, ends)
}

async fn assert_damaged(disk: &Arc<MemoryDisk>, file: &Path) {
    let content =
        || segments(disk).iter().map(|file| disk.tamper(file, |bytes| bytes.clone())).collect::<Vec<_>>();
    let before = content();
    let error = async { read_all(&open(disk).await?).await }.await.expect_err("the damage is noticed");
    assert!(is_damage(&error) && error.to_string().contains(file.to_str().unwrap()), "{error}");
    assert_eq!(content(), before, "nothing is deleted");
}

#[tokio::test(start_paused = true)]
async fn a_cut_is_a_torn_tail_only_above_the_mark() {
    let ends = two_flushes().await.3;
    for length in 0..ends[5] {
        let (disk, _log, file, _) = two_flushes().await;
        disk.tamper(&file, |bytes| bytes.truncate(length));
        if length < ends[0] - record(0, 1).size() {
            assert_damaged(&disk, &file).await;
        } else {
            let whole = ends.iter().filter(|&&end| end <= length).count() as u64;
            assert_eq!(read_all(&open(&disk).await.unwrap()).await.unwrap(), records(0..whole, 1));
        }

        let (disk, _log, file, _) = two_flushes().await;
        tokio::time::sleep(MARK_INTERVAL + std::time::Duration::from_millis(10)).await;
        disk.tamper(&file, |bytes| bytes.truncate(length));
        assert_damaged(&disk, &file).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_later_flush_shows_that_a_changed_byte_was_durable() {
    let ends = two_flushes().await.3;
    for at in 0..ends[5] {
        let (disk, _log, file, _) = two_flushes().await;
        disk.tamper(&file, |bytes| bytes[at] ^= 0x10);
        if at < ends[2] {
            assert_damaged(&disk, &file).await;
        } else {
            let whole = ends.iter().filter(|&&end| end <= at).count() as u64;
            assert_eq!(read_all(&open(&disk).await.unwrap()).await.unwrap(), records(0..whole, 1));
        }
    }
}

async fn closed_log_of_three_segments() -> Arc<MemoryDisk> {
    let disk = MemoryDisk::new();
    let log = open(&disk).await.unwrap();
    for indexes in [0..2, 2..4, 4..6] {
        log.roll();
        append(&log, records(indexes, 1)).await.unwrap();
    }
    log.save_vote(VOTE).await.unwrap();
    log.close().await.unwrap();
    disk
}

#[tokio::test(start_paused = true)]
async fn no_changed_byte_of_a_closed_log_goes_unnoticed() {
    let disk = closed_log_of_three_segments().await;
    let files = segments(&disk);
    let header = disk.size(&files[2]).unwrap() as usize - record(4, 1).size() - record(5, 1).size();
    // The header of a sealed segment is read only to truncate it.
    for (file, first) in [(&files[1], header), (&files[2], 0)] {
        for at in first..disk.size(file).unwrap() as usize {
            disk.tamper(file, |bytes| bytes[at] ^= 0x01);
            assert_damaged(&disk, file).await;
            disk.tamper(file, |bytes| bytes[at] ^= 0x01);
        }
    }
    assert_eq!(read_all(&open(&disk).await.unwrap()).await.unwrap(), records(0..6, 1));
}

#[tokio::test(start_paused = true)]
async fn a_missing_file_is_damage() {
    for gone in [&[0][..], &[1], &[2], &[0, 1, 2], &[3]] {
        let disk = closed_log_of_three_segments().await;
        let files = [segments(&disk), vec![VOTE_FILE.into()]].concat();
        gone.iter().for_each(|&at| disk.remove(&files[at]).unwrap());
        assert_damaged(&disk, Path::new("/data/catalog")).await;
    }
}

#[tokio::test(start_paused = true)]
async fn the_vote_survives_damage_to_either_slot_but_not_to_both() {
    let (disk, file) = (closed_log_of_three_segments().await, Path::new(VOTE_FILE));
    for at in (0..64).chain(4096..4096 + 64) {
        disk.tamper(file, |bytes| bytes[at] ^= 0xff);
        assert_eq!(open(&disk).await.unwrap().vote(), Some(VOTE));
    }
    disk.tamper(file, |bytes| (bytes[21], bytes[4096 + 21]) = (!bytes[21], !bytes[4096 + 21]));
    assert_damaged(&disk, file).await;
}

#[tokio::test(start_paused = true)]
async fn a_payload_that_copies_records_does_not_turn_a_torn_tail_into_damage() {
    let (disk, log, file, ends) = two_flushes().await;
    let copy = disk.tamper(&file, |bytes| bytes[ends[2]..ends[4]].to_vec());
    log.truncate_after(Some(0)).await.unwrap();
    append(&log, vec![Record { body: copy.into(), ..record(1, 2) }]).await.unwrap();
    disk.tamper(&file, |bytes| bytes[ends[0]] ^= 1);
    assert_eq!(read_all(&open(&disk).await.unwrap()).await.unwrap(), records(0..1, 1));
}

#[tokio::test]
async fn a_checkpoint_is_checked_and_a_newer_one_is_not_called_damaged() {
    let disk = MemoryDisk::new();
    let group =
        open_dir(&disk).await.unwrap().create_group(Group::Catalog, Founding::default()).await.unwrap();
    let id = CheckpointId { index: 1, last_seq: 2 };
    group.write_checkpoint(id, "state".into()).await.unwrap();
    let file = group.path().join("00000000000000000001-00000000000000000002.checkpoint");
    let good = disk.tamper(&file, |bytes| bytes.clone());
    for at in 0..good.len() {
        for bad in [good[..at].to_vec(), [&good[..at], &[!good[at]], &good[at + 1..]].concat()] {
            disk.tamper(&file, |bytes| *bytes = bad);
            assert!(is_damage(&group.read_checkpoint(id).await.unwrap_err()));
        }
    }
    let mut newer = good[..good.len() - 4].to_vec();
    newer[8] = 2;
    newer.extend(crc32fast::hash(&newer).to_le_bytes());
    disk.tamper(&file, |bytes| *bytes = newer);
    let error = group.read_checkpoint(id).await.unwrap_err();
    assert!(!is_damage(&error) && error.to_string().ends_with("run a newer restante"), "{error}");
}
