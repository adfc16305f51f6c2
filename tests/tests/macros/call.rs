//! The options that describe the call: `args`, `count`, `origin`, `inbound`, `prioritized` and `resource_type`.

use std::time::Duration;

use futures::poll;
use tower_sentinel::{
    BlockKind, Blocked, ResourceType, Rules,
    rules::{AuthorityRule, KeyedLimit, ParamFlowRule, SystemRule},
    sentinel_resource,
};

use crate::{Ticket, World};

#[tokio::test]
async fn args_are_limited_by_value_in_the_order_listed() {
    #[sentinel_resource(name = "r", args(user, ticket.0))]
    async fn redeem(ticket: Ticket, user: String) -> Result<(Ticket, String), Blocked> {
        Ok((ticket, user))
    }

    let world = World::new(Rules::new().with(ParamFlowRule::new("r", 1, KeyedLimit::qps(1))));
    let redeem = |ticket, user: &str| world.run(redeem(Ticket(ticket), user.into()));
    assert!(redeem(1, "ann").await.is_ok());
    assert!(redeem(2, "ann").await.is_ok());
    assert_eq!(redeem(1, "bob").await.unwrap_err().kind(), BlockKind::ParamFlow);
}

#[test]
fn count_takes_that_much_of_the_limit() {
    #[sentinel_resource(name = "r", count = items.len())]
    fn send(items: Vec<u8>) -> Result<Vec<u8>, Blocked> {
        Ok(items)
    }

    let world = World::allowing(5);
    assert_eq!([3, 3, 2, 1].map(|size| world.sync(|| send(vec![0; size])).is_ok()), [true, false, true, false]);
}

#[test]
fn a_count_that_does_not_fit_is_over_any_limit() {
    #[sentinel_resource(name = "r", count = size)]
    fn send(size: i64) -> Result<(), Blocked> {
        Ok(())
    }

    let world = World::allowing(1000);
    assert_eq!([1 << 32, -1, 1].map(|size| world.sync(|| send(size)).is_ok()), [false, false, true]);
}

#[test]
fn origin_names_the_caller() {
    #[sentinel_resource(name = "r", origin = tenant)]
    fn export(tenant: &str) -> Result<(), Blocked> {
        Ok(())
    }

    let world = World::new(Rules::new().with(AuthorityRule::allow("r", ["acme"])));
    assert!(world.sync(|| export("acme")).is_ok());
    assert_eq!(world.sync(|| export("other")).unwrap_err().kind(), BlockKind::Authority);
}

#[test]
fn only_an_inbound_function_is_under_system_rules() {
    #[sentinel_resource(inbound)]
    fn inbound() -> Result<(), Blocked> {
        Ok(())
    }
    #[sentinel_resource]
    fn outbound() -> Result<(), Blocked> {
        Ok(())
    }

    let world = World::new(Rules::new().with(SystemRule::new().qps(1)));
    assert!(world.sync(inbound).is_ok());
    assert_eq!(world.sync(inbound).unwrap_err().kind(), BlockKind::System);
    assert!(world.sync(outbound).is_ok());
}

#[tokio::test]
async fn a_prioritized_call_waits_for_the_next_bucket() {
    #[sentinel_resource(name = "r", prioritized)]
    async fn urgent() -> Result<(), Blocked> {
        Ok(())
    }
    #[sentinel_resource(name = "r", prioritized = is_vip)]
    async fn maybe(is_vip: bool) -> Result<(), Blocked> {
        Ok(())
    }

    let world = World::allowing(2);
    for _ in 0..2 {
        world.run(maybe(false)).await.unwrap();
    }
    world.clock.advance(Duration::from_millis(700));
    assert!(world.run(maybe(false)).await.is_err());
    let (mut first, mut second) = (Box::pin(world.run(urgent())), Box::pin(world.run(maybe(true))));
    assert!(poll!(&mut first).is_pending() && poll!(&mut second).is_pending());
    world.clock.advance(Duration::from_millis(300));
    assert!(first.await.is_ok() && second.await.is_ok());
}

#[test]
fn resource_type_is_shown() {
    #[sentinel_resource(name = "r", resource_type = ResourceType::Database)]
    fn query() -> Result<(), Blocked> {
        Ok(())
    }

    let world = World::open();
    world.sync(query).unwrap();
    assert_eq!(world.sentinel.resource("r").resource_type(), ResourceType::Database);
}

#[tokio::test]
async fn a_tier_picks_the_threshold() {
    #[sentinel_resource(name = "r", origin = "acme", tier = plan)]
    async fn export(plan: String) -> Result<String, Blocked> {
        Ok(plan)
    }

    let world = World::new(Rules::new().with(tower_sentinel::rules::FlowRule::qps("r", 0).per_origin().tier("pro", 1)));
    for (plan, passes) in [("free", false), ("pro", true), ("pro", false)] {
        assert_eq!(world.run(export(plan.into())).await.is_ok(), passes);
    }
}
