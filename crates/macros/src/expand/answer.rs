//! The code that returns from the function: with the body's output, or a block handler's or fallback's answer.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{format_ident, quote, quote_spanned};
use syn::Expr;

use super::Expansion;
use crate::{at, function::Param, output::Shape};

impl Expansion<'_> {
    /// An expression that leaves with the body's `output`, according to its `outcome`.
    pub(super) fn reply(&self) -> TokenStream {
        let output = self.convert(quote_spanned!(Span::mixed_site()=> output), Span::mixed_site());
        let Some(fallback) = &self.options.fallback else {
            return quote_spanned!(Span::mixed_site()=> return #output;);
        };
        let (support, kept) = (self.support(at(fallback)), self.kept());
        quote_spanned! {at(fallback)=>
            match #support::recoverable(output, outcome) {
                ::core::result::Result::Ok(output) => return #output,
                ::core::result::Result::Err(error) => break 'failed (#(#kept,)* error,),
            }
        }
    }

    /// Gives the fallback, if there is one, the arguments that `code` ends with.
    pub(super) fn with_fallback(&self, code: TokenStream) -> TokenStream {
        let Some(fallback) = &self.options.fallback else { return code };
        let error = quote_spanned!(at(fallback)=> error);
        let arguments: Vec<_> = self.kept().map(|kept| quote!(#kept)).chain([error]).collect();
        let prelude = quote_spanned!(Span::mixed_site()=> let (#(#arguments,)*) = 'failed: { #code };);
        self.answer(fallback, prelude, &arguments, self.convert(quote_spanned!(at(fallback)=> answer), at(fallback)))
    }

    /// The code that answers `blocked`.
    pub(super) fn refuse(&self) -> TokenStream {
        if let Some(handler) = &self.options.block_handler {
            return self.handle_block(handler);
        }
        if let Some(fallback) = &self.options.fallback {
            let (clones, support, kept) = (self.clone_fallback_args(), self.support(at(fallback)), self.kept());
            return quote_spanned!(at(fallback)=> #clones (#(#kept,)* #support::block_as_error(blocked),));
        }
        let output = &self.function.output;
        let support = self.support(output.span);
        match output.shape {
            Shape::Response => quote_spanned!(output.span=> #support::respond(blocked)),
            Shape::OkResponse | Shape::Other => quote_spanned!(output.span=> #support::refuse(blocked)),
        }
    }

    fn handle_block(&self, handler: &Expr) -> TokenStream {
        let (span, support) = (at(handler), self.support(at(handler)));
        let (blocked, answer) = if self.function.output.shape == Shape::Response {
            (quote_spanned!(span=> blocked.clone()), quote_spanned!(span=> #support::respond_to(blocked, answer)))
        } else {
            (quote_spanned!(span=> blocked), self.convert(quote_spanned!(span=> answer), span))
        };
        let params = self.params.iter().map(|Param { cfg, variable, .. }| quote!(#cfg #variable));
        let answer = self.answer(handler, TokenStream::new(), &params.chain([blocked]).collect::<Vec<_>>(), answer);
        quote_spanned!(Span::mixed_site()=> return #answer;)
    }

    /// Statements that set the fallback's arguments aside, before the body takes the originals.
    pub(super) fn clone_fallback_args(&self) -> TokenStream {
        let clone = |(kept, arg)| {
            let support = self.support(at(arg));
            quote_spanned!(at(arg)=> let #kept = #support::keep(&(#arg));)
        };
        self.kept().zip(&self.options.fallback_args).map(clone).collect()
    }

    fn kept(&self) -> impl Iterator<Item = Ident> {
        self.options.fallback_args.iter().enumerate().map(|(index, arg)| format_ident!("kept{index}", span = at(arg)))
    }

    /// An expression that runs `prelude`, calls `handler`, awaits its `answer` if it is async, and gives `result`.
    fn answer(
        &self,
        handler: &Expr,
        prelude: TokenStream,
        arguments: &[TokenStream],
        result: TokenStream,
    ) -> TokenStream {
        let (krate, span, call) = (&self.krate, at(handler), call(handler, arguments));
        // A closure's type may follow from its use, so it is judged by how it is written.
        let is_plain_closure = matches!(handler, Expr::Closure(closure) if closure.asyncness.is_none() && !matches!(*closure.body, Expr::Async(_)));
        if !self.function.is_async() || is_plain_closure {
            return quote_spanned!(span=> { #prelude let answer = #call; #result });
        }
        // Only the handler's future lives across the `await`: an error or an answer need not be `Send`.
        quote_spanned!(span=> {
            let future = {
                #prelude
                let answer = #call;
                let timing = {
                    use #krate::__private::timing::*;
                    (&answer).timing()
                };
                match timing.split(answer) {
                    #krate::__private::timing::Answer::Now(answer) => return #result,
                    #krate::__private::timing::Answer::Later(future) => future,
                }
            };
            let answer = future.await;
            #result
        })
    }

    /// Gives each way out of a function that returns `impl IntoResponse` the same type.
    pub(super) fn convert(&self, value: TokenStream, span: Span) -> TokenStream {
        let support = self.support(span);
        match self.function.output.shape {
            Shape::Response => quote_spanned!(span=> #support::respond(#value)),
            Shape::OkResponse => quote_spanned!(span=> ::core::result::Result::map(#value, #support::respond)),
            Shape::Other => value,
        }
    }
}

fn call(handler: &Expr, arguments: &[TokenStream]) -> TokenStream {
    match handler {
        Expr::Path(path) => quote_spanned!(at(handler)=> #path(#(#arguments),*)),
        // A closure learns the types of its parameters only from a bound, and from arguments that come before it.
        _ => {
            let types: Vec<_> = (0..arguments.len()).map(|index| format_ident!("A{index}")).collect();
            let names: Vec<_> = (0..arguments.len()).map(|index| format_ident!("__a{index}")).collect();
            quote_spanned!(at(handler)=> {
                fn __sentinel_call<#(#types,)* R>(
                    (#(#names,)*): (#(#types,)*),
                    handler: impl ::core::ops::FnOnce(#(#types),*) -> R,
                ) -> R {
                    handler(#(#names),*)
                }
                __sentinel_call((#(#arguments,)*), #handler)
            })
        }
    }
}
