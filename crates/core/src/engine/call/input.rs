//! What a call borrows from its caller while it is checked.

use std::{mem, slice};

use super::Bill;
use crate::{
    base::Arg,
    chain::GatewayRequest,
    engine::{Engine, LocalResource},
    stats::Label,
};

#[derive(Clone)]
pub(crate) struct Input<'a> {
    pub(crate) entrance: Entrance<'a>,
    pub(crate) args: Args<'a>,
    pub(crate) request: Option<&'a dyn GatewayRequest>,
    pub(crate) receipt: Option<&'a Bill>,
}

/// Most calls have one argument at most. Keeping that out of a list makes a keyed call a fifth quicker.
#[derive(Clone)]
pub(crate) enum Args<'a> {
    None,
    One(Arg<'a>),
    Many(Vec<Arg<'a>>),
}

impl<'a> Args<'a> {
    #[inline]
    pub(super) fn as_slice(&self) -> &[Arg<'a>] {
        match self {
            Self::None => &[],
            Self::One(arg) => slice::from_ref(arg),
            Self::Many(args) => args,
        }
    }

    /// `room` is an empty list that an earlier call has left.
    #[inline]
    pub(crate) fn with(self, arg: Arg<'a>, room: &mut Vec<Arg<'static>>) -> Self {
        let mut args = match self {
            Self::None => return Self::One(arg),
            Self::One(first) => {
                let mut args: Vec<Arg<'a>> = mem::take(room);
                args.push(first);
                args
            }
            Self::Many(args) => args,
        };
        args.push(arg);
        Self::Many(args)
    }

    /// Leaves the list's room for the next call.
    #[inline]
    pub(crate) fn leave_room(&mut self, room: &mut Vec<Arg<'static>>) {
        if let Self::Many(args) = self {
            args.clear();
            // Collecting in place keeps the allocation, and ends the borrow.
            *room = mem::take(args).into_iter().map(|_| Arg::missing()).collect();
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Entrance<'a> {
    /// That of the running code's context, which this function labels.
    Inherited(fn(&Engine) -> Option<Label>),
    /// The call's own resource.
    Own,
    Named(&'a str),
}

/// Says how a call's entrance is shown under its `own` resource. It is asked only to make that node.
pub(super) trait Labeller {
    fn label(&self, own: &LocalResource) -> Option<Label>;
}

impl Labeller for Input<'_> {
    fn label(&self, own: &LocalResource) -> Option<Label> {
        match self.entrance {
            Entrance::Inherited(label) => label(&own.engine),
            Entrance::Own => Some(Label::new(&own.node.name, None)),
            Entrance::Named(name) => Some(Label::new(name, None)),
        }
    }
}

/// That of a call that has waited was worked out on arrival. One that has started needs none.
impl Labeller for Option<Label> {
    fn label(&self, _: &LocalResource) -> Option<Label> {
        self.clone()
    }
}
