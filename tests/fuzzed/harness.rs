//! What is fuzzed. An input's first byte picks its part, and no input may make that panic.

use decant::internals::*;

/// Each column's type, and its stored length, alignment and packing.
fn columns() -> Vec<(&'static str, Option<u32>, u32, Option<Packing>)> {
    let array = |item: &str| Some(Packing::Array(0, item.parse().unwrap()));
    vec![
        ("integer", Some(4), 4, None),
        ("decimal(9,2)", None, 4, None),
        ("decimal(38,10)", None, 4, None),
        ("text", None, 4, None),
        ("json", None, 4, Some(Packing::Jsonb)),
        ("text", Some(4), 4, Some(Packing::Enum(std::sync::Arc::new([(1, "one".to_owned())].into())))),
        ("bigint[]", None, 8, array("bigint")),
        ("text[][]", None, 4, array("text")),
        ("decimal(9,2)[]", None, 4, array("decimal(9,2)")),
        ("timestamp", Some(8), 8, None),
        ("interval", Some(16), 8, None),
        ("boolean", Some(1), 1, None),
    ]
}

/// `picks` chooses two columns. Returns the rows, if there was no error.
fn decode(picks: u8, feed: impl FnOnce(&mut BatchBuilder, &Layout) -> decant::Result<()>) -> Option<usize> {
    let all = columns();
    let chosen = [picks >> 4, picks & 15].map(|pick| &all[usize::from(pick) % all.len()]);
    let decodings = chosen.map(|(ty, ..)| Decoding {
        column: Column::new("c", ty.parse().unwrap()),
        text: if *ty == "json" { TextForm::Versioned } else { TextForm::Plain },
    });
    let stored = chosen.iter().enumerate().map(|(place, (_, length, alignment, packing))| StoredColumn {
        length: *length,
        alignment: *alignment,
        output: Some(place),
        missing: None,
        packing: packing.clone(),
    });
    let mut rows = 0;
    let mut sink = |batch: decant::duckdb::arrow::array::RecordBatch| {
        batch.columns().iter().for_each(|array| array.to_data().validate_full().unwrap());
        rows += batch.num_rows();
        Ok(())
    };
    let mut builder = BatchBuilder::new(&decodings, BatchLimits { rows: 7, bytes: 1 << 20 }, &mut sink);
    feed(&mut builder, &Layout::new(stored.collect())).and_then(|()| builder.flush()).ok().map(|()| rows)
}

/// However it is sliced, a stream gives as many rows.
fn copy(picks: u8, rows: &[u8]) -> Option<usize> {
    let [whole, sliced] = [usize::MAX, 3].map(|step| {
        decode(picks, |builder, _| {
            let mut decoder = CopyDecoder::new(builder);
            rows.chunks(step).try_for_each(|bytes| decoder.feed(bytes)).and_then(|()| decoder.finish())
        })
    });
    assert_eq!(whole, sliced);
    whole
}

fn page(picks: u8, record: &[u8]) -> Option<usize> {
    decode(picks, |builder, layout| PageDecoder::new(builder, layout, 0..u64::MAX).feed(record))
}

/// A sound page around one tuple's values, since chance seldom makes one.
fn tuple(picks: u8, values: &[u8]) -> Option<usize> {
    let (length, size) = (24 + values.len() as u32, (24 + values.len()).next_multiple_of(8));
    let upper = 8192usize.checked_sub(size).filter(|upper| *upper >= 32)?;
    let header = [0, 0, 0, 0, 0, 4, 28, upper as u16, 8192, 0x2004, 0, 0].map(u16::to_le_bytes).concat();
    let pointer = (upper as u32 | 1 << 15 | length << 17).to_le_bytes();
    let mut record = [&[0; 8][..], &header, &pointer, &[0; 18], &[2, 0, 0, 0, 24, 0], values].concat();
    record.resize(8 + 28 + size, 0);
    page(picks, &record)
}

fn templates(xml: &str) -> Option<usize> {
    let mut templates = Templates::shared(&[]).ok()?.as_ref().clone();
    templates.apply(xml).ok()?;
    Some(templates.render(Block("DUCKDB_DROP_TABLE"), &[("TABLE", "t")]).len())
}

/// Wherever a value stands and whatever it holds, it adds no statement and hides none.
fn value_in_sql(kind: DatabaseKind, text: &str) -> Option<usize> {
    let [before, value, after] = text.splitn(3, '\0').collect::<Vec<_>>().try_into().ok()?;
    let count = |value: &str| {
        let value = Piece::Value(String::new(), Value::Text(value.to_owned()));
        let sql =
            render(&[Piece::Text(format!("a {before}")), value, Piece::Text(after.replace(';', ";a "))], false, kind);
        sql.ok().map(|sql| statements(&sql, kind).len())
    };
    let [plain, odd] = [count("x")?, count(value)?];
    assert_eq!(plain, odd);
    Some(odd)
}

/// Reads it as `decant.toml`, and fills the parameters into each task's SQL.
fn parameters(toml: &str) -> Option<usize> {
    let config = Config::parse("decant.toml".as_ref(), toml).ok()?;
    let query = |_: &str, sql: &str| Ok(Value::Text(sql.to_owned()));
    let expand = |task| {
        let variables = Variables { instance: 1, instances: 1, ..Variables::default() };
        let scope = Scope::new(&config, (config.plan("default").ok()?, task), LoadType::Full, variables, &query);
        let sql = config.sql_of(task.command(LoadType::Full))?;
        scope.survey(&sql, &mut Usage::default()).and_then(|()| scope.sql(&sql)).ok()
    };
    Some(config.tasks.values().filter_map(expand).count())
}

/// `None` if the input was refused.
pub fn run(input: &[u8]) -> Option<usize> {
    let (&[part, picks], rest) = input.split_first_chunk()?;
    let text = || std::str::from_utf8(rest).ok();
    match part {
        b'c' => copy(picks, rest),
        b'p' => page(picks, rest),
        b't' => tuple(picks, rest),
        b'x' => templates(text()?),
        b'v' => value_in_sql(if picks == b'c' { DatabaseKind::Clickhouse } else { DatabaseKind::Postgresql }, text()?),
        b'f' => parameters(text()?),
        _ => None,
    }
}
