//! Where each key and value of a document stands, in a fraction of the memory that a syntax tree takes.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;

use super::Step;

/// The lines of a document's parts. A reader adds its keys and values in the order in which they are written.
#[derive(Clone, Debug, Default)]
pub struct Outline {
    parts: Vec<Part>,
    unclosed: Vec<usize>,
    hasher: RandomState,
}

#[derive(Clone, Debug)]
struct Part {
    text_hash: u64,
    line: u32,
    /// The position of the first part that is not inside it.
    end: u32,
}

impl Outline {
    /// Adds a key, or a value that holds no others.
    pub fn scalar(&mut self, line: usize, text: &str) {
        let end = self.parts.len() as u32 + 1;
        self.parts.push(Part { text_hash: self.hasher.hash_one(text), line: line as u32, end });
    }

    /// Starts a list or an object.
    pub fn open(&mut self, line: usize) {
        self.unclosed.push(self.parts.len());
        self.scalar(line, "");
    }

    /// Ends the innermost one.
    pub fn close(&mut self) {
        if let Some(start) = self.unclosed.pop() {
            self.parts[start].end = self.parts.len() as u32;
        }
    }

    /// The line of the last step of `path` that is written out, and not behind an alias.
    pub fn line_of(&self, path: &[Step<'_>]) -> Option<usize> {
        let (mut value, mut line) = (0, self.parts.first()?.line);
        for step in path {
            let found = match *step {
                Step::Index(index) => self.inside(value).nth(index).map(|element| (element, element)),
                Step::Key(name) => {
                    let hash = self.hasher.hash_one(name);
                    let mut members = self.inside(value).zip(self.inside(value).skip(1)).step_by(2);
                    members.find(|&(key, _)| self.parts[key].text_hash == hash)
                }
            };
            let Some((start, inner)) = found else { break };
            (value, line) = (inner, self.parts[start].line);
        }
        Some(line as usize)
    }

    fn inside(&self, outer: usize) -> impl Iterator<Item = usize> {
        let following = std::iter::successors(Some(outer + 1), |&part| Some(self.parts.get(part)?.end as usize));
        following.take_while(move |&part| part < self.parts[outer].end as usize)
    }
}
