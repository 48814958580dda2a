use std::iter::successors;

use broodline::Timestamp;
use broodline::schedule::{Job, When, Zone};

use super::{answering_in, moment, serve, triggers};
use crate::support::assert_contains;
use crate::support::rig::pass;

fn new_york() -> Zone {
    "America/New_York".parse().unwrap()
}

async fn travel(to: &str) {
    tokio::time::advance(moment(to).since(Timestamp::now())).await;
}

fn next_three(expression: &str, from: &str) -> Vec<String> {
    let when = When::cron(expression, new_york()).unwrap();
    let times = successors(when.after(moment(from)), |last| when.after(*last));
    times.take(3).map(|time| new_york().show(time)[5..].replace(":00-", "-")).collect()
}

#[test]
fn a_time_of_day_is_due_once_when_the_clocks_skip_or_repeat_it() {
    let spring = ["03-12T02:30-05:00", "03-13T03:00-04:00", "03-14T02:30-04:00"];
    assert_eq!(next_three("30 2 * * *", "2050-03-12T00:00Z"), spring);
    let autumn = ["11-06T01:30-04:00", "11-06T13:30-05:00", "11-07T01:30-05:00"];
    assert_eq!(next_three("30 1,13 * * *", "2050-11-06T00:00Z"), autumn);
    // This is what happens if a run is late, or the process restarts, between the two times.
    assert_eq!(next_three("30 1 * * *", "2050-11-06T01:10:00.5-05:00")[0], "11-07T01:30-05:00");
    let hourly = ["11-06T01:00-04:00", "11-06T01:00-05:00", "11-06T02:00-05:00"];
    assert_eq!(next_three("@hourly", "2050-11-06T00:30-04:00"), hourly);
}

#[tokio::test(start_paused = true)]
async fn a_job_fires_once_in_the_hour_that_comes_twice() {
    travel("2050-11-06T01:29-04:00").await;
    let rig = answering_in(1);
    let process = rig.start().await;
    let job = Job::new("main", "job", When::cron("30 1 * * SUN", new_york()).unwrap());
    let id = serve(&process).0.add(job).await.unwrap().id;
    pass(4_000).await;
    assert_eq!(triggers(&process).await, [format!("cron {id} 2050-11-06T05:30:00Z")]);
}

#[tokio::test(start_paused = true)]
async fn times_are_read_as_people_type_them() {
    travel("2050-01-10T12:00:00.5-05:00").await;
    for (text, meant) in [
        ("20m", "2050-01-10T12:20:00-05:00"),
        (" in 2 Hours ", "2050-01-10T14:00:00-05:00"),
        ("17:30", "2050-01-10T17:30:00-05:00"),
        ("9:05", "2050-01-11T09:05:00-05:00"),
        ("5 PM", "2050-01-10T17:00:00-05:00"),
        ("Tomorrow at 12:30am", "2050-01-11T00:30:00-05:00"),
        ("2050-07-01 9:00", "2050-07-01T09:00:00-04:00"),
        ("2050/07/01 9am", "2050-07-01T09:00:00-04:00"),
        ("2050-07-01T09:00:15", "2050-07-01T09:00:15-04:00"),
        ("2050-07-01T09:00Z", "2050-07-01T05:00:00-04:00"),
        ("2050-07-01 09:00 UTC", "2050-07-01T05:00:00-04:00"),
        ("2050-07-01T09:00:00.000+02:00", "2050-07-01T03:00:00-04:00"),
    ] {
        let due = When::at_text(text, &new_york()).unwrap().after(Timestamp::now()).unwrap();
        assert_eq!(new_york().show(due), meant, "{text}");
    }
    for (text, cause) in [
        ("9", "bare number"),
        ("03/04/2050 9:00", "either way round"),
        ("2050-07-01", "no time of day"),
        ("2050-02-30 9:00", "no such date"),
        ("25:00", "write it like"),
        ("next week", "write it like"),
        ("today 9:00", "has passed"),
        ("9999-01-01 9:00", "century"),
        ("2050-03-13 02:30", "skip that time"),
        ("2050-11-06 01:30", "2050-11-06T01:30:00-04:00 or 2050-11-06T01:30:00-05:00"),
    ] {
        assert_contains(When::at_text(text, &new_york()).unwrap_err(), &[text, cause]);
    }
}

#[test]
fn zones_are_read_as_people_type_them() {
    for (text, name, noon) in [
        ("europe/berlin", "Europe/Berlin", "14:00:00+02:00"),
        (" New York", "America/New_York", "08:00:00-04:00"),
        ("utc", "UTC", "12:00:00+00:00"),
        ("UTC+2", "+02:00", "14:00:00+02:00"),
        ("-0330", "-03:30", "08:30:00-03:30"),
    ] {
        let zone: Zone = text.parse().unwrap();
        assert_eq!((&*zone.to_string(), &zone.show(moment("2050-07-01T12:00Z"))[11..]), (name, noon));
    }
    for (text, cause) in
        [("EST", "ambiguous"), ("ist", "ambiguous"), ("Mars/Base", "no time zone"), ("+25", "no time zone")]
    {
        assert_contains(text.parse::<Zone>().unwrap_err(), &[text, cause]);
    }
}

#[test]
fn an_expression_that_is_wrong_or_never_due_is_refused() {
    for (text, cause) in [("0 9 * *", "fields"), ("61 * * * *", "bounds"), ("0 0 30 2 *", "no time to come")]
    {
        assert_contains(When::cron(text, new_york()).unwrap_err(), &[text, cause]);
    }
}
