//! What an operator should know before a change.

use std::{collections::HashSet, sync::Arc, time::Duration};

use futures::future::join_all;
use tokio::{task::spawn_blocking, time::timeout};
use tower_sentinel_config::{Inspection, RuleSink, failures};
use tower_sentinel_core::Rules;

use super::{Store, difference::changed_kinds};
use crate::problem::Problem;

const INSPECTION_DEADLINE: Duration = Duration::from_secs(3);

impl Store {
    /// Why sources cannot be reloaded or saved to just now.
    pub(crate) async fn problems(&self) -> Vec<String> {
        let mut problems: Vec<_> = failures(&self.sentinel).iter().map(ToString::to_string).collect();
        problems.extend(join_all(self.sinks.iter().map(inspect)).await.into_iter().filter_map(Result::err));
        problems.sort();
        problems.dedup();
        problems
    }

    /// What replacing the rules by `new` would do beside that.
    pub(crate) async fn consequences(&self, new: Rules) -> Result<Vec<String>, Problem> {
        let sentinel = self.sentinel.clone();
        let compare = move || {
            let old = sentinel.rules();
            (changed_kinds(&old, &new), orphans(&old, &new))
        };
        let (changed, mut consequences) = spawn_blocking(compare).await?;
        let written = self.sinks.iter().filter(|sink| sink.kinds().iter().any(|kind| changed.contains(kind)));
        if join_all(written.map(inspect)).await.iter().flatten().any(|inspection| inspection.has_comments) {
            consequences.push("Saving rewrites the rule source, and its comments will be lost.".into());
        }
        Ok(consequences)
    }
}

async fn inspect(sink: &Arc<dyn RuleSink>) -> Result<Inspection, String> {
    let inspection = timeout(INSPECTION_DEADLINE, sink.inspect()).await.map_err(|_| "a rule source does not answer")?;
    inspection.map_err(|error| error.to_string())
}

/// The rules that would name an API group that is gone.
fn orphans(old: &Rules, new: &Rules) -> Vec<String> {
    let mut gone: HashSet<_> = old.api_groups.iter().map(|group| &*group.name).collect();
    new.api_groups.iter().for_each(|group| _ = gone.remove(&*group.name));
    let orphans = new.iter().filter(|rule| rule.resource().is_some_and(|name| gone.contains(name)));
    orphans.take(10).map(|rule| format!("This would lose its API group, and stop applying: {rule}.")).collect()
}
