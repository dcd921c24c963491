//! Reads any bytes as a segment. A property test and the fuzz target `segments` run this.

use std::path::Path;

use bytes::Bytes;

use super::envelope::{Kind, SEGMENT, TABLE};
use super::segment::Layout;
use super::{Disk, MemoryDisk, Record};

const FILE: &str = "/segment";
const SEGMENT_BYTES: u64 = 1000;
const RECORDS: u64 = 12;

/// Takes the input for a whole file, and then for the header and for the table of a sound one, with
/// their checksums right. It says whether any of those gave all its records.
pub fn read_segment(input: &[u8]) -> bool {
    let wrapped = |kind: Kind| {
        let (head, checksum) = kind.around(input);
        [&head[..], input, &checksum].concat()
    };
    let (layout, header, sound) = sample();
    let (headed, table) = ([&wrapped(SEGMENT), &sound[header..]].concat(), wrapped(TABLE));
    let sealed = [&sound[..layout.size as usize], &table, &(table.len() as u32).to_le_bytes()].concat();
    scanned(input) | by_table(input) | scanned(&headed) | by_table(&sealed)
}

/// A sealed segment: its layout, the length of its header, and its bytes.
pub(super) fn sample() -> (Layout, usize, Vec<u8>) {
    let (mut layout, header) = Layout::new(None, 7);
    let record = |index| Record { index, term: 1, leader: 2, body: Bytes::from_static(b"some commands") };
    let (disk, file, records) = (holding(&header), Path::new(FILE), Vec::from_iter((0..RECORDS).map(record)));
    layout.write(&*disk, file, &records).expect("memory takes every write");
    records.iter().for_each(|record| layout.push(record, SEGMENT_BYTES));
    layout.seal(&*disk, file).expect("memory takes every write");
    (layout, header.len(), disk.tamper(file, |bytes| bytes.clone()))
}

fn holding(bytes: &[u8]) -> std::sync::Arc<MemoryDisk> {
    let (disk, file) = (MemoryDisk::new(), Path::new(FILE));
    disk.create(file).and_then(|()| disk.write(file, 0, &[bytes], true)).expect("memory takes every write");
    disk
}

fn scanned(bytes: &[u8]) -> bool {
    let disk = holding(bytes);
    Layout::scan(&*disk, Path::new(FILE), 0, u64::MAX, SEGMENT_BYTES).is_ok_and(|it| is_whole(&disk, &it))
}

fn by_table(bytes: &[u8]) -> bool {
    let disk = holding(bytes);
    Layout::of_sealed(&*disk, Path::new(FILE), 0..RECORDS).is_ok_and(|layout| is_whole(&disk, &layout))
}

fn is_whole(disk: &MemoryDisk, layout: &Layout) -> bool {
    let is_read = |index: &u64| {
        let (indexes, before) = (*index..*index + 1, disk.bytes_read());
        let records = layout.span(&indexes, 1).read(disk, Path::new(FILE), &indexes);
        assert!(disk.size(Path::new(FILE)).is_ok_and(|size| disk.bytes_read() - before <= size));
        records.inspect(|records| assert_eq!(records[0].index, *index)).is_ok()
    };
    (0..layout.end()).filter(is_read).count() as u64 == RECORDS
}
