//! The months of the Gregorian calendar in UTC, numbered from January 1970.

use super::{Nanos, SECOND};

const DAY: Nanos = 86_400 * SECOND;

pub(super) fn month_start(month: u64) -> Nanos {
    // With years that start in March, a leap day is a year's last, and each five months have 153 days.
    let (year, month) = (1969 + (month + 10) / 12, (month + 10) % 12);
    let days = 365 * year + year / 4 - year / 100 + year / 400 + (153 * month + 2) / 5;
    (days - 719_468) * DAY
}

#[cold]
pub(super) fn month_of(time: Nanos) -> u64 {
    // 4800 months have 146,097 days, and no month starts over three days from where that puts it.
    let latest = (time / DAY + 3) * 4800 / 146_097;
    latest - u64::from(month_start(latest) > time)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_month_of_five_centuries_has_its_days() {
        let mut start = 0;
        for month in 0..6000 {
            let year = 1970 + month / 12;
            let february = 28 + u64::from(year % 4 == 0 && (year % 100 != 0 || year % 400 == 0));
            let end = start + DAY * [31, february, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31][month as usize % 12];
            assert_eq!((month_start(month), month_of(start), month_of(end - 1)), (start, month, month));
            start = end;
        }
    }
}
