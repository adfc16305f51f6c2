//! What can be told of a function's result from how its type is written.

use proc_macro2::Span;
use syn::{
    GenericArgument, Path, PathArguments, Type, TypeParamBound, parse_quote,
    visit_mut::{self, VisitMut},
};

use crate::at;

/// The type of the value that the guarded code gives.
pub(crate) struct Output {
    /// The type, with `_` for each `impl Trait`, so that it can be written in an expression.
    pub(crate) ty: Type,
    pub(crate) shape: Shape,
    /// Where errors about the type point.
    pub(crate) span: Span,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Shape {
    /// `impl IntoResponse`.
    Response,
    /// `Result<impl IntoResponse, E>`.
    OkResponse,
    Other,
}

impl Output {
    pub(crate) fn of(ty: &Type) -> Self {
        let is_response = |ty| bound(ty, "IntoResponse").is_some();
        let shape = match bare(ty) {
            ty if is_response(ty) => Shape::Response,
            Type::Path(named)
                if last_name(&named.path).ends_with("Result") && types(&named.path).next().is_some_and(is_response) =>
            {
                Shape::OkResponse
            }
            _ => Shape::Other,
        };
        let mut erased = ty.clone();
        EraseImplTrait.visit_type_mut(&mut erased);
        Self { ty: erased, shape, span: at(ty) }
    }
}

/// The output of `ty`, if it is written as a future: `impl Future`, `Pin<Box<dyn Future>>` or `BoxFuture`.
pub(crate) fn future_output(ty: &Type) -> Option<&Type> {
    let Type::Path(named) = bare(ty) else { return types(bound(ty, "Future")?).next() };
    match &*last_name(&named.path) {
        "Pin" | "Box" => future_output(types(&named.path).next()?),
        "BoxFuture" | "LocalBoxFuture" => types(&named.path).next(),
        _ => None,
    }
}

/// The bound called `name` of an `impl` or `dyn` type.
fn bound<'a>(ty: &'a Type, name: &str) -> Option<&'a Path> {
    let bounds = match bare(ty) {
        Type::ImplTrait(opaque) => &opaque.bounds,
        Type::TraitObject(object) => &object.bounds,
        _ => return None,
    };
    bounds.iter().find_map(|bound| match bound {
        TypeParamBound::Trait(bound) if last_name(&bound.path) == name => Some(&bound.path),
        _ => None,
    })
}

fn bare(ty: &Type) -> &Type {
    match ty {
        Type::Group(group) => bare(&group.elem),
        Type::Paren(paren) => bare(&paren.elem),
        _ => ty,
    }
}

fn last_name(path: &Path) -> String {
    path.segments.last().map(|segment| segment.ident.to_string()).unwrap_or_default()
}

/// The types in the angle brackets at the end of `path`.
fn types(path: &Path) -> impl Iterator<Item = &Type> {
    let arguments = path.segments.last().and_then(|segment| match &segment.arguments {
        PathArguments::AngleBracketed(bracketed) => Some(&bracketed.args),
        _ => None,
    });
    arguments.into_iter().flatten().filter_map(|argument| match argument {
        GenericArgument::Type(ty) => Some(ty),
        GenericArgument::AssocType(associated) => Some(&associated.ty),
        _ => None,
    })
}

struct EraseImplTrait;

impl VisitMut for EraseImplTrait {
    fn visit_type_mut(&mut self, ty: &mut Type) {
        match ty {
            Type::ImplTrait(_) => *ty = parse_quote!(_),
            _ => visit_mut::visit_type_mut(self, ty),
        }
    }
}
