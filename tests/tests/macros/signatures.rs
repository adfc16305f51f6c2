//! The shapes of function that can be annotated.

use std::{cell::Cell, fmt::Display, sync::Arc};

use async_trait::async_trait;
use futures::{FutureExt, future::BoxFuture};
use tower_sentinel::{
    Blocked, Rules,
    rules::{FlowRule, KeyedLimit, ParamFlowRule},
    sentinel_resource,
};

use crate::{BoxError, Fault, Ticket, World};

#[tokio::test]
async fn an_early_return_or_a_question_mark_ends_the_call() {
    #[sentinel_resource(name = "r")]
    fn sync(text: &str) -> Result<u8, BoxError> {
        if text.is_empty() {
            return Ok(0);
        }
        Ok(text.parse()?)
    }
    #[sentinel_resource(name = "r")]
    async fn not_sync(text: &str) -> Result<u8, BoxError> {
        if text.is_empty() {
            return Ok(0);
        }
        Ok(text.parse()?)
    }

    let world = World::new(Rules::new().with(FlowRule::concurrency("r", 1)));
    for (text, expected) in [("", Some(0)), ("x", None), ("7", Some(7))] {
        assert_eq!(world.sync(|| sync(text)).ok(), expected);
        assert_eq!(world.run(not_sync(text)).await.ok(), expected);
    }
    assert_eq!((world.total().completed, world.total().errors, world.in_flight()), (6, 2, 0));
}

#[tokio::test]
async fn a_method_gives_its_receiver_to_the_handler() {
    struct Till {
        sold: u32,
        refused: u32,
    }
    impl Till {
        #[sentinel_resource(name = "r", block_handler = Self::refuse)]
        fn sell(&mut self) -> &mut u32 {
            &mut self.sold
        }
        fn refuse(&mut self, _: Blocked) -> &mut u32 {
            &mut self.refused
        }
        #[sentinel_resource(name = "r", block_handler = |till, _| till)]
        async fn reset(mut self) -> Self {
            self.sold = 0;
            self
        }
        #[sentinel_resource(name = "r", block_handler = |till, _| till.refused)]
        async fn shared(self: Arc<Self>) -> u32 {
            self.sold
        }
    }

    let (world, mut till) = (World::allowing(2), Till { sold: 0, refused: 0 });
    (0..3).for_each(|_| world.sync(|| *till.sell() += 1));
    let till = world.run(till.reset()).await;
    assert_eq!(till.sold, 2);
    assert_eq!(world.run(Arc::new(till).shared()).await, 1);
}

#[tokio::test]
async fn generics_lifetimes_and_impl_trait_are_kept() {
    #[sentinel_resource(name = "r")]
    async fn longest<'a, T, const N: usize>(words: [&'a T; N], _: impl Display) -> Result<&'a T, Fault>
    where
        T: AsRef<str> + ?Sized,
    {
        words.into_iter().max_by_key(|word| word.as_ref().len()).ok_or(Fault::Missing)
    }
    #[sentinel_resource(name = "r")]
    fn evens(numbers: &[u8]) -> Result<impl Iterator<Item = &u8>, Blocked> {
        Ok(numbers.iter().filter(|number| *number % 2 == 0))
    }
    #[sentinel_resource(name = "r", block_handler = |_, _| Box::new("busy") as _)]
    fn coerced(number: bool) -> Box<dyn Display> {
        if number {
            return Box::new(1);
        }
        Box::new("one")
    }

    let world = World::allowing(3);
    assert_eq!(world.run(longest(["a", "bb"], 1)).await.unwrap(), "bb");
    assert_eq!(world.sync(|| evens(&[1, 2, 4])).unwrap().count(), 2);
    assert_eq!([(); 2].map(|()| world.sync(|| coerced(false)).to_string()), ["one", "busy"]);
}

#[tokio::test]
async fn an_argument_that_is_not_sync_leaves_the_future_send() {
    #[sentinel_resource(name = "r", args(cell.get()), block_handler = |_, _| 0)]
    async fn read(cell: Cell<u8>) -> u8 {
        tokio::task::yield_now().await;
        cell.get()
    }

    assert_eq!(World::open().run(read(Cell::new(4))).await, 4);
}

#[tokio::test]
async fn a_native_async_trait_method_is_guarded() {
    trait Store {
        fn get(&self, key: u32) -> impl Future<Output = Result<u32, Blocked>> + Send;
    }
    impl Store for Ticket {
        #[sentinel_resource(name = "r")]
        async fn get(&self, key: u32) -> Result<u32, Blocked> {
            Ok(self.0 + key)
        }
    }

    let world = World::allowing(1);
    assert_eq!(world.run(Ticket(1).get(2)).await.unwrap(), 3);
    assert!(world.run(Ticket(1).get(2)).await.is_err());
}

#[tokio::test]
async fn under_async_trait_the_future_is_guarded_and_not_its_making() {
    #[async_trait]
    trait Store: Sync {
        async fn get(&self, ticket: Ticket, key: &str) -> Result<String, Fault>;
    }
    struct Disk(&'static str);
    impl Disk {
        async fn busy(&self, ticket: Ticket, key: &str, _: Blocked) -> Result<String, Fault> {
            Ok(format!("{} busy {ticket:?} {key}", self.0))
        }
    }
    #[async_trait]
    impl Store for Disk {
        #[sentinel_resource(args(number), block_handler = Self::busy)]
        async fn get(&self, Ticket(number): Ticket, key: &str) -> Result<String, Fault> {
            tokio::task::yield_now().await;
            let key = key.strip_prefix('/').ok_or(Fault::Missing)?;
            Ok(format!("{} {number} {key}", self.0))
        }
    }

    let name = "macros::signatures::under_async_trait_the_future_is_guarded_and_not_its_making::Disk::get";
    let world = World::new(Rules::new().with(ParamFlowRule::new(name, 0, KeyedLimit::qps(1))));
    let store: &dyn Store = &Disk("disk");
    assert_eq!(world.run(store.get(Ticket(1), "/a")).await.unwrap(), "disk 1 a");
    assert_eq!(world.run(store.get(Ticket(1), "/a")).await.unwrap(), "disk busy Ticket(1) /a");
    assert!(world.run(store.get(Ticket(2), "a")).await.is_err());
    assert_eq!(world.sentinel.resource(name).stats().total.errors, 1);
}

#[tokio::test]
async fn a_function_that_ends_in_an_async_block_guards_that_block() {
    #[sentinel_resource(name = "r")]
    fn opaque(text: &str) -> impl Future<Output = Result<u8, BoxError>> + use<> {
        let text = text.to_owned();
        async move { Ok(text.parse()?) }
    }
    #[sentinel_resource(name = "r")]
    fn boxed() -> BoxFuture<'static, Result<u8, Fault>> {
        async { Err(Fault::Down) }.boxed()
    }

    let world = World::allowing(2);
    assert!(world.run(opaque("x")).await.is_err() && world.run(boxed()).await.is_err());
    assert_eq!(world.total().errors, 2);
    assert!(matches!(world.run(boxed()).await, Err(Fault::Busy(_))));
}

#[test]
fn the_macros_variables_never_meet_the_users() {
    fn sum(a: u32, b: u32, c: u32, _: Blocked) -> u32 {
        a + b + c
    }
    #[sentinel_resource(name = "r", block_handler = sum, count = entry)]
    fn product(entry: u32, blocked: u32, #[cfg(any())] absent: u32, output: u32) -> u32 {
        #![allow(clippy::identity_op)]
        1 * entry * blocked * output
    }

    let world = World::allowing(2);
    assert_eq!([(); 2].map(|()| world.sync(|| product(2, 3, 4))), [24, 9]);
}

#[test]
fn a_function_can_come_from_another_macro_and_return_nothing() {
    macro_rules! guarded {
        ($name:ident($arg:ident: $ty:ty) $body:block) => {
            #[sentinel_resource(name = "r", block_handler = |_, _| ())]
            fn $name($arg: $ty) $body
        };
    }
    guarded!(bump(calls: &mut u8) { *calls += 1 });

    let (world, mut calls) = (World::allowing(1), 0);
    (0..2).for_each(|_| world.sync(|| bump(&mut calls)));
    assert_eq!(calls, 1);
}
