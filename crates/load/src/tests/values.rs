use super::{new_table, table};

/// A file of one column `v`, beside an id.
fn column(delimiter: char, values: &[&str]) -> String {
    let rows = values
        .iter()
        .map(|value| format!("1{delimiter}\"{value}\"\n"));
    format!("id{delimiter}v\n{}", rows.collect::<String>())
}

fn values(rows: Vec<String>) -> Vec<String> {
    rows.into_iter().map(|row| row[2..].to_owned()).collect()
}

#[test]
fn an_inferred_type_holds_every_value() {
    for (given, kind, expected) in [
        (&["1", "-2"][..], "BIGINT", &["1", "-2"][..]),
        (&["1", "2.5", "NaN"], "DOUBLE", &["1.0", "2.5", "NaN"]),
        (
            &["0.30000000000000004", "1e300"],
            "DOUBLE",
            &["0.30000000000000004", "1e300"],
        ),
        (
            &["1", "9223372036854775808"],
            "DECIMAL(38,0)",
            &["1", "9223372036854775808"],
        ),
        (
            &["9007199254740993", "0.5"],
            "DECIMAL(38,1)",
            &["9007199254740993.0", "0.5"],
        ),
        (
            &["12345", "67890", "00501"],
            "STRING",
            &["12345", "67890", "00501"],
        ),
        (
            &["+4930123", "+4930124"],
            "STRING",
            &["+4930123", "+4930124"],
        ),
        (&["555 123 456"], "STRING", &["555 123 456"]),
        (&["192.168.100.200"], "STRING", &["192.168.100.200"]),
        (&["Nan", "Inf"], "STRING", &["Nan", "Inf"]),
        (&["1", "a", "b"], "STRING", &["1", "a", "b"]),
        (&["01/02/24"], "STRING", &["01/02/24"]),
        (&["1,234", "1,234,567"], "BIGINT", &["1234", "1234567"]),
        (&["1.234", "2.500"], "DOUBLE", &["1.234", "2.5"]),
        (
            &["TRUE", "false", ""],
            "BOOLEAN",
            &["true", "false", "NULL"],
        ),
        (
            &["2024-01-31", "2024/2/1 1:02 PM"],
            "TIMESTAMP_NTZ",
            &["2024-01-31T00:00:00", "2024-02-01T13:02:00"],
        ),
        (
            &["2024-01-31T00:00:00.5+0530"],
            "TIMESTAMP",
            &["2024-01-30T18:30:00.500Z"],
        ),
    ] {
        let loaded = new_table().load(column(',', given));
        assert_eq!(loaded.columns, format!("id BIGINT, v {kind}"), "{given:?}");
        assert_eq!(values(loaded.rows), expected);
    }
}

#[test]
fn a_late_row_counts_as_much_as_the_first() {
    let with_last = |last: &str| format!("id,v\n{}1,{last}\n", "1,7\n".repeat(20_000));
    for (last, kind) in [("7.5", "DOUBLE"), ("007", "STRING")] {
        let loaded = new_table().load(with_last(last));
        assert_eq!(loaded.columns, format!("id BIGINT, v {kind}"));
        assert_eq!(loaded.rows[20_000], format!("1|{last}"));
    }
    let stray = with_last("n/a");
    new_table().refuses(
        &stray,
        &[
            "line 20002, column v",
            "--null \"n/a\"",
            "--column-type v=STRING",
        ],
    );
    assert_eq!(
        new_table().with("--null n/a").rows(&stray)[20_000],
        "1|NULL"
    );
    assert_eq!(
        new_table().with("--column-type v=string").rows(&stray)[20_000],
        "1|n/a"
    );
}

#[test]
fn an_ambiguous_value_stops_with_the_flag_that_settles_it() {
    for (delimiter, given, kind, flags, expected) in [
        (',', "01/02/2024", "DATE", "--date-order dmy", "2024-02-01"),
        (',', "01/02/2024", "DATE", "--date-order mdy", "2024-01-02"),
        (',', "1,234", "DOUBLE", "--decimal-mark comma", "1.234"),
        (';', "1.234", "BIGINT", "--decimal-mark comma", "1234"),
        (';', "1.234", "DOUBLE", "--decimal-mark point", "1.234"),
    ] {
        let content = column(delimiter, &[given]);
        for trial in [new_table(), table(&format!("id INT, v {kind}"))] {
            trial.refuses(
                &content,
                &["line 2, column v", given, flags.split(' ').next().unwrap()],
            );
            assert_eq!(values(trial.with(flags).rows(&content)), [expected]);
        }
    }
    for (given, kind, flags, expected) in [
        ("01.02.24", "DATE", "--date-format %d.%m.%y", "2024-02-01"),
        ("45322", "DATE", "--date-format excel", "2024-01-31"),
        (
            "45322.4375",
            "TIMESTAMP_NTZ",
            "--date-format excel",
            "2024-01-31T10:30:00",
        ),
        (
            "1706697000000",
            "TIMESTAMP",
            "--epoch-unit ms",
            "2024-01-31T10:30:00Z",
        ),
    ] {
        let (trial, content) = (table(&format!("id INT, v {kind}")), column(',', &[given]));
        trial.refuses(
            &content,
            &["line 2, column v", given, flags.split(' ').next().unwrap()],
        );
        assert_eq!(values(trial.with(flags).rows(&content)), [expected]);
    }
}

#[test]
fn values_that_disagree_are_refused() {
    for (given, flag) in [
        (["13/01/2024", "01/13/2024"], "--date-order"),
        (["1.5", "2,5"], "--decimal-mark"),
    ] {
        new_table().refuses(
            column(',', &given),
            &["line 3, column v", "on line 2", flag],
        );
    }
    let dates = column(',', &["13/01/2024"]);
    new_table()
        .with("--date-order mdy")
        .refuses(dates, &["line 2", "--date-order"]);
    let times = column(',', &["2024-07-01 12:00Z", "2024-07-01 12:00"]);
    new_table().refuses(&times, &["line 3", "--time-zone"]);
    let berlin = new_table().with("--time-zone Europe/Berlin");
    assert_eq!(
        values(berlin.rows(&times)),
        ["2024-07-01T12:00:00Z", "2024-07-01T10:00:00Z"]
    );
    berlin.refuses(column(',', &["2024-10-27 02:30"]), &["twice or never"]);
}

#[test]
fn another_column_of_the_file_settles_a_value() {
    let content = "a;b;c;d\n1.234;2,5;01/02/2024;13/02/2024\n";
    assert_eq!(
        new_table().rows(content),
        ["1234.0|2.5|2024-02-01|2024-02-13"]
    );
    assert!(new_table().notes(content).contains("--decimal-mark comma"));
}

#[test]
fn a_value_fits_its_column_exactly_or_not_at_all() {
    for (kind, fitting, expected, unfit) in [
        ("TINYINT", "-128", "-128", "128"),
        ("INT", "12.0", "12", "12.5"),
        ("BIGINT", "1E+3", "1000", "1.23457E+15"),
        ("BIGINT", "007", "7", "9223372036854775808"),
        ("DECIMAL(4,2)", "99.990", "99.99", "0.125"),
        ("DECIMAL(4,2)", "5-", "-5.00", "100"),
        ("FLOAT", "-inf", "-inf", "1e39"),
        ("DOUBLE", "1'234.5", "1234.5", "12 kg"),
        ("BOOLEAN", "Y", "true", "2"),
        ("BINARY", "00fF", "00ff", "0"),
        ("DATE", "20240229", "2024-02-29", "2023-02-29"),
        (
            "DATE",
            "2024-01-31 00:00:00",
            "2024-01-31",
            "2024-01-31 10:00",
        ),
        (
            "TIMESTAMP",
            "1969-12-31 23:59:59.999999000",
            "1969-12-31T23:59:59.999999Z",
            "2024-01-31 10:00:00.0000001",
        ),
        (
            "TIMESTAMP_NTZ",
            "2024-01-31T10:00Z",
            "2024-01-31T10:00:00",
            "2024-01-31T10:00+01:00",
        ),
    ] {
        let trial = table(&format!("id INT, v {kind}"));
        assert_eq!(values(trial.rows(column(',', &[fitting]))), [expected]);
        trial.refuses(column(',', &[unfit]), &["line 2, column v", unfit]);
    }
}
