//! Files that are long enough to be read on several threads.

use super::new_table;

const ROWS: usize = 30_000;

fn lines(line: impl Fn(usize) -> String) -> String {
    (0..ROWS).map(line).collect()
}

#[test]
fn rows_keep_their_order() {
    let expected = Vec::from_iter((0..ROWS).map(|id| format!("{id}|a\nb")));
    let csv = lines(|id| format!("{id},\"a\nb\"\n"));
    let trial = new_table().with("--skip-footer 2");
    assert_eq!(trial.rows(format!("id,s\n{csv}end\nof it\n")), expected);
    let json = lines(|id| format!("{{\"id\":{id},\"s\":\"a\\nb\"}}\n\n"));
    assert_eq!(new_table().rows(json), expected);
}

#[test]
fn the_first_fault_is_the_one_that_is_named() {
    for first in [4000, 17_001, ROWS - 1] {
        let csv = lines(|id| match id {
            _ if id == first => "1,2,3\n".to_owned(),
            _ if id < first + 10 => format!("{id},x\n"),
            _ => "1,\"2\"x\n".to_owned(),
        });
        let place = format!("line {}:", first + 2);
        new_table().refuses(format!("id,s\n{csv}"), &[&place, "has 3"]);
        let json = lines(|id| format!("{{\"id\":{id}{}\n", if id < first { "}" } else { "" }));
        new_table().refuses(json, &[&format!("line {}:", first + 1), "not JSON"]);
    }
}
