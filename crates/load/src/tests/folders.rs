use super::{Trial, new_table, table};
use crate::fuzzing::parquet_file;

const CSV: &[u8] = b"id\n1\n";
const JSON: &[u8] = br#"{"id":1}"#;

fn under(paths: &[&'static str], trial: Trial) -> Trial {
    let paths = paths.to_vec();
    Trial { paths, ..trial }
}

#[test]
fn folders_give_columns_in_every_format() {
    let paths = [
        "day=2024-01-31/n=-7/zip=01234/Sales%20Area=a%2Fb%3D 100%+é",
        "old=1/../DAY=2024-02-01/n=__HIVE_DEFAULT_PARTITION__/zip=99999/Sales%20Area=/more",
    ];
    let parquet = &parquet_file().unwrap()[..];
    for files in [[CSV, CSV], [JSON, JSON], [CSV, JSON], [parquet, parquet]] {
        let loaded = under(&paths, new_table()).load_all(&files);
        let columns = ", day DATE, n BIGINT, zip STRING, Sales Area STRING";
        assert!(loaded.columns.ends_with(columns), "{loaded:?}");
        let (first, last) = (&loaded.rows[0], loaded.rows.last().unwrap());
        assert!(
            first.ends_with("|2024-01-31|-7|01234|a/b= 100%+é"),
            "{first}"
        );
        assert!(last.ends_with("|2024-02-01|NULL|99999|"), "{last}");
    }
}

#[test]
fn a_folder_has_the_type_of_its_column() {
    let trial = table("id INT, month INT, at TIMESTAMP");
    let known = under(&["month=01/at=2024-01-31 10%3A30%3A00"], trial.clone());
    assert_eq!(known.rows(CSV), ["1|1|2024-01-31T10:30:00Z"]);
    assert_eq!(known.notes("id\n1\n"), "");
    under(&["month=1.5"], trial).refuses(CSV, &["folder month", "does not fit INT"]);

    let chosen = under(&["m=01"], new_table()).with("--rename m=month --column-type month=INT");
    for file in [CSV, &parquet_file().unwrap()] {
        assert!(chosen.load(file).columns.ends_with(", month INT"));
    }
}

#[test]
fn a_files_own_column_must_agree_with_its_folder() {
    let trial = under(&["n=07"], new_table());
    assert_eq!(trial.rows("id,n\n1,7\n2,\n"), ["1|7", "2|7"]);
    let words = [
        "column n",
        r#"has "8", and its folder "7""#,
        "--ignore-folders",
    ];
    trial.refuses("id,n\n1,8\n", &words);
    assert_eq!(trial.with("--ignore-folders").rows("id,n\n1,8\n"), ["1|8"]);

    let default = under(&["v=__HIVE_DEFAULT_PARTITION__"], new_table());
    assert_eq!(default.rows("id,v\n1,\"\"\n2,\n"), ["1|", "2|NULL"]);
    default.refuses("id,v\n1,a\n", &["its folder NULL"]);
    under(&["id=1"], new_table()).refuses(parquet_file().unwrap(), &["column id", "\"2\""]);
}

#[test]
fn folders_that_tell_rows_apart_are_never_dropped_in_silence() {
    let refusal = |trial: Trial| trial.batches(&[CSV, CSV]).unwrap_err().to_string();
    let days = under(&["day=1", "day=2"], table("id INT"));
    assert!(refusal(days.clone()).contains("folder day: the table has no such column"));
    let ignoring = days.with("--ignore-unknown");
    assert_eq!(ignoring.load_all(&[CSV, CSV]).rows, ["1", "1"]);
    assert!(days.notes("id\n1\n").contains("left out the folders day="));
    assert!(refusal(under(&["day=1", ""], new_table())).contains("lies in no folder day="));
    assert!(refusal(under(&["day=1/day=2"], new_table())).contains("two folders"));
}
