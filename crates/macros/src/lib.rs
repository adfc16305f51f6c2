//! The `#[sentinel_resource]` attribute of tower-sentinel. Use it as `tower_sentinel::sentinel_resource`.

mod expand;
mod function;
mod options;
mod output;

use proc_macro::TokenStream;
use proc_macro2::Span;
use syn::spanned::Spanned;

use crate::{function::Function, options::Options};

// The documentation is on the re-export, where its examples can be compiled.
#[expect(missing_docs)]
#[proc_macro_attribute]
pub fn sentinel_resource(options: TokenStream, item: TokenStream) -> TokenStream {
    let expanded = Options::parse(options.into()).and_then(|options| {
        let function = Function::parse(item.clone().into())?;
        expand::expand(&options, function)
    });
    // The item stays beside an error, so that its callers and editors still find it.
    expanded.map_or_else(|error| TokenStream::from_iter([error.into_compile_error().into(), item]), Into::into)
}

/// A span whose errors point at the user's `token`, and whose variables the user's code cannot see.
fn at(token: &impl Spanned) -> Span {
    Span::mixed_site().located_at(token.span())
}
