//! Which calls count as failures, with the option and without.

use std::{error::Error, panic::AssertUnwindSafe};

use futures::{FutureExt, poll};
use tower_sentinel::{Blocked, Resource, RunError, sentinel_resource};

use crate::{BoxError, Fault, World};

#[test]
fn any_err_is_a_failure_whatever_the_type_is_called() {
    type Reply<E> = Result<u8, E>;
    #[sentinel_resource(name = "r", block_handler = |reply, _| reply)]
    fn echo<E>(reply: Reply<E>) -> Reply<E> {
        reply
    }

    let world = World::open();
    let _ = [Ok(1), Err("down"), Err("down")].map(|reply| world.sync(|| echo(reply)));
    assert_eq!((world.total().completed, world.total().errors), (3, 2));
}

#[test]
fn a_nested_block_behind_a_transparent_error_is_no_failure() {
    #[derive(Debug, thiserror::Error)]
    #[error(transparent)]
    struct Hidden(#[from] Blocked);

    #[sentinel_resource(name = "r")]
    fn relay(blocked: Blocked) -> Result<(), Hidden> {
        Err(blocked.into())
    }

    let (world, other) = (World::open(), tower_sentinel::Sentinel::new());
    other.update_rules(|rules| rules.with(tower_sentinel::rules::FlowRule::qps("inner", 0))).unwrap();
    assert!(world.sync(|| relay(other.call("inner").try_enter().unwrap_err())).is_err());
    assert_eq!((world.total().errors, world.total().cancelled), (0, 1));
}

#[test]
fn none_is_no_failure() {
    #[sentinel_resource(name = "r", block_handler = |_| None)]
    fn find() -> Option<u8> {
        None
    }

    let world = World::open();
    assert_eq!(world.sync(find), None);
    assert_eq!((world.total().completed, world.total().errors), (1, 0));
}

#[tokio::test]
async fn an_error_that_does_not_count_skips_the_fallback() {
    #[sentinel_resource(name = "r", is_failure = |error| !matches!(error, Fault::Missing), fallback = |_| Ok(()))]
    async fn fail(fault: Fault) -> Result<(), Fault> {
        Err(fault)
    }

    let world = World::open();
    assert!(matches!(world.run(fail(Fault::Missing)).await, Err(Fault::Missing)));
    assert_eq!(world.total().errors, 0);
    assert!(world.run(fail(Fault::Down)).await.is_ok());
    assert_eq!(world.total().errors, 1);
}

#[test]
fn a_nested_block_reaches_the_fallback_and_is_no_failure() {
    macro_rules! errors_counted {
        ($($error:ty),*) => {[$({
            #[sentinel_resource(name = "r", fallback = |_| Ok(true))]
            fn outer(nested: Result<bool, Blocked>) -> Result<bool, $error> {
                nested.map_err(From::from)
            }
            let (world, blocked) = (World::open(), World::allowing(0).sentinel.call("r").try_enter().unwrap_err());
            assert!(world.sync(|| outer(Err(blocked))).unwrap());
            world.total().errors
        }),*]};
    }

    assert_eq!(errors_counted!(Blocked, RunError<u8>, Fault, BoxError, Box<dyn Error>, anyhow::Error), [0; 6]);
}

#[test]
fn other_erased_errors_are_failures() {
    #[sentinel_resource(name = "r")]
    fn fail() -> anyhow::Result<()> {
        anyhow::bail!("down")
    }

    let world = World::open();
    assert!(world.sync(fail).is_err());
    assert_eq!(world.total().errors, 1);
}

#[tokio::test]
async fn a_panic_is_a_failure_and_frees_the_slot() {
    #[sentinel_resource(name = "r")]
    fn sync() -> Result<(), Blocked> {
        panic!("on purpose")
    }
    #[sentinel_resource(name = "r")]
    async fn not_sync() -> Result<(), Blocked> {
        panic!("on purpose")
    }

    let world = World::open();
    assert!(std::panic::catch_unwind(AssertUnwindSafe(|| world.sync(sync))).is_err());
    assert!(AssertUnwindSafe(world.run(not_sync())).catch_unwind().await.is_err());
    assert_eq!((world.total().errors, world.in_flight()), (2, 0));
}

#[tokio::test]
async fn a_dropped_call_is_cancelled_and_frees_the_slot() {
    #[sentinel_resource(name = "r")]
    async fn hang() -> Result<(), Blocked> {
        std::future::pending().await
    }

    let world = World::open();
    let mut call = Box::pin(world.run(hang()));
    assert!(poll!(&mut call).is_pending());
    assert_eq!(world.in_flight(), 1);
    drop(call);
    assert_eq!((world.total().cancelled, world.total().errors, world.in_flight()), (1, 0, 0));
}

#[tokio::test]
async fn the_block_of_a_nested_run_is_no_failure_in_any_error_type() {
    #[sentinel_resource(name = "outer")]
    async fn outer(inner: Resource) -> anyhow::Result<()> {
        let result = inner.run(async { Ok::<_, Fault>(()) }).await;
        tokio::task::yield_now().await;
        Ok(result?)
    }

    let world = World::allowing(0);
    assert!(world.run(outer(world.sentinel.resource("r"))).await.is_err());
    let total = world.sentinel.resource("outer").stats().total;
    assert_eq!((total.cancelled, total.errors), (1, 0));
}

#[tokio::test]
async fn a_nested_block_inside_an_io_error_is_no_failure() {
    fn refuse(_: &Resource, blocked: Blocked) -> std::io::Result<()> {
        Err(std::io::Error::other(blocked))
    }
    #[sentinel_resource(name = "outer", block_handler = refuse)]
    async fn outer(inner: &Resource) -> std::io::Result<()> {
        inner.try_enter().map(drop).map_err(std::io::Error::other)
    }

    let world = World::allowing(0);
    assert!(world.run(outer(&world.sentinel.resource("r"))).await.is_err());
    let total = world.sentinel.resource("outer").stats().total;
    assert_eq!((total.cancelled, total.errors), (1, 0));
}

#[tokio::test]
async fn an_error_that_drops_a_nested_block_is_a_failure() {
    struct AppError;
    impl From<Blocked> for AppError {
        fn from(_: Blocked) -> Self {
            Self
        }
    }
    #[sentinel_resource(name = "outer")]
    async fn outer(inner: &Resource) -> Result<(), AppError> {
        Ok(inner.try_enter().map(drop)?)
    }

    let world = World::allowing(0);
    assert!(world.run(outer(&world.sentinel.resource("r"))).await.is_err());
    let total = world.sentinel.resource("outer").stats().total;
    assert_eq!((total.cancelled, total.errors), (0, 1));
}
