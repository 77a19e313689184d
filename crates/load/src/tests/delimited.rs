use std::io::Write;

use super::{new_table, table};
use crate::load::BATCH_BYTES;

const COLUMNS: &str = "id BIGINT, name STRING, zip STRING, total DECIMAL(18,2), day DATE";
const CLEAN: &str = "id,name,zip,total,day
1,\"Zoë, \"\"Z\"\"\",01234,1234.5,2024-02-01
2,,98765,-7.25,2024-12-31
";
const ROWS: [&str; 2] = [
    "1|Zoë, \"Z\"|01234|1234.50|2024-02-01",
    "2|NULL|98765|-7.25|2024-12-31",
];

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(bytes).collect()
}

fn compressed() -> [Vec<u8>; 4] {
    let (first, second) = CLEAN.as_bytes().split_at(30);
    type Compress = fn(&[u8]) -> Vec<u8>;
    let codecs: [Compress; 4] = [
        |plain| {
            let mut writer = flate2::write::GzEncoder::new(Vec::new(), Default::default());
            writer
                .write_all(plain)
                .and_then(|()| writer.finish())
                .unwrap()
        },
        |plain| zstd::encode_all(plain, 1).unwrap(),
        |plain| {
            let mut writer = bzip2::write::BzEncoder::new(Vec::new(), Default::default());
            writer
                .write_all(plain)
                .and_then(|()| writer.finish())
                .unwrap()
        },
        |plain| {
            let mut writer = liblzma::write::XzEncoder::new(Vec::new(), 0);
            writer
                .write_all(plain)
                .and_then(|()| writer.finish())
                .unwrap()
        },
    ];
    // In two streams, as parallel compressors and `cat` make them.
    codecs.map(|compress| [compress(first), compress(second)].concat())
}

#[test]
fn a_file_as_people_save_it_loads_as_the_clean_one() {
    let german = "id;name;zip;total;day\n1;\"Zoë, \"\"Z\"\"\";01234;1.234,5;01.02.2024\n2;;98765;-7,25;31.12.2024\n";
    let texts = [
        CLEAN.to_owned(),
        format!("\u{feff}{CLEAN}"),
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('\n', "\r"),
        CLEAN.trim_end().to_owned(),
        CLEAN.replace('\n', "\n\n  \n,,,,\n"),
        CLEAN.replace('\n', ",\n"),
        CLEAN.replace("-01\n", "-01,\n").replace("-31\n", "-31,\n"),
        CLEAN.replace("\n2,", "\nid,name,zip,total,day\n2,"),
        format!("Orders of 2024\n\n{CLEAN}"),
        format!("Orders,,,,\nExported:,2024-12-31,,,\n{CLEAN}"),
        CLEAN.replace("2024-02-01", "01/02/2024").replace("2024-12-31", "31/12/2024"),
        CLEAN.replace("2024-02-01", "2/1/2024").replace("2024-12-31", "12/31/2024"),
        CLEAN.replace("2024-02-01", "1 Feb 2024").replace("2024-12-31", "\"December 31, 2024\""),
        CLEAN.replace("1234.5", "\"1,234.50\"").replace("-7.25", "(7.25)"),
        CLEAN.replace("1234.5", "1.2345E+03").replace("-7.25", "−7.25"),
        german.to_owned(),
        format!("sep=;\n{german}"),
        format!("Bestellungen\n{}", german.replace("1.234", "1\u{a0}234")),
        german.replace(';', "\t"),
        german.replace(';', " | "),
        "\"id\",\"name\",\"zip\",\"total\",\"day\"\n\"1\",\"Zoë, \"\"Z\"\"\",\"01234\",\"1234.5\",\"2024-02-01\"\n\"2\",\"\",\"98765\",\"-7.25\",\"2024-12-31\"".to_owned(),
    ];
    let marked = format!("\u{feff}{CLEAN}");
    let encoded = [
        utf16(&marked, u16::to_le_bytes),
        utf16(&marked, u16::to_be_bytes),
        utf16(CLEAN, u16::to_le_bytes),
    ];
    for content in texts
        .map(String::into_bytes)
        .into_iter()
        .chain(encoded)
        .chain(compressed())
    {
        for trial in [new_table(), table(COLUMNS)] {
            println!("{}", String::from_utf8_lossy(&content));
            let loaded = trial.load(&content);
            assert_eq!(loaded.columns, COLUMNS);
            assert_eq!(loaded.rows, ROWS);
        }
    }
}

#[test]
fn a_compressed_file_that_is_cut_short_is_refused() {
    for whole in compressed() {
        for cut in [1, 5, 12] {
            table(COLUMNS).refuses(&whole[..whole.len() - cut], &["cannot read"]);
        }
    }
}

#[test]
fn names_match_whatever_their_case_and_spacing() {
    let content = "ORDER ID ,Größe (cm),2nd\n1,2,3\n";
    let known = "order_id BIGINT, grosse_cm BIGINT, _2nd BIGINT";
    assert_eq!(table(known).load(content).columns, known);
    assert_eq!(
        new_table().load(content).columns,
        "ORDER ID BIGINT, Größe (cm) BIGINT, 2nd BIGINT"
    );
    assert_eq!(table("имя STRING").load("имя\na\n").columns, "имя STRING");
    assert_eq!(
        new_table()
            .with("--rename имя=name")
            .load("id,имя\n1,a\n")
            .columns,
        "id BIGINT, name STRING"
    );
    new_table().refuses(
        "id,a b,A B\n1,2,3\n",
        &["line 1, column a b", "second time"],
    );
}

#[test]
fn a_column_that_the_table_lacks_needs_a_flag() {
    let (mut trial, content) = (table("id INT, v STRING"), "id,extra\n1,2.5\n");
    trial.refuses(
        content,
        &["line 1, column extra", "--add-columns", "--ignore-unknown"],
    );
    assert_eq!(
        trial.with("--ignore-unknown").load(content).columns,
        "id INT"
    );
    assert!(
        trial
            .with("--ignore-unknown")
            .notes(content)
            .contains("stored values: v")
    );
    trial.target.add_columns = true;
    trial.refuses("1,id\n2,name\n", &["line 1", "--columns"]);
    assert_eq!(trial.load(content).columns, "id INT, extra DOUBLE");
    assert!(trial.notes(content).contains("new columns: extra DOUBLE;"));
}

#[test]
fn a_doubtful_layout_stops_with_the_flag_that_settles_it() {
    for (content, words, flags, rows) in [
        (
            "1,a\n2,b\n",
            &["line 1", "--columns"][..],
            "--columns id,v",
            &["1|a", "2|b"][..],
        ),
        (
            "id,v\n1,a\nTotal,\n",
            &["line 3", "--skip-footer 1"],
            "--skip-footer 1",
            &["1|a"],
        ),
        (
            "id,v\n1,a\n(1 row)\n",
            &["line 3", "--skip-footer"],
            "--skip-footer 1",
            &["1|a"],
        ),
        (
            "id,v\n1,\"a\n2,b\n",
            &["line 2", "never closed", "--no-quotes"],
            "--no-quotes",
            &["1|\"a", "2|b"],
        ),
        (
            "id,v\n1,\"a\" b\n",
            &["line 2", "field 2", "--no-quotes"],
            "--no-quotes",
            &["1|\"a\" b"],
        ),
        (
            "0,z\nid,v\n1,a\n",
            &["line 1", "--skip-lines"],
            "--skip-lines 1",
            &["1|a"],
        ),
        (
            "id,v,\n1,a,\n2,b,c\n",
            &["line 3", "field 3", "--ignore-unknown"],
            "--ignore-unknown",
            &["1|a", "2|b"],
        ),
    ] {
        for trial in [new_table(), table("id INT, v STRING")] {
            trial.refuses(content, words);
            assert_eq!(trial.with(flags).rows(content), rows, "{content}");
        }
    }
    new_table().refuses("a,b;c\nd,e;f\n", &["line 1", "--delimiter"]);
    new_table().refuses("name\nSmith, Jo\nDoe, Al\n", &["line 2", "--skip-lines"]);
    new_table().refuses("", &["is empty"]);
    // An unquoted comma shifts the values, though the last field is empty.
    table("id INT, v STRING, w STRING")
        .refuses("id,v,w\n1,a,b\n2,Doe, Al,\n", &["line 3", "has 4"]);
    assert_eq!(
        new_table().rows("name\na|b\nc\nd;e\nf\n"),
        ["a|b", "c", "d;e", "f"]
    );
}

#[test]
fn text_that_is_not_utf8_needs_its_encoding() {
    let content = b"id,v\n1,a\n2,Zo\xeb\n";
    new_table().refuses(content, &["line 3", "character 5", "--encoding"]);
    assert_eq!(
        new_table().with("--encoding windows-1252").rows(content),
        ["1|a", "2|Zoë"]
    );
    new_table().refuses(b"PK\x03\x04", &["workbook"]);
}

#[test]
fn text_is_tidied_with_a_note_or_kept_exactly() {
    let content = "id,v\n1, a \n2,\" b\r\nc \"\n3,\"\"\n4,\\N\n5,e\u{301}\n6,\u{212b}\n7,NULL\n";
    let tidied = [
        "1|a",
        "2| b\r\nc ",
        "3|",
        "4|NULL",
        "5|é",
        "6|\u{212b}",
        "7|NULL",
    ];
    assert_eq!(new_table().rows(content), tidied);
    let notes = new_table().notes(content);
    assert!(
        notes.contains("line 2, column v: dropped the spaces"),
        "{notes}"
    );
    assert!(notes.contains("line 7, column v: joined"), "{notes}");
    let exact = new_table().with("--exact-text").rows(content);
    assert_eq!(
        [&exact[0], &exact[3], &exact[4]],
        ["1| a ", "4|\\N", "5|e\u{301}"]
    );
}

#[test]
fn each_file_has_its_own_order_and_conventions() {
    let files: [&[u8]; 2] = [
        b"a,day\n1.5,01/02/2024\n2,01/13/2024\n",
        b"DAY;A\n01/02/2024;2,5\n13/01/2024;3\n",
    ];
    let rows = [
        "1.5|2024-01-02",
        "2.0|2024-01-13",
        "2.5|2024-02-01",
        "3.0|2024-01-13",
    ];
    assert_eq!(new_table().load_all(&files).rows, rows);
    let error = new_table().batches(&[files[0], b"a\n1\n"]).unwrap_err();
    assert!(
        error.message().contains("file1, line 1, column day"),
        "{error}"
    );
}

#[test]
fn batches_are_bounded_and_lines_span_chunks() {
    let rows = (0..3000).map(|id| format!("{id},\"{}\"\r\n", "é".repeat(500 + id % 7)));
    let content = format!("id,v\r\n{}", rows.collect::<String>());
    let (_, batches, _) = new_table().batches(&[content.as_bytes()]).unwrap();
    assert_eq!(batches.len(), content.len().div_ceil(BATCH_BYTES));
    let expected = (0..3000).map(|id| format!("{id}|{}", "é".repeat(500 + id % 7)));
    assert!(new_table().rows(&content).into_iter().eq(expected));
    table("id INT, v STRING").refuses(format!("{content}x,y"), &["line 3002, column id"]);
}

#[test]
fn names_that_differ_in_a_sign_are_different_columns() {
    let header = "id,Margin $,Margin %,Margin,Rh+,Rh-,q1.1,q11,in ₩,e-mail\n";
    let columns = "id, Margin_dollar, Margin_percent, Margin, Rh_plus, Rh_minus, q1_1, q11, \
                   in_u20a9, e_mail";
    let known = columns.replace(',', " STRING,") + " STRING";
    assert_eq!(table(&known).load(header).columns, known);
    assert_eq!(
        new_table()
            .load(header)
            .columns
            .replace(" STRING", "")
            .replace(", ", ","),
        header.trim()
    );
    for (column, other) in [
        ("Margin_dollar", "Margin %"),
        ("Margin", "Margin %"),
        ("q11", "q1.1"),
        ("lag_1", "lag -1"),
    ] {
        let trial = table(&format!("id INT, {column} INT"));
        trial.refuses(
            format!("id,{other}\n1,2\n"),
            &["no such column", "--rename"],
        );
    }
}

#[test]
fn keys_are_not_tidied_into_one() {
    for mut trial in [new_table(), table("k STRING, v STRING")] {
        trial.target.key = vec!["k".to_owned()];
        let content = "k,v\n A, x\nA ,x \nA,x\ne\u{301},e\u{301}\né,x\n";
        assert_eq!(
            trial.rows(content),
            [" A|x", "A |x", "A|x", "e\u{301}|é", "é|x"]
        );
        assert!(
            trial
                .notes(content)
                .contains("line 2, column k: kept the spaces")
        );
        assert_eq!(trial.rows("{\"k\":\"e\u{301}\"}"), ["e\u{301}"]);
        // The header shows which spaces are layout.
        assert_eq!(trial.rows("v, k\nx, A\ny, B\n"), ["x|A", "y|B"]);
        assert_eq!(trial.rows("k   |v\nA   |x\nAB  |y\n"), ["A|x", "AB|y"]);
        trial.refuses("v, k\nx, A\ny,  A\n", &["line 3, column k", "--exact-text"]);

        (trial.target.key, trial.target.partition) = (vec!["v".to_owned()], vec!["k".to_owned()]);
        assert_eq!(trial.rows("k,v\n A,x\nA ,x\n"), [" A|x", "A |x"]);
    }
    let mut trial = new_table();
    trial.target.key = vec!["k".to_owned()];
    assert_eq!(
        trial.rows("k;v\n1'000;x\n 2;y\n 2;z\n"),
        ["1000|x", "2|y", "2|z"]
    );
    trial.refuses("k;v\n1000;x\n1'000;y\n", &["line 3, column k", "one key"]);
    trial.refuses(
        "k;v\n\" 1\";x\n\"1 \";y\n",
        &["line 3, column k", "one key"],
    );
}

#[test]
fn text_in_quotes_is_a_row_and_is_kept_as_it_is() {
    let content =
        "a,b\n\"\",\" \"\n\"a\",\"b\"\n\"e\u{301}\",\"x\n\u{feff}y\"\n,\n\"Total\",\"\\N\"\n";
    let (rows, trial) = (
        ["| ", "a|b", "e\u{301}|x\n\u{feff}y", "Total|\\N"],
        table("a STRING, b STRING"),
    );
    assert_eq!(trial.rows(content), rows);
    assert!(trial.notes(content).contains("rows that have no value"));
    assert_eq!(trial.with("--exact-text").rows(content)[3], "NULL|NULL");
}
