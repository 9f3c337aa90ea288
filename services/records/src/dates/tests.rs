use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

/// `spellings` are separated by `|`.
fn check(spellings: &str, expected: Result<&str, DateError>) {
    for text in spellings.split('|') {
        let found = read(text, None).map(|written| written.to_string());
        assert_eq!(found, expected.map(str::to_owned), "{text}");
    }
}

#[test]
fn usual_spellings_of_a_date() {
    check(
        "2026-03-14|2026/3/14|2026.03.14|20260314|14.03.2026|14.3.26|14/03/2026|3/14/26|03-14-2026|\
         14 Mar 2026|14-MAR-26|14MAR2026|14th March 2026|March 14th, 2026|Mar. 14, 2026|14. März 2026|\
         Saturday, 14 March 2026|2026-Mar-14|2026年3月14日|2026 年 3 月 14 日|26年3月14号|\
         ２０２６／３／１４|2026年3月14日 星期六|46095|46095.0|/Date(1773446400000)/|2026-03-14 00:00:00",
        Ok("2026-03-14"),
    );
}

#[test]
fn months_may_be_named_in_english_or_german() {
    let names = "Januar Februar Mrz April Mai Juni Juli August Sept Okt November Dezember";
    for (name, month) in names.split(' ').zip(1..) {
        check(&format!("1. {name} 2026"), Ok(&format!("2026-{month:02}-01")));
    }
}

#[test]
fn usual_spellings_of_a_time() {
    check(
        "2026-03-14 21:05|2026-03-14T21:05:00.000|14.03.2026 21:05:00|14.03.2026 21.05 Uhr|\
         3/14/26 9:05 PM|3/14/26, 9:05\u{202f}p.m.|Mar 14, 2026 at 9:05:00 pm|20260314210500|\
         20260314T2105|202603142105|2026-03-14-21.05.00.000000|14-MAR-26 09.05.00.000000 PM|\
         14MAR2026:21:05:00|2026年3月14日21时05分|2026/3/14 下午 9:05|46095.878472|46095,878472",
        Ok("2026-03-14T21:05:00"),
    );
    check(
        "2026-03-14T13:05:00Z|Sat, 14 Mar 2026 13:05:00 GMT|2026-03-14 13:05+00|1773493500|\
         1773493500.0|1773493500000|1773493500000000000|/Date(1773493500000)/|\\/Date(1773493500000+0000)\\/",
        Ok("2026-03-14T13:05:00Z"),
    );
    check(
        "2026-03-14T21:05:00+08:00|2026-03-14 21:05 +0800|2026-03-14 21:05 GMT+8|2026-03-14 21:05+08",
        Ok("2026-03-14T21:05:00+08:00"),
    );
    check("2026-03-14T00:00:00-03:30", Ok("2026-03-14T00:00:00-03:30"));
    check("3/14/26 12:30 AM|2026-03-14 0:30", Ok("2026-03-14T00:30:00"));
    check("3/14/26 12 PM|2026年3月14日12点", Ok("2026-03-14T12:00:00"));
}

#[test]
fn stand_ins_are_no_date_and_nonsense_is_unreadable() {
    check(
        "0/1/00|1/0/00|1/0/1900 0:00|00/01/1900|1900-01-00|00.00.0000|00000000|0|0000-00-00 00:00:00|\
         31.12.9999|1899-12-30|0001-01-01T00:00:00|/Date(253402214400000)/|N/A|-|",
        Err(DateError::Placeholder),
    );
    check(
        "soon|31/02/2026|13/13/2026|2026-03|2026|12345|14 Marble 2026|2026-03-14 25:00|2026-03-14 7|\
         2026-03-141|14/03/202|14/03/20261|2026-03-14 09:00 CST|0/3/2026|10:00|1.5|\
         140326|1.2.3|2026-123|2026-03-14 9.5|2026-03-14 10-12",
        Err(DateError::Unreadable),
    );
}

#[test]
fn day_and_month_are_never_guessed() {
    check("03/04/2026|3.4.26|03-04-2026 9:05 PM", Err(DateError::Ambiguous));
    check("04/04/2026", Ok("2026-04-04"));
    check("01/01/01", Ok("2001-01-01"));
    for (order, expected) in
        [(DateOrder::DayFirst, "2026-04-03"), (DateOrder::MonthFirst, "2026-03-04")]
    {
        assert_eq!(read("03/04/2026", Some(order)).unwrap().to_string(), expected);
        assert_eq!(read("2026-03-04", Some(order)).unwrap().to_string(), "2026-03-04");
    }
}

#[test]
fn a_time_may_have_its_own_column() {
    for text in
        ["09:30", "9:30:00", "093000", "93000", "0930", "9:30 AM", "PT09H30M00S", "0.3958333"]
    {
        assert_eq!(time_of_day(text), Some((Time::constant(9, 30, 0, 0), None)), "{text}");
    }
    assert_eq!(time_of_day("24:00:00").unwrap().0, Time::constant(23, 59, 59, 0));
    assert_eq!([time_of_day(""), time_of_day("night"), time_of_day("7")], [None; 3]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..Default::default() })]

    #[test]
    fn what_is_read_is_written_so_as_to_read_the_same(
        text in "[0-9]{1,4}[-/.年]?[0-9]{1,2}[-/.月]?[0-9]{1,4}( [0-9]{1,2}:[0-9]{2}( pm|Z|[-+][0-9]{1,4})?)?"
    ) {
        if let Ok(first) = read(&text, Some(DateOrder::DayFirst)).map(|found| found.to_string())
            && first.as_str() < "2200"
        {
            prop_assert_eq!(read(&first, None).map(|found| found.to_string()), Ok(first));
        }
    }
}
