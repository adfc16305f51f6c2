use tower_sentinel::sentinel_resource;

#[sentinel_resource]
struct NotAFunction {}

trait Store {
    #[sentinel_resource]
    fn get(&self);
}

#[sentinel_resource]
const fn constant() {}

#[sentinel_resource]
fn endless() -> ! {
    panic!()
}

#[sentinel_resource]
fn makes_a_future() -> impl Future<Output = u32> {
    std::future::ready(1)
}

fn main() {}
