use super::Both;

#[test]
fn each_type_arrives_exactly_and_null_stays_apart() {
    let cases = [
        ("boolean", "false", "Bool", "false"),
        ("smallint", "0", "Int16", "0"),
        ("bigint", "-9223372036854775808", "Int64", "-9223372036854775808"),
        ("real", "'NaN'", "Float32", "nan"),
        ("float8", "0.1", "Float64", "0.1"),
        ("numeric(5,-3)", "-42000", "Decimal(8, 0)", "-42000"),
        ("numeric(3,3)", "-0.125", "Decimal(3, 3)", "-0.125"),
        ("numeric(20,6)", "3000000000.000007", "Decimal(20, 6)", "3000000000.000007"),
        ("numeric", "9007199254740993.01", "Decimal(18, 2)", "9007199254740993.01"),
        ("text", "''", "String", ""),
        ("text", "repeat('é\"', 100)", "String", &"é\"".repeat(100)),
        ("char(6)", "'ab'", "String", "ab"),
        ("jsonb", "'[9007199254740993]'", "String", "[9007199254740993]"),
        ("bytea", r"'\x5c41'", "String", r"\A"),
        ("uuid", "'00112233-4455-6677-8899-aabbccddeeff'", "UUID", "00112233-4455-6677-8899-aabbccddeeff"),
        ("date", "'0001-01-01'", "Date32", "0001-01-01"),
        ("date", "'9999-06-01'", "Date32", "9999-06-01"),
        ("time", "'24:00'", "Time64(6)", "24:00:00.000000"),
        ("timetz", "'01:02:03+04'", "String", "01:02:03+04"),
        ("timestamp", "'9999-12-31 23:59:59.999999'", "DateTime64(6, 'UTC')", "9999-12-31 23:59:59.999999"),
        ("timestamptz", "'1969-12-31 23:00:00.5-00:30'", "DateTime64(6, 'UTC')", "1969-12-31 23:30:00.500000"),
        ("interval", "'1 mon -2 days -01:02:03.5'", "String", "P1M-2DT-1H-2M-3.500000S"),
        ("inet", "'10.0.0.1'", "String", "10.0.0.1"),
    ];
    let columns: Vec<_> =
        cases.iter().enumerate().map(|(place, (ty, value, ..))| format!("({value})::{ty} AS c{place}")).collect();
    Both::each_way(
        &format!(
            "CREATE TABLE t AS SELECT 1 AS id, {}; ALTER TABLE t ADD PRIMARY KEY (id); INSERT INTO t VALUES (2)",
            columns.join(", ")
        ),
        |both| {
            both.copy(&[]).succeeds();
            assert_eq!(both.types("t")[0], "Int32");
            assert_eq!(both.types("t")[1..], cases.map(|(.., ty, _)| format!("Nullable({ty})")));
            let expected = [cases.map(|(.., text)| text).join("|"), cases.map(|_| "NULL").join("|")];
            assert_eq!(both.store.rows("SELECT * EXCEPT id FROM t ORDER BY id"), expected);
            both.verify(&[]).succeeds();
        },
    );
}

#[test]
fn arrays_are_lists_and_become_variants_once_one_is_null() {
    let both = Both::new(
        "CREATE TABLE t (id int PRIMARY KEY, words text[], grid int[], spans interval[]); \
         INSERT INTO t VALUES (1, ARRAY['null', '', NULL], '{{1,2},{3,NULL}}', '{1 day}'), (2, '{}', '{}', '{NULL}')",
    );
    both.copy(&[]).succeeds();
    assert_eq!(both.types("t")[1..3], ["Array(Nullable(String))", "Array(Array(Nullable(Int32)))"]);
    both.verify(&[]).succeeds();
    both.source.sql("INSERT INTO t VALUES (0, NULL, '{}', '{}')");
    for mode in ["incremental", "full"] {
        both.copy(&["--mode", mode]).succeeds();
        assert_eq!(both.types("t")[1..3], ["Variant(Array(Nullable(String)))", "Array(Array(Nullable(Int32)))"]);
        let rows = both.store.rows("SELECT toString(tuple(words, grid)) FROM t ORDER BY id");
        assert_eq!(rows, ["(NULL,[])", "(['null','',NULL],[[1,2],[3,NULL]])", "([],[])"]);
        both.verify(&[]).succeeds();
    }
}

#[test]
fn a_day_that_the_server_cannot_hold_fails_and_names_the_way_out() {
    for value in ["date 'infinity'", "date '0044-03-15 BC'", "timestamp '-infinity'", "timestamptz '10000-01-02'"] {
        let both = Both::new(&format!("CREATE TABLE t AS SELECT {value} AS day"));
        both.copy(&[]).ends(1, &["column \"day\" holds an infinity or a year outside 1 to 9999", "--cast day=text"]);
        assert_eq!(both.store.rows("SHOW TABLES"), ["_decant_records"]);
        both.copy(&["--cast", "day=text"]).succeeds();
        both.assert_same("SELECT day FROM t");
    }
}

#[test]
fn odd_names_stay_names() {
    let setup = r#"CREATE TABLE "a\""b`' (`" ("select\" int PRIMARY KEY, "x""y" text, "X""y" text, value int, "a.b" int);
                   INSERT INTO "a\""b`' (`" VALUES (1, 'a', 'b', 3, 4), (2, 'c', 'd', 5, 6)"#;
    Both::each_way(setup, |both| {
        both.copy(&[]).succeeds();
        both.source.sql(r#"UPDATE "a\""b`' (`" SET "select\" = 3 WHERE value = 5"#);
        assert_eq!(both.copy(&["--mode", "incremental"]).merged(), "incremental: read 1, +1 ~0 -1");
        let rows = both.store.rows(r#"SELECT * FROM "a\\""b`' (`" ORDER BY 1"#);
        assert_eq!(rows, ["1|a|b|3|4", "3|c|d|5|6"]);
        both.verify(&[]).succeeds();
    });
}
