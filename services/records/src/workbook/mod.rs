//! Opens an Excel or OpenDocument workbook within size limits, and chooses the sheet to read.

mod sheet;
#[cfg(test)]
mod tests;
mod values;

use std::io::{self, Cursor, Read};
use std::panic::{AssertUnwindSafe, catch_unwind};

use calamine::{Reader, SheetType, SheetVisible, Sheets, Xls, XlsError, Xlsx, XlsxError};

use crate::table::{Cell, Row, SAMPLE_ROWS, Table, detect_decimal_mark, find_header};
use crate::{Notes, Options, columns};

/// Unlike text, a workbook is held in memory.
const MAX_FILE_MB: u64 = 64;
const MAX_UNPACKED_MB: u64 = 256;
const ZIP: &[u8] = b"PK\x03\x04";
const OLE_COMPOUND_FILE: &[u8] = b"\xd0\xcf\x11\xe0";

type Book<'a> = Sheets<Cursor<&'a [u8]>>;

pub(crate) fn has_signature(head: &[u8]) -> bool {
    head.starts_with(ZIP) || head.starts_with(OLE_COMPOUND_FILE)
}

pub(crate) fn read(source: impl Read, options: &Options) -> io::Result<Option<Table>> {
    let mut bytes = Vec::new();
    source.take((MAX_FILE_MB << 20) + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_FILE_MB << 20 {
        return Err(too_large(&format!("is larger than {MAX_FILE_MB} MB")));
    }
    // A damaged workbook that trips the library must not pass for an empty one.
    catch_unwind(AssertUnwindSafe(|| table(&mut open(&bytes)?, options)))
        .unwrap_or_else(|_| Err(damaged("its parts do not fit together")))
}

fn too_large(how: &str) -> io::Error {
    io::Error::other(format!("the workbook {how}; save the sheet as CSV, which has no limit"))
}

fn damaged(cause: impl std::fmt::Display) -> io::Error {
    io::Error::other(format!("the workbook is damaged ({cause}); export or save it again"))
}

fn open(bytes: &[u8]) -> io::Result<Book<'_>> {
    let source = Cursor::new(bytes);
    if bytes.starts_with(ZIP) {
        let mut archive = zip::ZipArchive::new(source.clone()).map_err(damaged)?;
        let sizes = (0..archive.len()).filter_map(|n| Some(archive.by_index_raw(n).ok()?.size()));
        if sizes.fold(0, u64::saturating_add) > MAX_UNPACKED_MB << 20 {
            return Err(too_large(&format!("unpacks to more than {MAX_UNPACKED_MB} MB")));
        }
    }
    calamine::open_workbook_auto_from_rs(source.clone()).map_err(|_| {
        let is_locked = matches!(Xlsx::new(source.clone()), Err(XlsxError::Password))
            || matches!(Xls::new(source), Err(XlsError::Password));
        io::Error::other(match is_locked {
            true => "the workbook has a password; save a copy without one",
            false => "this is an archive, a document or a damaged workbook; unpack it, or save the table as xlsx or CSV",
        })
    })
}

fn table(book: &mut Book, options: &Options) -> io::Result<Option<Table>> {
    let Some(name) = choose_sheet(book, options)? else { return Ok(None) };
    let mut rows = sheet::rows(book, &name, options.header_line, usize::MAX)?;
    if rows.is_empty() {
        return Ok(None);
    }
    let sample = &rows[..rows.len().min(SAMPLE_ROWS)];
    let (index, _) = find_header(sample, options);
    let decimal = options.decimal.or_else(|| detect_decimal_mark(&sample[index..], None));
    let width = rows.iter().map(|row| row.cells.len()).max().unwrap_or(0);
    let titles = rows.drain(..index).collect();
    let mut header = rows.remove(0);
    header.cells.resize(width, Cell::default());
    let is_1904 = match book {
        Sheets::Xlsx(book) => book.has_1904_epoch(),
        Sheets::Xls(book) => book.has_1904_epoch(),
        _ => false,
    };
    Ok(Some(Table { titles, header, rows: Box::new(rows.into_iter().map(Ok)), decimal, is_1904 }))
}

/// Returns the sheet that the user named, or else the only visible one that has the expected
/// columns. Returns `None` if all are empty.
fn choose_sheet(book: &mut Book, options: &Options) -> io::Result<Option<String>> {
    let mut sheets = book.sheets_metadata().to_vec();
    sheets.retain(|sheet| sheet.typ == SheetType::WorkSheet);
    if let Some(wanted) = &options.sheet {
        let names: Vec<_> = sheets.into_iter().map(|sheet| sheet.name).collect();
        let found =
            names.iter().find(|name| name.trim().to_lowercase() == wanted.trim().to_lowercase());
        return found.cloned().map(Some).ok_or_else(|| {
            let names = names.join(", ");
            io::Error::other(format!(
                "--sheet names `{wanted}`, and the workbook has only: {names}"
            ))
        });
    }
    let mut filled = Vec::new();
    for sheet in sheets.into_iter().filter(|sheet| sheet.visible == SheetVisible::Visible) {
        let sample = sheet::rows(book, &sheet.name, options.header_line, SAMPLE_ROWS)?;
        filled.extend((!sample.is_empty()).then(|| (sheet.name, score(&sample, options))));
    }
    let Some(best) = filled.iter().map(|(_, score)| *score).max() else { return Ok(None) };
    let named = |is_best: bool| {
        let sheets = filled.iter().filter(|(_, score)| (*score == best) == is_best);
        sheets.map(|(name, _)| name.as_str()).collect::<Vec<_>>()
    };
    let fitting = named(true);
    let others = named(false);
    if fitting.len() > 1 {
        return Err(io::Error::other(format!(
            "it is not clear which sheet to read; choose with --sheet NAME from: {}",
            fitting.join(", ")
        )));
    }
    if !others.is_empty() {
        let name = fitting[0];
        let others = others.join(", ");
        options.notes.emit(format!("the sheet `{name}` is read; for {others}, give --sheet NAME"));
    }
    Ok(Some(fitting[0].to_owned()))
}

/// Ranks a sheet by whether it has the required columns, any expected column, any records, and
/// several columns.
fn score(sample: &[Row], options: &Options) -> [bool; 4] {
    let (index, names) = find_header(sample, options);
    let header: Vec<_> = sample[index].texts().collect();
    let quietly = Options { notes: Notes::default(), ..options.clone() };
    let has_required = columns::choose(&header, &quietly).is_ok();
    let is_known = names > 0;
    [
        has_required,
        is_known,
        sample.len() > index + 1,
        is_known || sample[index].non_empty().count() > 1,
    ]
}
