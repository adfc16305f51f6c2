//! Patterns in a rule document that is put.

use serde_json::json;

use crate::site::{Site, answer};

#[tokio::test]
async fn a_huge_pattern_is_refused_at_its_field_with_the_limit() {
    let rules = r#"{"flow": [{"resource": "orders", "count": 1}]}"#;
    let site = Site::new(rules).await;
    let huge = json!({"flow": [{"resource": r"\w".repeat(1_500_000), "regex": true, "count": 1}]});
    let (code, problem) = answer(site.put_rules(&huge.to_string())).await;
    assert_eq!((code, &problem["field"]), (400, &json!("resource")));
    assert!(problem.to_string().contains("64 KiB"));
    site.assert_rules(rules);
}
