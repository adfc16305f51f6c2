use std::time::Duration;

use tower_sentinel::{Blocked, sentinel_resource};

struct Order;

#[sentinel_resource]
fn no_way_to_refuse() -> u32 {
    1
}

#[sentinel_resource]
async fn error_without_from() -> Result<u32, String> {
    Ok(1)
}

#[sentinel_resource(fallback = |_| Ok(0))]
fn fallback_without_from() -> Result<u32, String> {
    Ok(1)
}

#[sentinel_resource(block_handler = |_| 0, is_failure = |_| true)]
fn no_error_to_judge() -> u32 {
    1
}

#[sentinel_resource(timeout = Duration::from_secs(1))]
async fn no_way_to_time_out() -> Result<u32, Blocked> {
    Ok(1)
}

#[sentinel_resource(args(order))]
fn not_an_arg(order: Order) -> Result<u32, Blocked> {
    Ok(1)
}

#[sentinel_resource(fallback = |_, _| Ok(0), fallback_args(order))]
fn not_clone(order: Order) -> Result<u32, Blocked> {
    Ok(1)
}

fn forgets_the_block(_id: u32) -> u32 {
    0
}

#[sentinel_resource(block_handler = forgets_the_block)]
fn wrong_arguments(id: u32) -> u32 {
    id
}

async fn answers_text(_: Blocked) -> String {
    String::new()
}

#[sentinel_resource(block_handler = answers_text)]
async fn wrong_answer() -> u32 {
    1
}

#[sentinel_resource]
async fn mistake_in_the_body() -> Result<u32, Blocked> {
    Ok("one")
}

fn main() {}
