//! Turns each record into a call of the real engine.

use std::sync::OnceLock;

use http::request::Parts;
use tower_sentinel_core::{
    Arg, Call, GatewayRequest, ManualClock, Origin, Rules, Sentinel, SystemSample,
    rules::{KeySource, RuleError},
};
use tower_sentinel_layer::adapter::key_in;

use super::{
    counters::Counters,
    log::Request,
    record::{Record, Subject},
    routes::Routes,
    timeline::{Decision, Run, Timeline},
};

pub(super) struct Player {
    pub(super) sentinel: Sentinel,
    pub(super) routes: Routes,
    pub(super) counters: Counters,
    timeline: Timeline,
    /// Room for the rules that a call is under.
    under: Vec<(usize, usize)>,
}

impl Player {
    pub(super) fn new(rules: Rules, routes: Routes) -> Result<Self, RuleError> {
        let clock = ManualClock::new();
        // This machine's load says nothing of the recorded one's. No decision reads the origins' statistics.
        let builder = Sentinel::builder().clock(clock.clone()).system_sampler(SystemSample::default).max_origins(0);
        let sentinel = builder.build();
        sentinel.load_rules(rules)?;
        Ok(Self { sentinel, routes, counters: Counters::default(), timeline: Timeline::new(clock), under: Vec::new() })
    }

    /// `number` is the record's place in the input.
    pub(super) fn play(&mut self, number: u64, mut record: Record) -> Result<Decision, String> {
        let Self { sentinel, routes, counters, timeline, under } = self;
        timeline.advance_to(record.at);
        let (origin, run) = (record.origin.as_ref(), Run { number, rt: record.rt, failed: record.failed });
        let decision = match &mut record.subject {
            Subject::Traced(traced) => {
                let row = counters.row(sentinel, &traced.resource);
                let mut call = traced.describe(from(origin, sentinel.call(&traced.resource)));
                counters.rules.find(&mut call, under);
                let decision = timeline.follow(call.admit(), run)?;
                counters.count_on(row, &[], under, &decision);
                decision
            }
            Subject::Request(request) => {
                let (route, args) = routes.name(request);
                let row = counters.row(sentinel, route);
                let keys = LoggedKeys { request, client: origin, head: OnceLock::new() };
                let call = from(origin, counters.rows[row].resource.call()).own_entrance().inbound().args(args);
                let mut call = call.request(&keys);
                call.add_method(&request.method, route);
                if call.needs_path() {
                    call.add_path(request.path());
                }
                let rows: Vec<_> = call.resources().skip(1).map(|name| counters.row(sentinel, name)).collect();
                counters.rules.find(&mut call, under);
                let decision = timeline.follow(call.admit(), run)?;
                counters.count_on(row, &rows, under, &decision);
                decision
            }
        };
        counters.count(timeline.now(), &record, &decision);
        Ok(decision)
    }
}

fn from<'a>(origin: Option<&Origin>, call: Call<'a>) -> Call<'a> {
    origin.into_iter().fold(call, Call::origin)
}

/// A logged request, whose head is made only if a gateway rule reads it.
struct LoggedKeys<'a> {
    request: &'a Request,
    client: Option<&'a Origin>,
    head: OnceLock<Parts>,
}

impl GatewayRequest for LoggedKeys<'_> {
    fn value(&self, source: &KeySource) -> Arg<'_> {
        match source {
            // As in the Layer, callers with no address share one limit.
            KeySource::ClientIp => self.client.map_or_else(|| "unknown".into(), Arg::from),
            _ => key_in(self.head.get_or_init(|| self.request.head()), source),
        }
    }
}
