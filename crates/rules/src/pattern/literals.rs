//! Finds the fixed text that a pattern needs, by which a set rules out most patterns without running them.

use regex_syntax::hir::{Class, Hir, HirKind};

/// Longer text is cut into pieces, which keeps a set's index small.
const PIECE: usize = 32;

/// Texts in lower case. Every match contains one of them, if ASCII case is ignored.
pub(super) type AnyOf = Vec<Box<[u8]>>;

pub(super) fn required(hir: &Hir) -> Vec<AnyOf> {
    let parts = if let HirKind::Concat(parts) = hir.kind() { parts } else { std::slice::from_ref(hir) };
    let (mut found, mut run) = (Vec::new(), Vec::new());
    let end_run = |found: &mut Vec<AnyOf>, run: &mut Vec<u8>| {
        found.extend(run.chunks(PIECE).map(|piece| vec![piece.to_ascii_lowercase().into()]));
        run.clear();
    };
    for part in parts {
        match part.kind() {
            HirKind::Literal(text) => run.extend(&*text.0),
            HirKind::Class(class) if let Some(letter) = in_either_case(class) => run.push(letter),
            other => {
                end_run(&mut found, &mut run);
                match other {
                    HirKind::Repetition(repeated) if repeated.min > 0 => found.extend(required(&repeated.sub)),
                    HirKind::Alternation(branches) => found.extend(one_from_each(branches)),
                    _ => {}
                }
            }
        }
    }
    end_run(&mut found, &mut run);
    found
}

/// The length of the shortest text: the longer it is, the fewer names contain it.
pub(super) fn shortest(texts: &AnyOf) -> usize {
    texts.iter().map(|text| text.len()).min().unwrap_or(0)
}

fn one_from_each(branches: &[Hir]) -> Option<AnyOf> {
    let best = branches.iter().map(|branch| required(branch).into_iter().max_by_key(shortest));
    best.collect::<Option<Vec<_>>>().map(|each| each.concat())
}

/// The letter of a class such as `[Aa]`, which is what `(?i)` makes.
fn in_either_case(class: &Class) -> Option<u8> {
    let Class::Unicode(class) = class else { return None };
    let [upper, lower] = class.ranges() else { return None };
    let is_pair = upper.len() == 1 && lower.len() == 1 && upper.start().eq_ignore_ascii_case(&lower.start());
    is_pair.then(|| lower.start() as u8)
}
