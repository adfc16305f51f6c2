//! Which `Sentinel` a function uses, what it inherits, and the options `sentinel` and `crate`.

use std::{fs, sync::Arc};

use tempfile::NamedTempFile;
use tower_sentinel::{Blocked, Context, Rules, Sentinel, rules::FlowRule, sentinel_resource};

use crate::World;

#[sentinel_resource(name = "r")]
async fn inner() -> Result<Option<String>, Blocked> {
    tokio::task::yield_now().await;
    Ok(Context::current().origin().map(|origin| origin.as_str().to_owned()))
}

#[tokio::test]
async fn one_function_follows_the_sentinel_of_each_context() {
    let (closed, open) = (World::allowing(0), World::open());
    for _ in 0..3 {
        assert!(closed.run(inner()).await.is_err());
        assert!(open.run(inner()).await.is_ok());
    }
    assert_eq!((closed.total().blocked, open.total().passed), (3, 3));
}

#[tokio::test]
async fn a_function_follows_a_reload() {
    let world = World::open();
    assert!(world.run(inner()).await.is_ok());
    world.sentinel.load_rules(Rules::new().with(FlowRule::qps("r", 0))).unwrap();
    assert!(world.run(inner()).await.is_err());
}

/// This is the only test that touches the global `Sentinel`.
#[test]
fn outside_any_context_the_global_is_used_with_one_warning_while_it_has_no_rules() {
    #[sentinel_resource(name = "r")]
    fn alone() -> Result<(), Blocked> {
        Ok(())
    }

    let _other = World::allowing(0);
    let log = NamedTempFile::new().unwrap();
    let subscriber = tracing_subscriber::fmt().with_writer(log.reopen().unwrap()).finish();
    tracing::subscriber::with_default(subscriber, || (0..3).for_each(|_| alone().unwrap()));
    assert_eq!(fs::read_to_string(log).unwrap().matches("the global Sentinel, which has no rules").count(), 1);

    Sentinel::global().load_rules(Rules::new().with(FlowRule::qps("r", 0))).unwrap();
    assert!(alone().is_err());
}

#[tokio::test]
async fn a_nested_call_has_the_origin_and_entrance_of_its_caller() {
    #[sentinel_resource(name = "outer")]
    async fn outer() -> Result<Option<String>, Blocked> {
        tokio::task::yield_now().await;
        inner().await
    }

    let world = World::new(Rules::new().with(FlowRule::qps("r", 0).chain("closed")));
    let through = |entrance| world.sentinel.context(entrance).with_origin("web").scope(outer());
    assert_eq!(through("open").await.unwrap().as_deref(), Some("web"));
    assert_eq!(through("closed").await.unwrap_err().resource(), "r");

    let tree = world.sentinel.call_tree();
    let entrance = tree.children.iter().find(|entrance| entrance.name == "open").unwrap();
    assert_eq!((&*entrance.children[0].name, &*entrance.children[0].children[0].name), ("outer", "r"));
}

#[tokio::test]
async fn the_sentinel_option_overrides_the_context() {
    struct Client {
        sentinel: Sentinel,
    }
    impl Client {
        #[sentinel_resource(name = "r", sentinel = self.sentinel)]
        async fn field(&mut self) -> Result<(), Blocked> {
            Ok(())
        }
    }
    #[sentinel_resource(name = "r", sentinel = shared)]
    fn argument(shared: &Arc<Sentinel>) -> Result<(), Blocked> {
        Ok(())
    }

    let (closed, open) = (World::allowing(0), World::open());
    assert!(open.run(Client { sentinel: closed.sentinel.clone() }.field()).await.is_err());
    assert!(open.sync(|| argument(&Arc::new(closed.sentinel.clone()))).is_err());
    assert_eq!((closed.total().blocked, open.total().passed), (2, 0));
}

#[test]
fn the_crate_option_finds_a_renamed_crate() {
    #[no_implicit_prelude]
    mod renamed {
        use ::tower_sentinel as guard;

        #[guard::sentinel_resource(name = "r", crate = guard)]
        pub(super) fn call() -> ::core::result::Result<(), guard::Blocked> {
            ::core::result::Result::Ok(())
        }
    }

    assert!(World::allowing(0).sync(renamed::call).is_err());
}
