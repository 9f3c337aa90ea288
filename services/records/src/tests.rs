use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

use super::*;
use crate::table::tests::outcome;

fn options() -> Options {
    let fields = [("id", Kind::NonEmptyText), ("text", Kind::Text), ("temp", Kind::Number)];
    Options {
        fields: fields.map(|(name, kind)| Field::new(name, kind, false)).into(),
        ..Options::default()
    }
}

fn records(bytes: impl Into<Vec<u8>>, options: &Options) -> Vec<Record> {
    read(std::io::Cursor::new(bytes.into()), options).unwrap().map(Result::unwrap).collect()
}

/// Each record's id, or `!` and its line.
fn ids_or_lines(text: &str) -> String {
    let ids_or_lines = |record: Record| match record.value {
        Ok(value) => value["id"].to_string().replace('"', ""),
        Err(_) => format!("!{}", record.line),
    };
    records(text, &options()).into_iter().map(ids_or_lines).collect::<Vec<_>>().join(" ")
}

#[test]
fn a_table_reads_the_same_however_it_was_saved() {
    let clean = "id,text,temp\n007,\"hot, 85°C\",85.5\n";
    let utf16 = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    let texts = [
        clean,
        "```csv\nid,text,temp\n007,\"hot, 85°C\",85.5\n```\n",
        "\u{feff}ID;Text;TEMP\r\n007;hot, 85°C;85,5\r\n",
        "id\ttext\ttemp\r007\thot, 85°C\t85.5",
        "ｉｄ,text,temp\n=\"007\",\"hot, 85°C\0\0\",８５．５\n",
        "sep=|\nid|text|temp\n007|hot, 85°C|85.5\n\x1a",
        "Work orders,,\nExported,today,\n\nid,text,temp,\n,,\n007,\"hot, 85°C\",85.5,\n,,,\n",
        "Export, week 7\nid ; text ; temp\n007 ; \"hot, 85°C\" ; 85.5\nid ; text ; temp\n",
    ];
    let encoded =
        [utf16(&format!("\u{feff}{clean}")), encoding_rs::WINDOWS_1252.encode(clean).0.into()];
    for bytes in texts.map(Vec::from).into_iter().chain(encoded) {
        let values: Vec<_> =
            records(bytes.clone(), &options()).into_iter().map(|record| record.value).collect();
        let expected = json!({"id": "007", "text": "hot, 85°C", "temp": 85.5});
        assert_eq!(values, [Ok(expected)], "{}", String::from_utf8_lossy(&bytes));
    }
}

#[test]
fn the_encoding_is_found_and_named_however_late_it_shows() {
    for (encoding, name, text) in [
        (encoding_rs::GB18030, "GBK", "轴承温度过高"),
        (encoding_rs::WINDOWS_1252, "windows-1252", "süß"),
        (encoding_rs::WINDOWS_1252, "windows-1252", "Pumpe überhitzt"),
        (encoding_rs::WINDOWS_1251, "windows-1251", "насос течет масло"),
        (encoding_rs::SHIFT_JIS, "Shift_JIS", "ポンプから油が漏れている"),
    ] {
        for (rows_before, end) in [(0, ""), (0, "\r\n"), (40_000, "\n")] {
            let table = format!("id,text\n{}last,{text}{end}", "1,plain\n".repeat(rows_before));
            let (values, notes) = outcome(encoding.encode(&table).0, options());
            assert_eq!(values.len(), rows_before + 1);
            assert_eq!(values[rows_before]["text"], text);
            assert_eq!(notes, format!("read as {name}; if that is wrong, give --encoding"));
        }
    }
    assert_eq!(outcome("id,text\n1,süß\n", options()).1, "");
}

#[test]
fn a_given_encoding_is_taken_and_what_is_not_text_in_it_costs_only_its_row() {
    let given = |encoding| Options { encoding: Some(encoding), ..options() };
    let table = b"id,text\r\n1,\xb1\xc3\r\n2,\xb1\r\n3,c\r\n";
    let (values, notes) = outcome(table, given(encoding_rs::GB18030));
    assert_eq!([&values[0]["text"], &values[2]["text"]], ["泵", "c"]);
    assert!(values[1].as_str().unwrap().starts_with("3: some bytes are not text"));
    assert_eq!(notes, "read as gb18030");

    let unmarked: Vec<_> = "id,text\n1,泵\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let refusal = outcome(unmarked.clone(), options()).0.remove(0);
    assert!(refusal.as_str().unwrap().contains("--encoding utf-16le"), "{refusal}");
    assert_eq!(outcome(unmarked, given(encoding_rs::UTF_16LE)).0[0]["text"], "泵");
}

#[test]
fn a_long_number_is_kept_whole_or_its_record_is_rejected() {
    const LONG: &str = "89490200001234567891";
    let read = |text: String, other_columns| {
        outcome(text, Options { other_columns, ..options() }).0.remove(0)
    };
    for (text, others, place) in [
        (format!("\n{{\"a\": [{LONG}]}}"), Kind::Text, "line 2, column 8"),
        (format!("[{{\n \"a\": {LONG}\n}}]"), Kind::Text, "line 2, column 7"),
        (format!("id,temp\n1,{LONG}"), Kind::Text, "in `temp`"),
        ("id;temp\n1;12.345.678.901.234.567,89".to_owned(), Kind::Text, "in `temp`"),
        (format!("id,list\n1,[{LONG}]"), Kind::Json, "in `list`"),
    ] {
        let cause = read(text, others).to_string();
        assert!(cause.contains(place) && cause.contains(belay_numbers::TOO_LONG), "{cause}");
    }
    let table = format!("id,temp,other\n{LONG},18446744073709551615,{LONG}");
    assert_eq!(
        read(table, Kind::NumberOrText),
        json!({"id": LONG, "temp": u64::MAX, "other": LONG})
    );
}

#[test]
fn a_bad_record_costs_only_itself() {
    for (text, expected) in [
        ("{\"id\":1}\n{\"id\":\n\n{\"id\":2}", "1 !2 2"),
        ("{\"id\":\n{\"id\":1}", "!1 1"),
        ("[{\"id\":1},{\"id\":x},{\"id\":2}]", "1 !1 2"),
        ("[\n {\"id\":1,\n {\"id\":2},\n {\"id\":3\n]", "!2 2 !4"),
        ("[\n{\"id\":1},\n", "1 !1"),
        ("{\n \"id\": 1, \"text\": \"}\\\"{\"\n}\n{\n \"id\": 2\n}", "1 2"),
        ("[{\"id\":x,\"parts\":[{\"id\":7},{\"id\":8}]},{\"id\":2}]", "!1 2"),
        ("[{\"id\":1},\n{\"id\":2,\"text\":\"cut", "1 !2"),
        ("[{\"id\":1}]\x1a", "1"),
        ("id,text\n1,a,b\n2,c", "!2 2"),
        ("id,text\n1,\"open\n2,b\n3,c", "!2 2 3"),
        ("id,text\n1,\"open\n2,b\n3,\"c\"\n", "!2 2 3"),
        ("id,text\n1,\"two\n\nlines\"\n2,2\" hose\n3,\"A\" frame", "1 2 3"),
        ("id,temp\n1,hot\n2,\n", "!2 2"),
        ("id;temp\n1;1.234\n2;5\n", "!2 2"),
    ] {
        assert_eq!(ids_or_lines(text), expected, "{text}");
    }
    let damaged = records(b"{\"id\":\"\xe9\"}\n{\"id\":\"\xc3\xa9\"}".to_vec(), &options());
    assert!(damaged[0].value.as_ref().unwrap_err().to_string().contains("--encoding"));
    assert_eq!(damaged[1].value, Ok(json!({"id": "é"})));
}

#[test]
fn an_array_on_one_line_is_streamed() {
    let item = |id| format!(r#"{{"id": {id}, "text": "泵 {{ [", "part": {{"id": 0}}}},"#);
    let start = format!("\n[{}", (0..20_000).map(item).collect::<String>());
    // Reading to the end of the line would never finish.
    let endless = io::Cursor::new(start).chain(io::repeat(b'{'));
    let found = read(endless, &options()).unwrap().take(20_000).map(Result::unwrap);
    let expected = (0..20_000).map(|id| Record {
        line: 2,
        value: Ok(json!({"id": id, "text": "泵 { [", "part": {"id": 0}})),
    });
    assert!(found.eq(expected));
}

#[test]
fn a_delimiter_need_not_be_ascii() {
    let options = Options { delimiter: Some('；'), ..options() };
    let (values, _) = outcome("id；text；temp\n1\x1f2；\"a；\n\"\"b\"\"\" ；3\n", options);
    assert_eq!(values, [json!({"id": "1\x1f2", "text": "a；\n\"b\"", "temp": 3})]);
}

#[test]
fn one_column_may_hold_delimiters() {
    let values: Vec<_> =
        records("Text\nhot, loud\nslow; wet\n", &options()).into_iter().map(|r| r.value).collect();
    assert_eq!(values, [Ok(json!({"text": "hot, loud"})), Ok(json!({"text": "slow; wet"}))]);
}

#[test]
fn map_renames_and_a_missing_column_is_named() {
    let mapped = Options { map: vec![("text".into(), "Short Text".into())], ..options() };
    for source in ["short text,Cost\nleak,1.50\n", r#"{"Short Text": "leak", "Cost": "1.50"}"#] {
        assert_eq!(records(source, &mapped)[0].value, Ok(json!({"text": "leak", "Cost": "1.50"})));
    }
    let refusal =
        read(&b"Title\n\nid,Description\n1,leak\n"[..], &mapped).err().unwrap().to_string();
    assert_eq!(
        refusal,
        "line 3: --map names a column `Short Text`, and the header has only: id, Description"
    );
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..Default::default() })]

    #[test]
    fn no_bytes_cause_a_panic(
        pieces in prop::collection::vec(prop::sample::select(
            &b"\",;\t\n\r{}[]:\\ 1id\0\xff\xfe\xe4\xb8\xad\xb0"[..]), 0..60)
    ) {
        if let Ok(found) = read(std::io::Cursor::new(pieces.clone()), &options()) {
            prop_assert!(found.take(1000).count() <= pieces.len() + 1);
        }
    }
}
