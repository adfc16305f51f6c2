use tower_sentinel::{BlockKind, Blocked, sentinel_resource};

use crate::{Fault, Ticket, World};

fn busy(ticket: Ticket, note: &str, blocked: Blocked) -> String {
    format!("{} {note} {}", ticket.0, blocked.kind())
}

async fn busy_later(ticket: Ticket, note: &str, blocked: Blocked) -> String {
    tokio::task::yield_now().await;
    busy(ticket, note, blocked)
}

#[test]
fn a_blocked_call_gives_its_arguments_and_the_block_to_the_handler() {
    #[sentinel_resource(name = "r", block_handler = busy)]
    fn serve(ticket: Ticket, note: &str) -> String {
        format!("served {ticket:?} {note}")
    }

    let world = World::allowing(1);
    assert_eq!(world.sync(|| serve(Ticket(1), "a")), "served Ticket(1) a");
    assert_eq!(world.sync(|| serve(Ticket(2), "b")), "2 b flow");
    assert_eq!((world.total().passed, world.total().blocked, world.total().errors), (1, 1, 0));
}

#[tokio::test]
async fn an_async_function_takes_a_sync_or_an_async_handler() {
    #[sentinel_resource(name = "r", block_handler = busy)]
    async fn with_sync(ticket: Ticket, note: &str) -> String {
        format!("served {ticket:?} {note}")
    }
    #[sentinel_resource(name = "r", block_handler = busy_later)]
    async fn with_async(ticket: Ticket, note: &str) -> String {
        format!("served {ticket:?} {note}")
    }

    let world = World::allowing(1);
    assert_eq!(world.run(with_async(Ticket(1), "a")).await, "served Ticket(1) a");
    assert_eq!(world.run(with_sync(Ticket(2), "b")).await, "2 b flow");
    assert_eq!(world.run(with_async(Ticket(3), "c")).await, "3 c flow");
}

#[tokio::test]
async fn a_handler_can_be_a_closure() {
    #[sentinel_resource(name = "r", block_handler = |_, blocked| blocked.kind().as_str().into())]
    async fn plain(id: u32) -> String {
        id.to_string()
    }
    #[sentinel_resource(name = "r", block_handler = async |id, _| format!("no {id}"))]
    async fn awaiting(id: u32) -> String {
        id.to_string()
    }

    let world = World::allowing(0);
    assert_eq!(world.run(plain(1)).await, "flow");
    assert_eq!(world.run(awaiting(2)).await, "no 2");
}

#[test]
fn an_argument_written_as_a_pattern_reaches_the_handler_whole() {
    struct Order {
        id: u32,
        note: &'static str,
    }
    fn busy(order: Order, pair: (u8, Ticket), _: Blocked) -> String {
        format!("{} {} {pair:?}", order.id, order.note)
    }
    #[sentinel_resource(name = "r", block_handler = busy, count = id)]
    fn place(Order { mut id, .. }: Order, _: (u8, Ticket)) -> String {
        id += 1;
        id.to_string()
    }

    let world = World::allowing(3);
    let place = || world.sync(|| place(Order { id: 2, note: "gift" }, (1, Ticket(9))));
    assert_eq!(place(), "3");
    assert_eq!(place(), "2 gift (1, Ticket(9))");
}

#[tokio::test]
async fn with_no_handler_a_block_is_the_error() {
    #[sentinel_resource(name = "r")]
    async fn own() -> Result<u32, Fault> {
        Ok(1)
    }
    #[sentinel_resource(name = "r")]
    fn erased() -> anyhow::Result<u32> {
        Ok(1)
    }

    let world = World::allowing(0);
    assert!(matches!(world.run(own()).await, Err(Fault::Busy(blocked)) if blocked.kind() == BlockKind::Flow));
    assert_eq!(world.sync(erased).unwrap_err().downcast::<Blocked>().unwrap().resource(), "r");
}
