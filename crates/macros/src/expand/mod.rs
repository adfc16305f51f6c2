//! Writes the guarded function. In outline:
//!
//! ```text
//! let blocked = 'refused: {
//!     let entry = /* enter, or else `break 'refused blocked` */;
//!     let output = /* the body, in the entry's context */;
//!     return output;
//! };
//! /* the block handler's answer */
//! ```
//!
//! A call is refused before the body takes the arguments, so the block handler can have them with no clone.
//! With a fallback, all this is inside a block `'failed`, which an error leaves for the fallback.

mod answer;
mod enter;
mod run;

use proc_macro2::{Span, TokenStream};
use quote::quote_spanned;
use syn::{Error, Path, Result};

use crate::{
    function::{Function, Param},
    options::Options,
};

struct Expansion<'a> {
    options: &'a Options,
    function: &'a Function,
    params: &'a [Param],
    krate: Path,
}

pub(crate) fn expand(options: &Options, mut function: Function) -> Result<TokenStream> {
    check(options, &function)?;
    let params = function.params(options.block_handler.is_some());
    let expansion = Expansion { options, function: &function, params: &params, krate: options.krate() };
    let (enter, run, reply, refuse) = (expansion.enter(), expansion.run(), expansion.reply(), expansion.refuse());
    let code = expansion.with_fallback(quote_spanned! {Span::mixed_site()=>
        let blocked = 'refused: {
            let entry = #enter;
            #run
            #reply
        };
        #refuse
    });
    Ok(function.with_code(code))
}

fn check(options: &Options, function: &Function) -> Result<()> {
    let (option, problem) = if function.is_async() {
        ("blocking", "`blocking` would stall the executor; an async function waits its turn without it")
    } else {
        ("timeout", "`timeout` needs an async function, since sync code cannot be stopped")
    };
    options.key(option).map_or(Ok(()), |key| Err(Error::new(key.span(), problem)))
}

impl Expansion<'_> {
    /// The path of the run-time support, placed at `span` so that an error about it points at the user's token.
    fn support(&self, span: Span) -> TokenStream {
        let krate = &self.krate;
        let located = |mut token: proc_macro2::TokenTree| {
            token.set_span(token.span().located_at(span));
            token
        };
        quote_spanned!(span=> #krate::__private).into_iter().map(located).collect()
    }
}
