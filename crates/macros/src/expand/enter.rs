//! The code that describes the call and enters it.

use proc_macro2::{Span, TokenStream};
use quote::{quote, quote_spanned};

use super::Expansion;
use crate::{at, function::Param};

impl Expansion<'_> {
    /// An expression that gives the entry, or breaks out of `'refused`.
    pub(super) fn enter(&self) -> TokenStream {
        let (krate, decision) = (&self.krate, self.with_patterns(self.decision()));
        let entered = |result| {
            quote_spanned! {Span::mixed_site()=>
                match #result {
                    ::core::result::Result::Ok(entry) => entry,
                    ::core::result::Result::Err(blocked) => break 'refused blocked,
                }
            }
        };
        let entry = if self.function.is_async() {
            let waited = entered(quote_spanned!(Span::mixed_site()=> waiting.await));
            quote_spanned! {Span::mixed_site()=>
                match decision {
                    #krate::Admission::Admitted(entry) => entry,
                    #krate::Admission::Blocked(blocked) => break 'refused blocked,
                    #krate::Admission::Waiting(waiting) => #waited,
                }
            }
        } else {
            entered(quote_spanned!(Span::mixed_site()=> decision))
        };
        // The decision has a statement of its own, so that nothing it borrows is held across an `await`.
        quote_spanned!(Span::mixed_site()=> {
            #[allow(unused_variables, unused_mut, unreachable_code, clippy::diverging_sub_expression)]
            let decision = #decision;
            #entry
        })
    }

    fn decision(&self) -> TokenStream {
        let (options, krate, site) = (self.options, &self.krate, self.site());
        let mut call = match &options.sentinel {
            Some(sentinel) => quote_spanned!(at(sentinel)=> #site.call_on(&(#sentinel))),
            None => quote!(#site.call()),
        };
        if let Some(prioritized) = &options.prioritized {
            call = quote!(#krate::__private::prioritize(#call, #prioritized));
        }
        call.extend(options.key("inbound").map(|_| quote!(.inbound())));
        call.extend(options.count.iter().map(|count| quote!(.count(#krate::__private::units(#count)))));
        call.extend(options.origin.iter().map(|origin| quote!(.origin(#origin))));
        call.extend(options.tier.iter().map(|tier| quote_spanned!(at(tier)=> .tier(&(#tier)))));
        call.extend(options.args.iter().map(|arg| quote_spanned!(at(arg)=> .arg(#krate::__private::arg(&(#arg))))));
        match (self.function.is_async(), options.key("blocking")) {
            (true, _) => quote!(#call.admit()),
            (false, Some(_)) => quote!(#call.enter_blocking()),
            (false, None) => quote!(#call.try_enter()),
        }
    }

    fn site(&self) -> TokenStream {
        let krate = &self.krate;
        let name = match &self.options.name {
            Some(name) => quote!({
                const __SENTINEL_NAME: &str = #name;
                __SENTINEL_NAME
            }),
            None => quote!({
                static __SENTINEL_NAME: ::std::sync::OnceLock<::std::string::String> = ::std::sync::OnceLock::new();
                __SENTINEL_NAME.get_or_init(|| #krate::__private::function_path(__sentinel_name))
            }),
        };
        let typed = self.options.resource_type.iter();
        quote!(({
            fn __sentinel_name() -> &'static str #name
            static __SENTINEL_SITE: #krate::__private::Site =
                #krate::__private::Site::new(__sentinel_name) #(.with_type(#typed))*;
            &__SENTINEL_SITE
        }))
    }

    /// Lets `code` read the variables of patterns such as `Path(id)`, while the arguments stay whole.
    ///
    /// A match guard sees a pattern's variables before anything has been moved into them.
    fn with_patterns(&self, code: TokenStream) -> TokenStream {
        let patterns = self.params.iter().filter(|param| param.pattern.is_some() && param.cfg.is_empty());
        let read = quote_spanned!(Span::mixed_site()=> break 'read (#code));
        let read = patterns.fold(read, |read, Param { variable, pattern, .. }| {
            quote_spanned!(Span::mixed_site()=> match #variable {
                #pattern if #read => ::core::unreachable!(),
                _ => ::core::unreachable!(),
            })
        });
        quote_spanned!(Span::mixed_site()=> 'read: { #read })
    }
}
