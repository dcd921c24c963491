//! The manual names every limit of the protocol.

const SOURCE: &str = include_str!("../../src/limits.rs");
const MANUAL: &str = include_str!("../../../docs/limits.md");

#[test]
fn the_manual_has_a_row_for_every_limit_and_for_no_other() {
    let declared =
        SOURCE.lines().filter_map(|line| Some(line.strip_prefix("pub const ")?.split_once(':')?.0));
    let listed = MANUAL.lines().filter_map(|row| Some(row.strip_suffix("` |")?.rsplit_once("| `")?.1));
    let (mut declared, mut listed) = (Vec::from_iter(declared), Vec::from_iter(listed));
    declared.sort_unstable();
    listed.sort_unstable();
    assert!(declared.contains(&"MAX_FRAME_BYTES"));
    assert_eq!(listed, declared, "a limit's name is the last cell of its row in docs/limits.md");
}
