//! The default name of an annotated function.

use std::any::type_name_of_val;

/// The path of the function that `item` is declared in: `shop::orders::place`, or `shop::Orders::place` for a method.
///
/// A macro on a method cannot see its type, and two types in a module may each have a `get`. The compiler knows.
pub fn function_path<F>(item: F) -> String {
    let path = type_name_of_val(&item);
    plain(path.rsplit_once("::").map_or(path, |(function, _)| function))
}

/// Drops closures, generic arguments and traits from a path, which leaves what is stable across compilers.
fn plain(path: &str) -> String {
    let (mut text, mut inside, mut depth) = (String::new(), String::new(), 0);
    for character in path.replace("::{{closure}}", "").replace("->", "").chars() {
        depth -= usize::from(character == '>');
        match (depth, character) {
            (0, '<') => inside.clear(),
            // Brackets after a name hold its generic arguments. Others hold the type that the method belongs to.
            (0, '>') if text.is_empty() || text.ends_with("::") => text = self_type(&inside).to_owned(),
            (0, '>') | (_, '<' | '>') => {}
            (0, _) => text.push(character),
            (1, _) => inside.push(character),
            _ => {}
        }
        depth += usize::from(character == '<');
    }
    text
}

/// The `Type` of `Type as Trait`, `impl Trait for Type` or `impl Type`.
fn self_type(qualified: &str) -> &str {
    let ty = qualified.split_once(" for ").map_or(qualified.trim_start_matches("impl "), |(_, ty)| ty);
    ty.split_once(" as ").map_or(ty, |(ty, _)| ty)
}
