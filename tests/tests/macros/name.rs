use tower_sentinel::{Blocked, sentinel_resource};

use crate::World;

type Reply = Result<(), Blocked>;

fn names(world: &World) -> Vec<String> {
    let mut names: Vec<_> = world.sentinel.resources().iter().map(|resource| resource.name().to_owned()).collect();
    names.sort();
    names
}

#[sentinel_resource]
fn free() -> Reply {
    Ok(())
}

#[sentinel_resource]
async fn generic<T: Send>(_: T) -> Reply {
    Ok(())
}

struct Users;
struct Table<T>(T);

impl Users {
    #[sentinel_resource]
    async fn get(&self) -> Reply {
        Ok(())
    }
}

impl<T> Table<T> {
    #[sentinel_resource]
    fn get(&self) -> Reply {
        Ok(())
    }
}

trait Store<K> {
    fn put(&self) -> Reply;

    #[sentinel_resource]
    fn provided(&self) -> Reply {
        Ok(())
    }
}

impl<T> Store<fn(u8) -> Vec<T>> for Table<Vec<T>> {
    #[sentinel_resource]
    fn put(&self) -> Reply {
        Ok(())
    }
}

mod elsewhere {
    use super::{Reply, Store, Users, sentinel_resource};

    impl Users {
        #[sentinel_resource]
        pub(super) fn list(&self) -> Reply {
            Ok(())
        }
    }

    impl Store<u8> for Users {
        #[sentinel_resource]
        fn put(&self) -> Reply {
            Ok(())
        }
    }
}

#[tokio::test]
async fn the_default_name_is_the_functions_path_without_generics() {
    let world = World::open();
    world.sync(free).unwrap();
    world.run(generic(1)).await.unwrap();
    world.run(generic("a")).await.unwrap();
    assert_eq!(names(&world), ["macros::name::free", "macros::name::generic"]);
}

#[tokio::test]
async fn a_method_is_named_after_its_type_wherever_it_is_written() {
    let world = World::open();
    world.run(Users.get()).await.unwrap();
    let table = Table(vec![1]);
    assert!(
        world
            .sync(|| [table.get(), table.put(), Users.list(), Users.put(), Users.provided()])
            .iter()
            .all(Result::is_ok)
    );
    let expected = ["Store::provided", "Table::get", "Table::put", "Users::get", "Users::list", "Users::put"];
    assert_eq!(names(&world), expected.map(|name| format!("macros::name::{name}")));
}

#[test]
fn functions_of_one_name_share_a_limit_and_the_name_can_be_a_constant() {
    const NAME: &str = "r";
    #[sentinel_resource(name = NAME)]
    fn first() -> Reply {
        Ok(())
    }
    #[sentinel_resource(name = "r")]
    fn second() -> Reply {
        Ok(())
    }

    let world = World::allowing(1);
    assert!(world.sync(first).is_ok());
    assert!(world.sync(second).is_err());
}
