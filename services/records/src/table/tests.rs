use std::sync::mpsc;

use serde_json::{Value, json};

use crate::{DateOrder, Field, Kind, Notes, Options, read};

pub(crate) fn tickets() -> Options {
    let field = |name: &str, kind, columns: &[&str]| Field {
        columns: columns.iter().map(|c| c.split('+').map(str::to_owned).collect()).collect(),
        ..Field::new(name, kind, name == "text")
    };
    let fields = vec![
        field("id", Kind::Key, &["Notification", "Order", "siteid+wonum", "wonum"]),
        field("text", Kind::NonEmptyText, &["Description"]),
        field("device", Kind::NonEmptyText, &["Equipment", "Functional Loc."]),
        field("at", Kind::Date, &["Notif.date+Notif.time", "Notif.date", "Created on"]),
        field("cost", Kind::Number, &[]),
    ];
    Options { fields, ..Options::default() }
}

/// Each record, or `LINE: cause`; then the notes. A refusal of the whole file is the only record.
pub(crate) fn outcome(bytes: impl Into<Vec<u8>>, options: Options) -> (Vec<Value>, String) {
    let (sender, notes) = mpsc::channel();
    let options = Options { notes: Notes::to(move |note| sender.send(note).unwrap()), ..options };
    let values = match read(std::io::Cursor::new(bytes.into()), &options) {
        Ok(records) => (records.map(Result::unwrap))
            .map(|r| r.value.unwrap_or_else(|cause| format!("{}: {cause}", r.line).into()))
            .collect(),
        Err(refusal) => vec![refusal.to_string().into()],
    };
    (values, notes.try_iter().collect::<Vec<_>>().join("\n"))
}

fn each(text: &str, field: &str, options: Options) -> Value {
    outcome(text, options).0.iter().map(|record| record[field].clone()).collect()
}

fn mapped(field: &str, column: &str) -> Options {
    Options { map: vec![(field.into(), column.into())], ..tickets() }
}

#[test]
fn each_row_takes_the_first_listed_column_that_it_has_filled() {
    let table = "Order,Created On,Functional loc,Notif. Time,Notif. date,Equipment,Description,Notification\n\
        41,15.03.2026,FL-1,14:30:00,14.03.2026,P-1,leak,11\n\
        42,16.03.2026,FL-2,00:00:00,00.00.0000,,hot,\n\
        43,,,00:00:00,17.03.2026,,loud,13\n";
    for (field, expected) in [
        ("id", json!(["11", "42", "13"])),
        ("device", json!(["P-1", "FL-2", null])),
        ("at", json!(["2026-03-14T14:30:00", "2026-03-16", "2026-03-17"])),
        ("Order", json!(["41", "42", "43"])),
    ] {
        assert_eq!(each(table, field, tickets()), expected, "{field}");
    }
    assert!(outcome(table, tickets()).1.contains("id is Notification, or else Order; text is"));
    assert_eq!(each(table, "id", mapped("id", "Order")), json!(["41", "42", "43"]));
    assert_eq!(each(table, "id", mapped("id", "")), json!([null, null, null]));
    assert_eq!(each(table, "id", mapped("id", "Equipment+Order")), json!(["P-1/41", null, null]));
    // A column that --map has taken is free for no other field.
    assert_eq!(each(table, "device", mapped("id", "Equipment"))[0], "FL-1");
    assert_eq!(each("Order,ID,text\n1,,a\n", "id", tickets()), json!([null]));
}

#[test]
fn json_has_the_same_other_names() {
    let lines = r#"{"SITEID": "N", "WONUM": 7, "description": "a", "Notif.date": "/Date(1773446400000)/", "Notif.time": "PT9H"}
        {"wonum": "8", "text": "b", "Description": "c", "Equipment": "", "FunctionalLoc": "F"}"#;
    for (field, expected) in [
        ("id", json!(["N/7", "8"])),
        ("text", json!(["a", "b"])),
        ("device", json!([null, "F"])),
        ("at", json!(["2026-03-14T09:00:00", null])),
    ] {
        assert_eq!(each(lines, field, tickets()), expected, "{field}");
    }
    assert_eq!(each(lines, "id", mapped("id", "wonum+siteid")), json!(["7/N", null]));
}

#[test]
fn of_columns_with_one_name_the_leftmost_is_taken_and_said_to_be() {
    let table = "Description,Equipment,Description\nleak,P-1,Feed pump\n";
    let (records, notes) = outcome(table, tickets());
    assert_eq!(records, [json!({"text": "leak", "device": "P-1", "Description": "Feed pump"})]);
    assert!(notes.contains("--map 'text=Description_3'"), "{notes}");
    assert_eq!(each(table, "text", mapped("text", "Description_3")), json!(["Feed pump"]));
    let refusal = outcome(table, mapped("text", "Description")).0[0].to_string();
    assert!(refusal.contains("--map 'text=Description_1' or --map 'text=Description_3'"));
}

#[test]
fn only_its_own_column_or_the_user_settles_day_and_month() {
    let table = |dates: &str| {
        format!("text,at,other\n{}", dates.replace(' ', ",13/04/2026\n").replace('@', "a,"))
    };
    let far = format!("@3/4/26 {}@4/13/26 ", "@ ".repeat(1000));
    assert_eq!(each(&table(&far), "at", tickets())[0], "2026-03-04");
    for (dates, order, expected, note) in [
        ("@3/4/26 @13/4/26 @0/1/00 ", None, json!(["2026-04-03", "2026-04-13", null]), ""),
        ("@3/4/26 @soon ", None, json!(["3/4/26", "soon"]), "line 2: in `at`, the date may be"),
        ("@3/4/26 ", Some(DateOrder::MonthFirst), json!(["2026-03-04"]), ""),
        (
            "@13/4/26 ",
            Some(DateOrder::MonthFirst),
            json!(["2026-04-13"]),
            "cannot be as --date-order",
        ),
        (
            "@13/4/26 @3/4/26 @4/14/26 ",
            None,
            json!(["2026-04-13", "3/4/26", "2026-04-14"]),
            "day first on line 2 and the month first on line 4",
        ),
    ] {
        let options = Options { date_order: order, ..tickets() };
        assert_eq!(each(&table(dates), "at", options.clone()), expected, "{dates}");
        let notes = outcome(table(dates), options).1;
        assert!(notes.contains(note) && notes.is_empty() == note.is_empty(), "{dates}: {notes}");
    }
}

#[test]
fn sap_lists_read_like_a_clean_table() {
    let expected = [
        json!({"id": "11", "text": "\"A\" | B leak", "cost": -1234.5}),
        json!({"id": "12", "text": "泵|漏油", "cost": 7}),
    ];
    let ruled = "14.03.2026     Dynamic List Display      1\n\
        ---------------------------\n|Data statistics|Number of|\n|-------------------------|\n\
        |Records passed |        2|\n---------------------------\n\n\
        -------------------------------------\n\
        |  |Notification|Description |Cost    |\n|-----------------------------------|\n\
        |  |11          |\"A\" | B leak|1.234,5-|\n\
        -------------------------------------\n\
        14.03.2026     Dynamic List Display      2\n\
        |  |Notification|Description |Cost    |\n\
        |  |12          |泵|漏油     |    7,0 |\n-------------------------------------\n";
    let page = |number: u8, row: &str| {
        format!(
            "14.03.2026\t\tList\t{number}\r\n\r\n\tNotification\tDescription\tCost\t\tUnit\r\n\r\n\t{row}\r\n"
        )
    };
    let tabbed = format!(
        "\u{feff}{}{}",
        page(1, "11\t\"A\" | B leak\t1.234,5-"),
        page(2, "12\t泵|漏油\t  7,0")
    );
    let utf_16: Vec<_> = tabbed.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(outcome(ruled, tickets()).0, expected);
    let mut records = outcome(utf_16, tickets()).0;
    records.iter_mut().for_each(|record| drop(record.as_object_mut().unwrap().remove("Unit")));
    assert_eq!(records, expected);

    let torn =
        outcome("| id | text |\n|---|---|\n| 1 | a |\n| 2 | b\n| 3 | c | d |\n", tickets()).0;
    assert_eq!((torn.len(), &torn[0]), (3, &json!({"id": "1", "text": "a"})));
    assert!(torn[1..].iter().all(|reject| reject.to_string().contains("do not match")));
}

#[test]
fn a_web_page_under_another_name_is_refused() {
    let refusal = outcome("<html><table><tr><td>text", tickets()).0[0].to_string();
    assert!(refusal.contains("save it as xlsx or CSV"), "{refusal}");
}

#[test]
fn totals_at_the_end_are_no_records_and_are_named() {
    let table = "id,text,cost\nTotal,,1\n2,Total,2\nTotal,loss of power,3\n,Subtotal,6\nGrand Total:,,\"1,006\"\n";
    let (records, notes) = outcome(table, tickets());
    assert_eq!(
        Vec::from_iter(records.iter().map(|it| it["cost"].as_f64())),
        [1.0, 2.0, 3.0].map(Some)
    );
    assert!(notes.contains("line 5 is a total") && notes.contains("line 6 is a total"), "{notes}");
}
