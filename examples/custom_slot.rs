//! A check of your own in the slot chain: exports share a budget of memory, which no built-in rule could express.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use tower_sentinel::{CallInfo, Exit, Refusal, Rules, Sentinel, Slot, Stage, rules::FlowRule};

struct MemoryBudget {
    free_megabytes: AtomicU32,
}

impl Slot for MemoryBudget {
    /// The megabytes that the call has reserved.
    type Hold = u32;

    fn check(&self, call: &CallInfo<'_>) -> Result<u32, Refusal> {
        // A slot sees every resource, so it picks its own.
        if !call.resource().starts_with("export:") {
            return Ok(0);
        }
        let size = call.args().first().and_then(|size| size.as_str()?.parse().ok());
        let size = size.ok_or(Refusal::new("an export must state its size"))?;
        // Checking and reserving are one step, so that racing calls cannot overshoot.
        match self.free_megabytes.fetch_update(Relaxed, Relaxed, |free| free.checked_sub(size)) {
            Ok(_) => Ok(size),
            Err(_) => Err(Refusal::new("there is not enough memory")),
        }
    }

    /// A later slot refused the call.
    fn undo(&self, size: u32) {
        self.free_megabytes.fetch_add(size, Relaxed);
    }

    fn exit(&self, size: u32, _: &CallInfo<'_>, _: &Exit) {
        self.free_megabytes.fetch_add(size, Relaxed);
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let budget = MemoryBudget { free_megabytes: 1000.into() };
    let sentinel = Sentinel::builder().slot(Stage::Flow.order() - 1, budget).build();
    sentinel.load_rules(Rules::new().with(FlowRule::concurrency("export:pdf", 1)))?;

    let export = |resource, megabytes: u32| {
        let entry = sentinel.call(resource).arg(megabytes).try_enter();
        let answer = entry.as_ref().map_or_else(ToString::to_string, |_| "started".into());
        println!("{resource}, {megabytes} MB: {answer}");
        entry.ok()
    };
    let first = export("export:pdf", 600);
    export("export:csv", 600); // over the budget
    export("export:pdf", 400); // within it, but the flow rule refuses, and the 400 MB go back
    let _second = export("export:csv", 400);
    drop(first);
    export("export:csv", 600);
    Ok(())
}
