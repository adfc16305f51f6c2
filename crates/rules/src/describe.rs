//! A rule in one line of plain words.

use std::{
    fmt::{self, Formatter},
    time::Duration,
};

use super::{
    Access, AuthorityRule, ClusterConfig, Counts, DegradeRule, FlowRule, Grade, KeySource, KeyedLimit, LimitApp,
    ParamItem, Rule, Strategy, SystemRule, ThresholdType, Trip, ValueMatch, error::Quoted,
};

/// The most names of one list that a line shows.
const SHOWN: usize = 5;

/// One line, such as `flow rule on "orders": 100 per 1s`. Names are quoted and escaped. The wording may change.
impl fmt::Display for Rule {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}{} rule", if self.is_shadow() { "shadow " } else { "" }, self.kind())?;
        if let Some(resource) = self.resource() {
            write!(f, " on {}{}", if self.is_regex() { "pattern " } else { "" }, Quoted(resource))?;
        }
        write!(f, ": {}", self.summary())?;
        self.id().map_or(Ok(()), |id| write!(f, " (id {})", Quoted(id)))
    }
}

impl Rule {
    /// What the rule does, without its kind, resource or id: `100 per 1s`. The wording may change.
    pub fn summary(&self) -> impl fmt::Display {
        fmt::from_fn(move |f| match self {
            Self::Flow(rule) => flow(f, rule),
            Self::Degrade(rule) => degrade(f, rule),
            Self::Authority(rule) => authority(f, rule),
            Self::System(rule) => system(f, rule),
            Self::ParamFlow(rule) => keyed(f, &rule.limit, &format!(" for each value of argument {}", rule.index)),
            Self::GatewayFlow(rule) => keyed(f, &rule.limit, &rule.key.as_ref().map(key).unwrap_or_default()),
            Self::ApiGroup(group) => list(f, group.paths.iter().map(|path| path.text())),
        })
    }
}

fn flow(f: &mut Formatter<'_>, rule: &FlowRule) -> fmt::Result {
    if rule.adaptive {
        return f.write_str("as many at once as it can serve");
    }
    let count =
        fmt::from_fn(|f| write!(f, "{}{}", rule.count, if rule.counts == Counts::Calls { " calls" } else { "" }));
    match rule.period {
        Some(period) => write!(f, "{count} per {}", period.as_str())?,
        None => threshold(f, count, rule.grade, rule.interval)?,
    }
    match &rule.limit_app {
        LimitApp::Default => {}
        LimitApp::Other => f.write_str(" for each other origin")?,
        LimitApp::Origin(origin) => write!(f, " for origin {}", Quoted(origin))?,
    }
    match &rule.strategy {
        Strategy::Direct => {}
        Strategy::Relate(resource) => write!(f, ", measured on {}", Quoted(resource))?,
        Strategy::Chain(entrance) => write!(f, ", through {}", Quoted(entrance))?,
    }
    for (tier, count) in rule.tiers.iter().take(SHOWN) {
        write!(f, ", {count} in tier {}", Quoted(tier))?;
    }
    if let Some(memory) = rule.memory {
        let [low, high] = [memory.low, memory.high].map(|mark| (mark * 1000.0).round() / 10.0);
        write!(f, ", falling to {} as memory fills from {low}% to {high}%", memory.count)?;
    }
    if let Some(max_wait) = rule.queue {
        write!(f, ", queued for up to {max_wait:?}")?;
    }
    if let Some(period) = rule.warm_up {
        write!(f, ", warming up over {period:?}")?;
    }
    shaping(f, rule.pace, rule.cluster.as_ref())
}

fn degrade(f: &mut Formatter<'_>, rule: &DegradeRule) -> fmt::Result {
    let share = |ratio: f64| if ratio < 1.0 { format!("over {}% of", (ratio * 100.0) as f32) } else { "all".into() };
    write!(f, "opens for {:?} when ", rule.open_for)?;
    match rule.trip {
        Trip::SlowRatio { max_rt, ratio } => write!(f, "{} calls take more than {max_rt:?}", share(ratio)),
        Trip::ErrorRatio(ratio) => write!(f, "{} calls fail", share(ratio)),
        Trip::ErrorCount(count) => write!(f, "over {count} calls fail"),
    }?;
    write!(f, ", given {} or more in {:?}", rule.min_calls, rule.interval)
}

fn authority(f: &mut Formatter<'_>, rule: &AuthorityRule) -> fmt::Result {
    f.write_str(if rule.access == Access::Allow { "allows only " } else { "denies " })?;
    list(f, rule.origins.iter().map(String::as_str))
}

fn system(f: &mut Formatter<'_>, rule: &SystemRule) -> fmt::Result {
    let limits = [
        rule.qps.map(|qps| format!("{qps} per 1s")),
        rule.max_thread.map(|count| format!("{count} running")),
        rule.avg_rt.map(|limit| format!("mean response time {limit:?}")),
        rule.load.map(|load| format!("load {load}")),
        rule.cpu.map(|cpu| format!("CPU usage {cpu}")),
        rule.adaptive.then(|| "adaptive".to_owned()),
    ];
    let limits = limits.into_iter().flatten().collect::<Vec<_>>().join(", ");
    f.write_str(if limits.is_empty() { "no limit" } else { &limits })
}

fn key(item: &ParamItem) -> String {
    let source = match &item.source {
        KeySource::ClientIp => "client address".to_owned(),
        KeySource::Host => "host".to_owned(),
        KeySource::Header(name) => format!("value of header {}", Quoted(name)),
        KeySource::Query(name) => format!("value of query parameter {}", Quoted(name)),
        KeySource::Cookie(name) => format!("value of cookie {}", Quoted(name)),
    };
    let Some(pattern) = &item.pattern else { return format!(" for each {source}") };
    let test = match pattern {
        ValueMatch::Exact(_) => "is",
        ValueMatch::Prefix(_) => "starts with",
        ValueMatch::Regex(_) => "matches",
        ValueMatch::Contains(_) => "contains",
    };
    format!(" for each {source} that {test} {}", Quoted(pattern.text()))
}

fn keyed(f: &mut Formatter<'_>, limit: &KeyedLimit, key: &str) -> fmt::Result {
    threshold(f, limit.count, limit.grade, limit.interval)?;
    f.write_str(key)?;
    if limit.burst > 0 {
        write!(f, ", burst {}", limit.burst)?;
    }
    match limit.items.len() {
        0 => {}
        1 => f.write_str(", 1 exception")?,
        items => write!(f, ", {items} exceptions")?,
    }
    shaping(f, limit.pace, limit.cluster.as_ref())
}

fn threshold(f: &mut Formatter<'_>, count: impl fmt::Display, grade: Grade, interval: Duration) -> fmt::Result {
    match grade {
        Grade::Concurrency => write!(f, "{count} at once"),
        Grade::Qps => write!(f, "{count} per {interval:?}"),
    }
}

fn shaping(f: &mut Formatter<'_>, pace: Option<Duration>, cluster: Option<&ClusterConfig>) -> fmt::Result {
    if let Some(max_wait) = pace {
        write!(f, ", paced with waits up to {max_wait:?}")?;
    }
    f.write_str(match cluster.map(|config| config.threshold) {
        None => "",
        Some(ThresholdType::Total) => ", across the fleet",
        Some(ThresholdType::PerReplica) => ", times the replicas, across the fleet",
    })
}

fn list<'a>(f: &mut Formatter<'_>, names: impl ExactSizeIterator<Item = &'a str>) -> fmt::Result {
    let more = names.len().saturating_sub(SHOWN);
    f.write_str(&names.take(SHOWN).map(|name| Quoted(name).to_string()).collect::<Vec<_>>().join(", "))?;
    if more > 0 { write!(f, " and {more} more") } else { Ok(()) }
}
