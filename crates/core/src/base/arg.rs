//! The arguments of a call, which param flow rules read.

use std::{
    borrow::Cow,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    sync::Arc,
};

use smol_str::{SmolStr, ToSmolStr};

use super::{Origin, address::address_text};

/// One argument of a call. Values match by their text, so `7_u32`, `"7"` and `"007"` are one value. So are the
/// spellings of one UUID, and the IPv6 addresses of one /64.
///
/// Make one from a string, an integer, or a reference to anything that is [`ToArg`].
#[derive(Clone, Debug, Default)]
pub struct Arg<'a>(Value<'a>);

#[derive(Clone, Debug, Default)]
enum Value<'a> {
    #[default]
    Missing,
    Borrowed(&'a str),
    Owned(SmolStr),
    List(Vec<Arg<'a>>),
}

impl<'a> Arg<'a> {
    /// An argument with no value, which every rule lets pass.
    pub fn missing() -> Self {
        Self(Value::Missing)
    }

    /// An argument whose value is the text that `value` displays.
    pub fn display(value: impl std::fmt::Display) -> Self {
        Self(Value::Owned(value.to_smolstr()))
    }

    /// An argument whose elements are each checked in turn.
    pub fn list(elements: impl IntoIterator<Item: Into<Arg<'a>>>) -> Self {
        Self(Value::List(elements.into_iter().map(Into::into).collect()))
    }

    /// The value's text, unless it is missing or a list.
    #[inline]
    pub fn as_str(&self) -> Option<&str> {
        match &self.0 {
            Value::Borrowed(text) => Some(text),
            Value::Owned(text) => Some(text),
            Value::Missing | Value::List(_) => None,
        }
    }

    /// Visits each value until `visit` fails.
    #[inline]
    pub(crate) fn try_for_each<E>(&self, visit: &mut impl FnMut(&str) -> Result<(), E>) -> Result<(), E> {
        match &self.0 {
            Value::List(elements) => elements.iter().try_for_each(|element| element.try_for_each(visit)),
            _ => self.as_str().map_or(Ok(()), visit),
        }
    }
}

/// A type whose values can be the argument of a call.
///
/// ```
/// use tower_sentinel_core::{Arg, ToArg};
///
/// struct UserId(u64);
///
/// impl ToArg for UserId {
///     fn to_arg(&self) -> Arg<'_> {
///         self.0.into()
///     }
/// }
///
/// assert_eq!(UserId(7).to_arg().as_str(), Some("7"));
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be a hot-parameter argument",
    note = "pass a string or an integer, or implement `ToArg` for it"
)]
pub trait ToArg {
    /// The value that rules see.
    fn to_arg(&self) -> Arg<'_>;
}

impl<'a, T: ToArg + ?Sized> From<&'a T> for Arg<'a> {
    #[inline]
    fn from(value: &'a T) -> Self {
        value.to_arg()
    }
}

impl From<String> for Arg<'_> {
    fn from(text: String) -> Self {
        Self(Value::Owned(text.into()))
    }
}

impl<'a> From<Cow<'a, str>> for Arg<'a> {
    fn from(text: Cow<'a, str>) -> Self {
        match text {
            Cow::Borrowed(text) => text.into(),
            Cow::Owned(text) => text.into(),
        }
    }
}

impl<'a, T: Into<Arg<'a>>> From<Option<T>> for Arg<'a> {
    fn from(value: Option<T>) -> Self {
        value.map_or_else(Self::missing, Into::into)
    }
}

impl<'a, T: Into<Arg<'a>>> From<Vec<T>> for Arg<'a> {
    fn from(elements: Vec<T>) -> Self {
        Self::list(elements)
    }
}

impl<'a, T: Into<Arg<'a>>, const N: usize> From<[T; N]> for Arg<'a> {
    fn from(elements: [T; N]) -> Self {
        Self::list(elements)
    }
}

macro_rules! copied {
    ($($ty:ty),* => |$value:ident| $text:expr) => {$(
        impl From<$ty> for Arg<'_> {
            #[inline]
            fn from($value: $ty) -> Self {
                Self(Value::Owned($text))
            }
        }

        impl ToArg for $ty {
            #[inline]
            fn to_arg(&self) -> Arg<'_> {
                (*self).into()
            }
        }
    )*};
}

copied!(u8, u16, u32, u64, u128, usize, i8, i16, i32, i64, i128, isize => |n| itoa::Buffer::new().format(n).into());
copied!(bool, char, f32, f64 => |value| value.to_smolstr());
copied!(IpAddr => |address| address_text(address));
copied!(Ipv4Addr, Ipv6Addr => |address| address_text(address.into()));

macro_rules! forwarded {
    ($(impl$(<$param:ident>)? for $ty:ty;)*) => {$(
        impl$(<$param: ToArg + ?Sized>)? ToArg for $ty {
            #[inline]
            fn to_arg(&self) -> Arg<'_> {
                (**self).to_arg()
            }
        }
    )*};
}

forwarded! {
    impl for String;
    impl for Origin;
    impl for Cow<'_, str>;
    impl<T> for &T;
    impl<T> for &mut T;
    impl<T> for Box<T>;
    impl<T> for Arc<T>;
}

impl ToArg for str {
    #[inline]
    fn to_arg(&self) -> Arg<'_> {
        Arg(Value::Borrowed(self))
    }
}

impl<T: ToArg> ToArg for Option<T> {
    fn to_arg(&self) -> Arg<'_> {
        self.as_ref().into()
    }
}

impl<T: ToArg> ToArg for [T] {
    fn to_arg(&self) -> Arg<'_> {
        Arg::list(self)
    }
}

impl<T: ToArg> ToArg for Vec<T> {
    fn to_arg(&self) -> Arg<'_> {
        Arg::list(self)
    }
}

impl<T: ToArg, const N: usize> ToArg for [T; N] {
    fn to_arg(&self) -> Arg<'_> {
        Arg::list(self)
    }
}
