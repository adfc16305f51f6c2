//! The annotated function: its parameters, and the code in it that is to be guarded.

use std::mem;

use proc_macro2::{Delimiter, Group, Span, TokenStream, TokenTree};
use quote::{ToTokens, format_ident, quote};
use syn::{
    Attribute, Block, Error, Expr, ExprAsync, FnArg, Ident, ItemFn, Pat, PatIdent, Result, ReturnType, Signature, Stmt,
    Token, TraitItemFn, Type, parse_quote, parse_quote_spanned,
};

use crate::{
    at,
    output::{Output, future_output},
};

pub(crate) struct Function {
    /// Everything but the body.
    head: ItemFn,
    /// The block to guard. It is left unparsed where possible, so that editors can work on one that is half written.
    pub(crate) code: TokenStream,
    /// The whole body, if `code` is only the `async` block at its end, as it is under `#[async_trait]`.
    outer: Option<Block>,
    pub(crate) output: Output,
}

/// A parameter, as a variable that can be passed on.
pub(crate) struct Param {
    /// Its `#[cfg]` attributes.
    pub(crate) cfg: TokenStream,
    pub(crate) variable: TokenStream,
    /// The pattern that the user wrote, if it is not just the variable.
    pub(crate) pattern: Option<Pat>,
    /// Whether the pattern was taken out of the signature, and so must be bound before the body runs.
    pub(crate) unbound: bool,
}

impl Function {
    pub(crate) fn parse(item: TokenStream) -> Result<Self> {
        let mut tokens: Vec<_> = item.clone().into_iter().collect();
        let parts =
            tokens.pop().and_then(braced).and_then(|body| Some((syn::parse2(quote!(#(#tokens)* {})).ok()?, body)));
        let Some((head, body)): Option<(ItemFn, _)> = parts else {
            return Err(match syn::parse2::<TraitItemFn>(item) {
                Ok(method) => Error::new(
                    method.sig.ident.span(),
                    "this method has no body to guard; put `#[sentinel_resource]` on its implementations",
                ),
                Err(_) => Error::new(Span::call_site(), "`#[sentinel_resource]` goes on a function or a method"),
            });
        };
        let returned = returned(&head.sig)?;
        let Some(awaited) = future_output(&returned).filter(|_| head.sig.asyncness.is_none()) else {
            return Ok(Self { head, code: body.into_token_stream(), outer: None, output: Output::of(&returned) });
        };
        let mut outer: Block = syn::parse2(body.into_token_stream())?;
        let Some(future) = final_async_block(&mut outer) else {
            return Err(Error::new_spanned(
                &returned,
                "only the making of this future would be guarded; make the function `async`, or end it with an `async` \
                 block",
            ));
        };
        Ok(Self { head, code: future.block.to_token_stream(), outer: Some(outer), output: Output::of(awaited) })
    }

    pub(crate) fn is_async(&self) -> bool {
        self.head.sig.asyncness.is_some() || self.outer.is_some()
    }

    /// The parameters. With `whole`, each that is a pattern becomes a variable, so that it can be passed on intact.
    pub(crate) fn params(&mut self, whole: bool) -> Vec<Param> {
        let future = self.outer.as_mut().and_then(final_async_block);
        let mut params = Vec::new();
        for (index, input) in self.head.sig.inputs.iter_mut().enumerate() {
            let (attrs, variable, pattern, unbound) = match input {
                FnArg::Receiver(receiver) => (&receiver.attrs, receiver.self_token.to_token_stream(), None, false),
                FnArg::Typed(typed) => match &mut *typed.pat {
                    Pat::Ident(PatIdent { ident, by_ref: None, subpat: None, .. }) => {
                        let pattern = future.as_ref().and_then(|future| async_trait_pattern(&future.block, ident));
                        (&typed.attrs, ident.to_token_stream(), pattern, false)
                    }
                    pattern if whole => {
                        let variable = format_ident!("arg{index}", span = at(pattern));
                        let pattern = mem::replace(pattern, parse_quote!(#variable));
                        (&typed.attrs, variable.into_token_stream(), Some(pattern), true)
                    }
                    _ => continue,
                },
            };
            params.push(Param { cfg: cfg(attrs), variable, pattern, unbound });
        }
        params
    }

    /// The function with `statements` in place of its code.
    pub(crate) fn with_code(self, statements: TokenStream) -> TokenStream {
        let Self { mut head, outer, .. } = self;
        let stmts = vec![Stmt::Expr(Expr::Verbatim(statements), None)];
        match outer {
            Some(mut outer) => {
                let future = final_async_block(&mut outer).expect("it was found in parsing");
                (future.capture, future.block.stmts) = (Some(<Token![move]>::default()), stmts);
                *head.block = outer;
            }
            None => head.block.stmts = stmts,
        }
        head.into_token_stream()
    }
}

/// The block that `token` is. One that came through a `macro_rules!` fragment has an invisible wrapper.
fn braced(token: TokenTree) -> Option<Group> {
    match token {
        TokenTree::Group(group) if group.delimiter() == Delimiter::Brace => Some(group),
        TokenTree::Group(group) if group.delimiter() == Delimiter::None => braced(group.stream().into_iter().next()?),
        _ => None,
    }
}

/// The return type of a function that can be guarded.
fn returned(signature: &Signature) -> Result<Type> {
    if let Some(constness) = signature.constness {
        return Err(Error::new(
            constness.span,
            "a `const fn` cannot be a resource, since rules are checked at run time",
        ));
    }
    match &signature.output {
        ReturnType::Default => Ok(parse_quote_spanned!(signature.ident.span()=> ())),
        ReturnType::Type(_, ty) if matches!(**ty, Type::Never(_)) => {
            Err(Error::new_spanned(ty, "a function that never returns has no way to answer a blocked call"))
        }
        ReturnType::Type(_, ty) => Ok((**ty).clone()),
    }
}

/// The `async` block that `body` ends with, bare or inside `Box::pin(..)` or `.boxed()`.
fn final_async_block(body: &mut Block) -> Option<&mut ExprAsync> {
    let Stmt::Expr(last, None) = body.stmts.last_mut()? else { return None };
    let is_pin = |function: &Expr| matches!(function, Expr::Path(function) if function.path.segments.last().is_some_and(|last| last.ident == "pin"));
    let future = match last {
        Expr::Call(call) => call.args.first_mut().filter(|_| is_pin(&call.func))?,
        Expr::MethodCall(call) => Some(&mut *call.receiver).filter(|_| call.method.to_string().starts_with("boxed"))?,
        bare => bare,
    };
    if let Expr::Async(future) = future { Some(future) } else { None }
}

/// `#[async_trait]` turns a pattern into the variable `__argN`, and binds it in the future. This finds it again.
fn async_trait_pattern(future: &Block, variable: &Ident) -> Option<Pat> {
    if !variable.to_string().starts_with("__arg") {
        return None;
    }
    future.stmts.iter().find_map(|statement| {
        let Stmt::Local(local) = statement else { return None };
        let Expr::Block(value) = &*local.init.as_ref()?.expr else { return None };
        let Stmt::Expr(Expr::Path(last), None) = value.block.stmts.last()? else { return None };
        last.path.is_ident(variable).then(|| local.pat.clone())
    })
}

fn cfg(attrs: &[Attribute]) -> TokenStream {
    attrs.iter().filter(|attr| attr.path().is_ident("cfg")).map(ToTokens::to_token_stream).collect()
}
