//! A damaged rule file is refused or read, and never causes a panic.

use proptest::{prelude::*, sample::Index, test_runner::RngSeed};
use tower_sentinel::{ManualClock, Rules, Sentinel};

use crate::SAMPLES;

/// A stretch to replace by text that means something to a parser, or a number to replace by an extreme one.
fn edit() -> impl Strategy<Value = (Index, Option<usize>, String)> {
    let numbers = r"-?(0|1|0\.000001|1e308|1e-320|31622400|31622400000|4294967295|1000000000000|9223372036854775807)";
    prop_oneof![
        1 => (any::<Index>(), (0..9_usize).prop_map(Some), r#"["'\\\[\]{}:,=#&*!|>\n -]{0,3}|null|\PC"#),
        2 => (any::<Index>(), Just(None), numbers),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn whatever_is_read_also_loads_runs_and_reads_back(sample in 0..3_usize, edits in prop::collection::vec(edit(), 1..3)) {
        let (format, mut text) = (SAMPLES[sample].0, SAMPLES[sample].1.to_owned());
        for (place, length, new) in edits {
            let digits = Vec::from_iter(text.match_indices(|c: char| c.is_ascii_digit()).map(|(at, _)| at));
            let start = if length.is_some() { text.floor_char_boundary(place.index(text.len())) } else { *place.get(&digits) };
            let length = length.unwrap_or_else(|| text[start..].bytes().take_while(u8::is_ascii_digit).count());
            text.replace_range(start..text.floor_char_boundary(start + length), &new);
        }
        if let Ok(reading) = format.read(&text, None) {
            prop_assert_eq!(&Rules::from_json(&reading.rules.to_json()).unwrap(), &reading.rules);
            let sentinel = Sentinel::builder().clock(ManualClock::new()).build();
            sentinel.load_rules(reading.rules.clone()).unwrap();
            for rule in reading.rules.iter() {
                let call = |count| sentinel.call(rule.resource().unwrap_or("any")).origin("web").args([1, 2]).count(count);
                drop([1, 1, u32::MAX, 0].map(|count| call(count).inbound().prioritized().admit()));
            }
        }
    }
}
