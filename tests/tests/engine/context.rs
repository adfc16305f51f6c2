//! Contexts, nested calls and the call tree.

use std::panic::{AssertUnwindSafe, catch_unwind};

use tower_sentinel::{Context, TreeNode, rules::FlowRule};

use crate::rig::*;

fn outline(node: &TreeNode) -> String {
    let children = Vec::from_iter(node.children.iter().map(outline)).join(" ");
    format!("{}:{}({children})", node.name, node.stats.total.passed).replace("()", "")
}

fn current_origin() -> Option<String> {
    Context::current().origin().map(ToString::to_string)
}

#[test]
fn nested_calls_form_a_tree_under_their_entrance() {
    let rig = Rig::new(rules![]);
    rig.context("job").in_scope(|| {
        rig.enter("outer").in_scope(|| rig.enter("middle").in_scope(|| rig.passes("db", 2)));
    });
    rig.passes("db", 1);
    let expected = "machine-root:2(job:1(outer:1(middle:1(db:2))) sentinel_default_context:1(db:1))";
    assert_eq!(outline(&rig.call_tree()), expected);
}

#[test]
fn a_resource_that_calls_itself_is_shown_once() {
    let rig = Rig::new(rules![]);
    rig.call("a").own_entrance().try_enter().unwrap().in_scope(|| rig.enter("b").in_scope(|| rig.passes("a", 1)));
    assert_eq!(outline(&rig.call_tree()), "machine-root:2(a:2(a:2(b:1)))");
}

#[test]
fn a_nested_call_inherits_the_origin_and_entrance_unless_it_names_its_own() {
    let rig = Rig::new(rules![FlowRule::qps("by-origin", 0).origin("web"), FlowRule::qps("by-door", 0).chain("route")]);
    rig.call("route").own_entrance().origin("web").try_enter().unwrap().in_scope(|| {
        assert_eq!((rig.passes("by-origin", 1), rig.passes("by-door", 1)), (0, 0));
        assert_eq!((rig.passes_from("by-origin", "batch", 1), passes(1, || rig.call("by-door").entrance("x"))), (1, 1));
    });
}

#[test]
fn a_bare_entry_sets_no_context() {
    let rig = Rig::new(rules![]);
    let _entry = rig.call("r").origin("web").try_enter().unwrap();
    assert_eq!(current_origin(), None);
}

#[test]
fn a_panic_leaves_the_outer_context_in_place() {
    let rig = Rig::new(rules![]);
    rig.context("job").with_origin("outer").in_scope(|| {
        let mut inner = rig.context("job").with_origin("inner");
        assert!(catch_unwind(AssertUnwindSafe(|| inner.in_scope(|| panic!("on purpose")))).is_err());
        assert_eq!(current_origin().unwrap(), "outer");
    });
    assert_eq!(current_origin(), None);
}

#[tokio::test]
async fn futures_that_share_a_thread_keep_their_own_contexts() {
    let rig = Rig::new(rules![]);
    let job = |origin: &'static str| {
        rig.call("r").origin(origin).run(async move {
            for _ in 0..3 {
                tokio::task::yield_now().await;
                assert_eq!(current_origin().unwrap(), origin);
            }
            Ok::<_, ()>(())
        })
    };
    tokio::try_join!(job("a"), job("b")).unwrap();
    assert_eq!(current_origin(), None);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_context_crosses_spawn_only_when_it_is_handed_over() {
    let rig = Rig::new(rules![]);
    let origins = rig.call("r").origin("web").run(async {
        let handed = Context::current().scope(async {
            drop(Context::current().sentinel().unwrap().call("mail").try_enter());
            current_origin()
        });
        tokio::try_join!(tokio::spawn(async { current_origin() }), tokio::spawn(handed))
    });
    assert_eq!(origins.await.unwrap(), (None, Some("web".into())));
    assert_eq!(outline(&rig.call_tree()), "machine-root:1(sentinel_default_context:1(r:1(mail:1)))");
}

#[test]
fn two_instances_share_neither_rules_nor_statistics() {
    let (strict, open) = (Rig::new(rules![FlowRule::qps("r", 1)]), Rig::new(rules![]));
    assert_eq!(open.enter("outer").in_scope(|| (strict.passes("r", 3), open.passes("r", 3))), (1, 3));
    assert_eq!(outline(&strict.call_tree()), "machine-root:1(sentinel_default_context:1(r:1))");
}
