use std::io::{Cursor, Read, Write};

use rust_xlsxwriter::{Format, Formula, Workbook, Worksheet};
use serde_json::{Value, json};
use zip::write::SimpleFileOptions;

use crate::Options;
use crate::table::tests::{outcome, tickets};

fn sheet(name: &str, rows: &[&[&str]]) -> Worksheet {
    let mut sheet = Worksheet::new();
    sheet.set_name(name).unwrap();
    for (index, row) in rows.iter().enumerate() {
        sheet.write_row(index as u32, 0, row.iter().copied()).unwrap();
    }
    sheet
}

fn saved(sheets: impl IntoIterator<Item = Worksheet>) -> Vec<u8> {
    let mut book = Workbook::new();
    sheets.into_iter().for_each(|sheet| book.push_worksheet(sheet));
    book.save_to_buffer().unwrap()
}

/// The workbook with some of its XML replaced, for what the writer cannot be asked to do.
fn edited(book: Vec<u8>, from: &str, to: &str) -> Vec<u8> {
    let mut old = zip::ZipArchive::new(Cursor::new(book)).unwrap();
    let mut new = zip::ZipWriter::new(Cursor::new(Vec::new()));
    let mut is_found = false;
    for name in old.file_names().map(|name| name.unwrap().to_string()).collect::<Vec<_>>() {
        let mut xml = String::new();
        old.by_name(&name).unwrap().read_to_string(&mut xml).unwrap();
        is_found |= xml.contains(from);
        new.start_file(name, SimpleFileOptions::default()).unwrap();
        new.write_all(xml.replace(from, to).as_bytes()).unwrap();
    }
    assert!(is_found, "{from}");
    new.finish().unwrap().into_inner()
}

fn report(book: Vec<u8>, options: Options) -> String {
    let (records, notes) = outcome(book, options);
    format!("{} {notes}", Value::from(records))
}

fn format(code: &str) -> Format {
    Format::new().set_num_format(code)
}

#[test]
fn typed_cells_read_as_the_same_rows_in_csv_do() {
    let csv = "id,text,device,at,cost,Due,Took,Done,Share\n\
        10000000,轴承 hot,00042,14.03.2026 21:05,1.234,2026-03-15,09:30,TRUE,0.3\n\
        1,leak,123456789012345,0/1/00,12.0,2026-03-15 06:00,26:00:00,,-0.00001\n";
    let names = ["id", "text", "device", "at", "cost", "Due", "Took", "Done", "Share"];
    let mut rows = sheet("Orders", &[&["Work orders"], &[], &names, &[], &[], &names]);
    for (row, column, number, code) in [
        (3, 0, 1e7, "General"),
        (3, 2, 42.0, "00000"),
        (3, 3, 46_095.878_472_222_22, "dd.mm.yyyy hh:mm"),
        (3, 4, 1.234, "0.00"),
        (3, 5, 46_096.0, "m/d/yy"),
        (3, 6, 9.5 / 24.0, "hh:mm"),
        (3, 8, 0.1 + 0.2, "General"),
        (7, 0, 1.0, "General"),
        (7, 2, 123_456_789_012_345.0, "General"),
        (7, 3, 0.0, "d/m/yy"),
        (7, 4, 12.0, "General"),
        (7, 5, 46_096.25, "yyyy-mm-dd hh:mm"),
        (7, 6, 26.0 / 24.0, "[h]:mm:ss"),
        (7, 8, -1e-5, "General"),
    ] {
        rows.write_with_format(row, column, number, &format(code)).unwrap();
    }
    rows.write(3, 1, " 轴承 hot ").unwrap().write(3, 7, true).unwrap();
    rows.write(7, 1, Formula::new("=LOWER(\"LEAK\")").set_result("leak")).unwrap();
    let records = outcome(saved([rows]), tickets()).0;
    assert_eq!(records, outcome(csv, tickets()).0);
    assert_eq!((&records[0]["id"], &records[0]["cost"]), (&json!("10000000"), &json!(1.234)));
}

#[test]
fn dates_of_a_1904_workbook_count_from_1904() {
    let mut rows = sheet("Old", &[&["text", "at"], &["typed"], &["bare"]]);
    rows.write_with_format(1, 1, 44_633.5, &format("d/m/yy")).unwrap().write(2, 1, 44_633).unwrap();
    let book = edited(saved([rows]), "<workbookPr ", "<workbookPr date1904=\"1\" ");
    let records = outcome(book, tickets()).0;
    assert_eq!([&records[0]["at"], &records[1]["at"]], ["2026-03-14T12:00:00", "2026-03-14"]);
}

#[test]
fn an_error_or_a_missing_result_costs_a_row_only_in_a_column_that_is_needed() {
    let mut rows = sheet("S", &[&["text", "device", "note"], &["a"], &["b"], &["c"], &["d"]]);
    for (row, column, result) in [(1, 1, "#N/A"), (2, 2, "#N/A"), (3, 1, "77"), (4, 2, "77")] {
        rows.write(row, column, Formula::new("=X1").set_result(result)).unwrap();
    }
    let records = outcome(edited(saved([rows]), "<v>77</v>", "<v></v>"), tickets()).0;
    assert_eq!(
        records,
        [
            json!("2: in `device`, `#N/A` is a spreadsheet's error; correct it or empty it"),
            json!({"text": "b", "note": "#N/A"}),
            json!(
                "4: in `device`, the formula has no saved result; open the workbook and save it again"
            ),
            json!({"text": "d", "note": ""}),
        ]
    );
}

#[test]
fn merged_cells_reach_down_through_headers_and_records() {
    let mut rows = sheet(
        "S",
        &[&[], &[], &["", "", "Labour", "Parts"], &["a", "", "1", "2"], &["b", "", "3", "4"]],
    );
    for (top, left, bottom, right, text) in [
        (0, 0, 0, 3, "Week 11"),
        (1, 0, 2, 0, "Description"),
        (1, 1, 2, 1, "Equipment"),
        (1, 2, 1, 3, "Spent"),
        (3, 1, 5, 1, "P-1"),
    ] {
        rows.merge_range(top, left, bottom, right, text, &Format::new()).unwrap();
    }
    assert_eq!(
        outcome(saved([rows]), tickets()).0,
        [
            json!({"text": "a", "device": "P-1", "Labour": "1", "Parts": "2"}),
            json!({"text": "b", "device": "P-1", "Labour": "3", "Parts": "4"}),
        ]
    );
}

#[test]
fn the_sheet_is_the_only_visible_one_with_the_columns_or_is_named() {
    let orders = |name: &str| sheet(name, &[&["text"], &[name]]);
    let mut hidden = orders("Hidden");
    hidden.set_hidden(true);
    let book =
        saved([sheet("Notes", &[&["Read me"]]), hidden, orders("March"), sheet("Empty", &[])]);
    assert_eq!(
        report(book, tickets()),
        r#"[{"text":"March"}] the sheet `March` is read; for Notes, give --sheet NAME"#
    );
    let book = saved([orders("March"), orders("April")]);
    let named = |name: &str| Options { sheet: Some(name.into()), ..tickets() };
    assert!(report(book.clone(), tickets()).contains("--sheet NAME from: March, April"));
    assert!(report(book.clone(), named("april")).starts_with(r#"[{"text":"April"}]"#));
    assert!(report(book, named("May")).contains("has only: March, April"));
}

#[test]
fn what_is_too_large_or_damaged_is_refused_with_the_fix() {
    let endless = Cursor::new(b"PK\x03\x04").chain(std::io::repeat(0));
    let refusal = crate::read(endless, &tickets()).err().unwrap().to_string();
    assert!(refusal.contains("larger than 64 MB; save the sheet as CSV"), "{refusal}");

    let book = saved([sheet("S", &[&["text"], &["a"]])]);
    let mut swollen = book.clone();
    let entry = swollen.windows(4).position(|bytes| bytes == b"PK\x01\x02").unwrap();
    swollen[entry + 24..entry + 28].copy_from_slice(&(300_u32 << 20).to_le_bytes());
    assert!(report(swollen, tickets()).contains("unpacks to more than 256 MB"));
    assert!(report(book[..book.len() / 2].to_vec(), tickets()).contains("damaged"));
    assert!(report(edited(book, "</sheetData>", ""), tickets()).contains("damaged"));
}

#[test]
fn a_number_whose_last_digits_the_workbook_has_lost_rejects_its_row() {
    let mut orders = sheet("Orders", &[&["id", "text"], &["", "leak"], &["", "noise"]]);
    orders.write(1, 0, 8.94902000012346e19).unwrap().write(2, 0, 123456789012345.0).unwrap();
    let values = outcome(saved([orders]), tickets()).0;
    assert!(values[0].as_str().unwrap().starts_with("2: in `id`, the number has too many digits"));
    assert_eq!(values[1]["id"], "123456789012345");
}
