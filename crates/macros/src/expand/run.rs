//! The code that runs the body of an admitted call, and judges its output.

use proc_macro2::{Span, TokenStream};
use quote::{quote, quote_spanned};

use super::Expansion;
use crate::{at, function::Param, output::Shape};

impl Expansion<'_> {
    /// Statements that use `entry`, end the call, and leave its `output` and its `outcome`.
    pub(super) fn run(&self) -> TokenStream {
        let patterns = self.params.iter().filter(|param| param.unbound).map(|Param { cfg, variable, pattern, .. }| {
            quote!(#cfg #[allow(unused_variables, clippy::toplevel_ref_arg)] let #pattern = #variable;)
        });
        let clones = self.clone_fallback_args();
        let body = if self.function.is_async() { self.run_async() } else { self.run_sync() };
        quote!(#(#patterns)* #clones #body)
    }

    fn run_sync(&self) -> TokenStream {
        let (code, judge) = (self.typed_code(), self.judge());
        let respond = self.judges_response().then(|| {
            let response = self.convert(quote_spanned!(Span::mixed_site()=> output), Span::mixed_site());
            quote_spanned!(Span::mixed_site()=> let output = #response;)
        });
        quote_spanned! {Span::mixed_site()=>
            let mut entry = entry;
            #[allow(unused_braces)]
            let output = entry.in_scope(move || #code);
            #respond
            let outcome = {
                let output = &output;
                #judge
            };
            entry.set_outcome(outcome);
            ::core::mem::drop(entry);
        }
    }

    fn run_async(&self) -> TokenStream {
        let (krate, code, mut judge) = (&self.krate, self.typed_code(), self.judge());
        let mut future = quote_spanned!(Span::mixed_site()=> async move #code);
        if self.judges_response() {
            future = match self.function.output.shape {
                Shape::OkResponse => quote!(#krate::__private::responding_ok(#future)),
                _ => quote!(#krate::__private::responding(#future)),
            };
        }
        let (mut limit, mut timed_out) = (None, None);
        if let Some(timeout) = &self.options.timeout {
            let support = self.support(at(timeout));
            limit = Some(quote_spanned!(Span::mixed_site()=> let limit: ::core::time::Duration = #timeout;));
            future = quote_spanned!(Span::mixed_site()=> entry.clock().timeout(limit, #future));
            judge = quote_spanned! {Span::mixed_site()=>
                output.as_ref().map_or(#krate::Outcome::Failure, |output| #judge)
            };
            timed_out = Some(quote_spanned!(at(timeout)=> let output = #support::or_timed_out(output);));
        }
        quote_spanned! {Span::mixed_site()=>
            #limit
            #[allow(unused_braces)]
            let future = #future;
            let mut outcome = #krate::Outcome::Success;
            let output = entry
                .guard(future, |output| {
                    outcome = #judge;
                    outcome
                })
                .await;
            #timed_out
        }
    }

    /// The body as a block of its declared type, which `?`, `into()` and coercions need to know.
    fn typed_code(&self) -> TokenStream {
        let (code, ty) = (&self.function.code, &self.function.output.ty);
        quote_spanned!(Span::mixed_site()=> {
            if let ::core::option::Option::Some(output) = ::core::option::Option::None::<#ty> {
                return output;
            }
            #code
        })
    }

    /// Whether the body's output is made a response before it is judged. Options that take its error need it as it is.
    fn judges_response(&self) -> bool {
        let takes_error = self.options.fallback.is_some() || self.options.is_failure.is_some();
        match self.function.output.shape {
            Shape::Response => !takes_error,
            Shape::OkResponse => true,
            Shape::Other => false,
        }
    }

    /// An expression that gives the outcome of the reference `output`.
    fn judge(&self) -> TokenStream {
        let krate = &self.krate;
        let by_type = |outcome| {
            quote_spanned!(Span::mixed_site()=> {
                use #krate::__private::by_type::*;
                #outcome
            })
        };
        let of_error = match &self.options.is_failure {
            Some(predicate) => {
                let support = self.support(at(predicate));
                quote_spanned!(at(predicate)=> #support::outcome_by(output, #predicate))
            }
            None => by_type(quote_spanned!(Span::mixed_site()=> (&&&&&&Judge(output)).outcome())),
        };
        let of_value = by_type(quote_spanned!(Span::mixed_site()=> (&&Judge(output)).ok_outcome()));
        quote!(#krate::__private::either(#of_error, #of_value))
    }
}
