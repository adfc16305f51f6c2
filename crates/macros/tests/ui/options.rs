use tower_sentinel::sentinel_resource;

#[sentinel_resource(nmae = "a")]
fn unknown() {}

#[sentinel_resource(blockHandler = busy)]
fn java() {}

#[sentinel_resource("orders")]
fn bare_name() {}

#[sentinel_resource(name = "a", name = "b")]
fn twice() {}

#[sentinel_resource(name = "")]
fn blank() {}

#[sentinel_resource(block_handler = "busy")]
fn quoted() {}

#[sentinel_resource(fallback)]
fn no_value() {}

#[sentinel_resource(inbound = true)]
fn flag_with_value() {}

#[sentinel_resource(args = id)]
fn no_list(_id: u32) {}

#[sentinel_resource(fallback_args(id))]
fn no_fallback(_id: u32) {}

#[sentinel_resource(timeout = 500)]
async fn bare_number() {}

#[sentinel_resource(timeout = LIMIT)]
fn sync_timeout() {}

#[sentinel_resource(blocking)]
async fn async_blocking() {}

fn main() {
    // The function is still there, so one mistake is one error.
    unknown();
}
