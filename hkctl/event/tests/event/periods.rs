use hk_event::rfc3339;
use hk_event::search::Period;
use jiff::Timestamp;
use jiff::tz::TimeZone;

/// On Wednesday 4 March 2026 at 11:00 in Central Europe, which is 10:00 UTC.
fn parse(typed: &str) -> Result<Period, String> {
    let zone = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
    let now = "2026-03-04T10:00:00Z".parse::<Timestamp>().unwrap().to_zoned_datetime(zone);
    Period::parse(typed, &now)
}

#[test]
fn times_are_read_as_people_type_them() {
    for (first, forms) in [
        ("2026-03-04T10:00:00", "now|NOW| 11:00 |today at 11am|10:00 UTC|12:00 UTC+2"),
        ("2026-03-04T09:50:00", "10 min ago|10 Minutes Ago|-10m|10min|now-10m|600s"),
        ("2026-03-04T08:30:00", "1h30m ago|1 hour and 30 minutes ago|1.5 hours ago"),
        ("2026-03-04T09:00:00", "an hour ago|last hour"),
        ("2026-03-02T23:00:00", "yesterday|Tuesday|last tue|2026-03-03|2026/3/3|20260303|3/3/2026"),
        (
            "2026-02-27T23:00:00",
            "28/02/2026|02/28/2026|28.2.2026|28-Feb-2026|Feb 28|February 28th, 2026",
        ),
        ("2025-12-23T23:00:00", "24 Dec|24th of December 2025"),
        ("2026-03-01T13:30:00", "2026-03-01 14:30|2026-03-01T14:30|Mar 1 2:30 PM|2:30pm 1 March"),
        ("2026-03-01T13:30:05", "2026-03-01T13:30:05Z|2026-03-01 15:30:05+02:00|Mar  1 14:30:05"),
        ("2026-03-01T13:30:05", "[01/Mar/2026:08:30:05 -0500]|Sun Mar 1 13:30:05 UTC 2026"),
        ("2026-03-01T13:30:05", "Sun, 01 Mar 2026 13:30:05 GMT|@1772371805|1772371805.000"),
        ("2026-03-01T13:30:05", "20260301T133005Z|20260301T143005|20260301143005|20260301-143005"),
        ("2026-03-01T13:30:05", "20260301T153005+0200|20260301T13:30:05Z|\"2026-03-01 14:30:05\""),
        ("2026-03-01T13:30:00", "20260301T1330Z|202603011430"),
        ("2026-03-04T11:12:12.884", "12:12:12,884|2026-03-04 12:12:12,884|20260304T111212,884Z"),
        ("2026-03-01T13:30:05.123", "1772371805123|@1772371805123|1772371805,123"),
        ("2026-03-01T13:30:05.123456", "1772371805123456|1772371805123456000"),
        ("2026-03-01T13:30:05.123", "1772371805.123:456|audit(1772371805.123:456)"),
        ("2026-03-01T13:30:05.123", "type=CWD msg=audit(1772371805.123:456): cwd=/"),
        ("2026-02-28T13:30:05.123", "msg=audit(02/28/2026 14:30:05.123:456) :"),
        ("2026-02-04T10:00:00", "1 month ago|1mo|1 MONTH|P1M"),
        ("2026-03-04T08:30:00", "1H30M|90 MIN|PT90M|1,5h"),
        ("2026-03-01T13:30:05.000000042", "2026-03-01T13:30:05.000000042Z"),
    ] {
        for typed in forms.split('|') {
            let period = parse(typed).unwrap_or_else(|error| panic!("{typed}: {error}"));
            assert!(rfc3339(period.first).starts_with(first), "{typed}: {}", rfc3339(period.first));
        }
    }
}

#[test]
fn a_period_is_as_long_as_its_last_unit() {
    for (typed, seconds) in [
        ("2026-03-01", 86_400),
        ("2026-03-29", 23 * 3600),
        ("Feb 2026", 28 * 86_400),
        ("14:30", 60),
        ("14:30:05", 1),
        ("2025-10-26 02:30", 3600 + 60),
    ] {
        let period = parse(typed).unwrap();
        assert_eq!(period.last - period.first + 1, seconds * 1_000_000_000, "{typed}");
    }
}

#[test]
fn what_is_ambiguous_or_impossible_is_refused() {
    for (typed, cause) in [
        ("01/02/2026", "2026-01-02 or 2026-02-01"),
        ("1/2/26", "four digits"),
        ("2026-02-30", "no such time"),
        ("25:00", "cannot read"),
        ("13pm", "cannot read"),
        ("14:30 CST", "\"CST\""),
        ("1M", "minutes or months"),
        ("-3 M ago", "minutes or months"),
        ("now-1M", "minutes or months"),
        ("1,500 seconds", "thousands mark"),
        ("20261301T000000Z", "no such time"),
        ("10", "needs a unit"),
        ("1é:é-é", "cannot read"),
        ("", "empty"),
    ] {
        let error = parse(typed).expect_err(typed);
        assert!(error.contains(cause), "{typed}: {error}");
    }
}
