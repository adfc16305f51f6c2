//! The values that a keyed limit refuses most, in constant space: the Space-Saving algorithm, halved each minute.

use crate::base::{Key, Nanos, SECOND, shortened};

#[derive(Debug, Default)]
pub(super) struct MostRefused {
    candidates: Vec<Candidate>,
    minute: u64,
}

#[derive(Debug)]
struct Candidate {
    key: Key,
    /// The key without its [resource](Key::within).
    value: Key,
    text: String,
    /// The refusals since it became a candidate.
    seen: u64,
    /// The score of the candidate that it replaced, which is the most that it can have had before.
    inherited: u64,
}

impl MostRefused {
    pub(super) fn record(&mut self, key: Key, value: Key, text: &str, now: Nanos, room: usize) {
        self.fade(now);
        if let Some(candidate) = self.candidates.iter_mut().find(|candidate| candidate.key == key) {
            candidate.seen += 1;
        } else if self.candidates.len() < room {
            self.candidates.push(Candidate { key, value, text: shortened(text).into(), seen: 1, inherited: 0 });
        } else if let Some(least) = self.candidates.iter_mut().min_by_key(|least| least.seen + least.inherited) {
            (least.key, least.value, least.inherited, least.seen) = (key, value, least.seen + least.inherited, 1);
            shortened(text).clone_into(&mut least.text);
        }
    }

    /// With a `resource`, only its values.
    pub(super) fn read(&mut self, now: Nanos, resource: Option<Key>) -> impl Iterator<Item = (String, u64)> {
        self.fade(now);
        let is_wanted = move |one: &&Candidate| resource.is_none() || one.value.within(resource) == one.key;
        self.candidates.iter().filter(is_wanted).map(|candidate| (candidate.text.clone(), candidate.seen))
    }

    /// Each candidate alone, with its key.
    pub(super) fn into_parts(self) -> impl Iterator<Item = (Key, Self)> {
        self.candidates.into_iter().map(move |one| (one.key, Self { candidates: vec![one], minute: self.minute }))
    }

    pub(super) fn absorb(&mut self, part: Self) {
        self.candidates.extend(part.candidates);
        self.minute = part.minute;
    }

    fn fade(&mut self, now: Nanos) {
        let minute = now / (60 * SECOND);
        if minute > self.minute {
            let halvings = (minute - self.minute).min(63);
            self.minute = minute;
            self.candidates.retain_mut(|candidate| {
                candidate.seen >>= halvings;
                candidate.inherited >>= halvings;
                candidate.seen > 0
            });
        }
    }
}
