//! The fields of the rule format. The reader, its spelling suggestions and the JSON Schema all work from these tables.

use super::value::Value;
use crate::RuleKind;

pub(super) struct Field {
    pub(super) name: &'static str,
    pub(super) shape: Shape,
    pub(super) absent: Absent,
    pub(super) about: &'static str,
}

pub(super) enum Shape {
    Text,
    Flag,
    Number,
    Integer,
    /// Each code's names, separated by `|`, the usual one first. A code that the field lacks has none,
    /// and one that has no number in Sentinel starts with `|`.
    Code(&'static [&'static str]),
    Object(&'static Table),
    List(&'static Table),
    /// Numbers, by names that the user chooses.
    Numbers,
}

/// What leaving a field out means.
pub(super) enum Absent {
    Refused,
    Unset,
    Means(Value),
}

/// The fields of one kind of object.
pub(super) struct Table {
    pub(super) name: &'static str,
    pub(super) fields: &'static [Field],
    /// Fields that Sentinel or its dashboard writes and that change no decision.
    pub(super) ignored: &'static [&'static str],
}

/// The fields that param flow and gateway rules spell differently.
pub(crate) struct LimitFields {
    pub(crate) interval: &'static str,
    pub(crate) burst: &'static str,
    pub(crate) max_wait: &'static str,
}

pub(crate) const PARAM_LIMIT: LimitFields =
    LimitFields { interval: "durationInSec", burst: "burstCount", max_wait: "maxQueueingTimeMs" };
pub(crate) const GATEWAY_LIMIT: LimitFields =
    LimitFields { interval: "intervalSec", burst: "burst", max_wait: "maxQueueingTimeoutMs" };

/// What the dashboard adds to a stored rule of any kind.
pub(super) const DASHBOARD: &[&str] = &["id", "app", "ip", "port", "gmtCreate", "gmtModified", "@type"];

pub(super) fn table(kind: RuleKind) -> &'static Table {
    match kind {
        RuleKind::Flow => &FLOW,
        RuleKind::Degrade => &DEGRADE,
        RuleKind::Authority => &AUTHORITY,
        RuleKind::System => &SYSTEM,
        RuleKind::ParamFlow => &PARAM_FLOW,
        RuleKind::GatewayFlow => &GATEWAY_FLOW,
        RuleKind::ApiGroup => &API_GROUP,
    }
}

/// Whether two names differ only in case and in how their words are separated.
pub(crate) fn same_name(one: &str, other: &str) -> bool {
    letters(one).eq(letters(other))
}

pub(super) fn letters(name: &str) -> impl Iterator<Item = char> {
    name.chars().filter(|c| !matches!(c, '_' | '-') && !c.is_whitespace()).map(|c| c.to_ascii_lowercase())
}

impl Table {
    pub(super) fn position(&self, key: &str) -> Option<usize> {
        let names = || self.fields.iter().map(|field| field.name);
        names().position(|name| name == key).or_else(|| names().position(|name| same_name(name, key)))
    }

    pub(super) fn field(&self, key: &str) -> Option<&'static Field> {
        self.position(key).map(|index| &self.fields[index])
    }
}

const fn required(name: &'static str, shape: Shape, about: &'static str) -> Field {
    Field { name, shape, absent: Absent::Refused, about }
}

const fn optional(name: &'static str, shape: Shape, about: &'static str) -> Field {
    Field { name, shape, absent: Absent::Unset, about }
}

const fn flag(name: &'static str, default: bool, about: &'static str) -> Field {
    Field { name, shape: Shape::Flag, absent: Absent::Means(Value::Flag(default)), about }
}

const fn integer(name: &'static str, default: i128, about: &'static str) -> Field {
    Field { name, shape: Shape::Integer, absent: Absent::Means(Value::Integer(default)), about }
}

const fn number(name: &'static str, default: i128, about: &'static str) -> Field {
    Field { name, shape: Shape::Number, absent: Absent::Means(Value::Integer(default)), about }
}

const fn code(name: &'static str, names: &'static [&'static str], default: i128, about: &'static str) -> Field {
    Field { name, shape: Shape::Code(names), absent: Absent::Means(Value::Integer(default)), about }
}

const RESOURCE: Field = required("resource", Shape::Text, "The resource's name, such as /users/{id}.");
const REGEX: Field = flag("regex", false, "Reads resource as a regular expression over whole names.");
const ID: Field = optional("id", Shape::Text, "A label for logs and reports.");
const SHADOW: Field = flag("shadow", false, "Refuses nothing, and reports what the rule would have refused.");
const COUNT: Field = required("count", Shape::Number, "The threshold.");
const GRADE: Field = code("grade", &["concurrency|thread|threads", "qps"], 1, "What count limits.");
const CLUSTER_MODE: Field = flag("clusterMode", false, "Shares the limit across a fleet.");
const CLUSTER_CONFIG: Field = optional("clusterConfig", Shape::Object(&CLUSTER), "How a fleet shares the limit.");
const IDLE_LIMIT_APP: Field = optional("limitApp", Shape::Text, "Has no effect on this kind of rule.");
const ITEMS: Field = optional("paramFlowItemList", Shape::List(&ITEM), "The thresholds of particular values.");
const REJECT: &str = "reject|default|fast-fail";
const PACE: &str = "pace|pacing|rate-limiter|throttling|queue";
const KEYED_BEHAVIOR: Field = code("controlBehavior", &[REJECT, "", PACE], 0, "A token bucket, or even spacing.");
const INTERVAL_ABOUT: &str = "The seconds that count is per.";
const BURST_ABOUT: &str = "The tokens that a bucket holds beyond count.";
const MAX_WAIT_ABOUT: &str = "The longest wait of a paced or queued call, in milliseconds.";

#[rustfmt::skip]
static FLOW: Table = Table { name: "flow", ignored: &[], fields: &[
    RESOURCE, COUNT, GRADE, REGEX, ID, SHADOW, CLUSTER_MODE, CLUSTER_CONFIG,
    optional("limitApp", Shape::Text, "default for all callers together, other for each origin, or one origin."),
    code("strategy", &["direct", "relate|related", "chain"], 0, "The traffic that the rule measures."),
    optional("refResource", Shape::Text, "The related resource, or the entrance of a chain."),
    code("controlBehavior", &[REJECT, "warm-up", "pace|pacing|rate-limiter|throttling",
        "warm-up-pace|warm-up-pacing|warm-up-rate-limiter", "|queue"], 0,
        "How calls are shaped. A concurrency limit can queue; for a rate, that means pace."),
    integer("warmUpPeriodSec", 10, "The seconds from a third of count to all of it."),
    integer("maxQueueingTimeMs", 500, MAX_WAIT_ABOUT),
    integer("statIntervalMs", 1000, "The milliseconds that count is per."),
    optional("sampleCount", Shape::Integer, "The buckets in the window: 2 up to a second and 20 beyond, by default."),
    optional("tiers", Shape::Numbers, "The threshold of each tier, in place of count."),
    code("counts", &["cost", "calls"], 0, "What a call uses of the limit: its cost, or one."),
    optional("period", Shape::Code(&["|day", "|month"]), "Makes count a limit for each day or month of the UTC calendar."),
    flag("adaptive", false, "Finds the resource's own limit on concurrency, in place of count."),
    optional("memory", Shape::Object(&MEMORY), "Lowers the threshold as the container's memory fills."),
]};

#[rustfmt::skip]
static MEMORY: Table = Table { name: "memory", ignored: &[], fields: &[
    required("low", Shape::Number, "The share of memory in use, from 0 to 1, at which the threshold starts to fall."),
    required("high", Shape::Number, "The share at which it stops falling."),
    required("count", Shape::Number, "The threshold from there on."),
]};

#[rustfmt::skip]
static DEGRADE: Table = Table { name: "degrade", ignored: &["passCount", "cut"], fields: &[
    RESOURCE, REGEX, ID, SHADOW, IDLE_LIMIT_APP,
    code("grade", &["slow-ratio|slow-request-ratio|rt", "error-ratio|exception-ratio", "error-count|exception-count"],
        0, "What opens the breaker."),
    required("count", Shape::Number, "By grade: the longest acceptable milliseconds, a ratio, or a number of errors."),
    required("timeWindow", Shape::Number, "The seconds that the breaker stays open."),
    number("slowRatioThreshold", 1, "The share of slow calls that opens the breaker, from 0 to 1."),
    integer("minRequestAmount", 5, "The calls that a window needs before it can open the breaker."),
    integer("statIntervalMs", 1000, "The window in which calls are counted, in milliseconds."),
    integer("probeNum", 1, "The probes that must succeed to close the breaker."),
]};

#[rustfmt::skip]
static AUTHORITY: Table = Table { name: "authority", ignored: &[], fields: &[
    RESOURCE, REGEX, ID, SHADOW,
    required("limitApp", Shape::Text, "The origins, separated by commas."),
    code("strategy", &["allow|white|white-list|allow-list", "deny|black|black-list|deny-list"], 0,
        "What being listed means."),
]};

#[rustfmt::skip]
static SYSTEM: Table = Table { name: "system", ignored: &["regex"], fields: &[
    ID, SHADOW, IDLE_LIMIT_APP,
    optional("resource", Shape::Text, "Has no effect on this kind of rule."),
    number("qps", -1, "The most inbound calls a second."),
    integer("maxThread", -1, "A call is refused while more than this many others are running."),
    integer("avgRt", -1, "The highest mean response time, in milliseconds."),
    number("highestSystemLoad", -1, "The load average above which calls beyond capacity are refused."),
    number("highestCpuUsage", -1, "The highest CPU usage, from 0 to 1."),
    flag("adaptive", false, "Sheds load when the service is overloaded, with no threshold to tune."),
]};

#[rustfmt::skip]
static PARAM_FLOW: Table = Table { name: "param-flow", ignored: &["hotItems"], fields: &[
    RESOURCE, COUNT, GRADE, REGEX, ID, SHADOW, IDLE_LIMIT_APP, KEYED_BEHAVIOR, ITEMS, CLUSTER_MODE, CLUSTER_CONFIG,
    required("paramIdx", Shape::Integer, "The argument's position, from 0; -1 is the last."),
    integer(PARAM_LIMIT.interval, 1, INTERVAL_ABOUT),
    integer(PARAM_LIMIT.burst, 0, BURST_ABOUT),
    integer(PARAM_LIMIT.max_wait, 0, MAX_WAIT_ABOUT),
]};

#[rustfmt::skip]
static GATEWAY_FLOW: Table = Table { name: "gw-flow", ignored: &[], fields: &[
    COUNT, GRADE, ID, SHADOW, KEYED_BEHAVIOR, ITEMS, CLUSTER_MODE, CLUSTER_CONFIG,
    required("resource", Shape::Text, "The route id or the API group's name."),
    code("resourceMode", &["route|route-id", "api-group|custom-api-name"], 0, "Which of the two resource is."),
    optional("paramItem", Shape::Object(&PARAM_ITEM), "The part of the request that has a limit for each value."),
    integer(GATEWAY_LIMIT.interval, 1, INTERVAL_ABOUT),
    integer(GATEWAY_LIMIT.burst, 0, BURST_ABOUT),
    integer(GATEWAY_LIMIT.max_wait, 500, MAX_WAIT_ABOUT),
    integer("interval", 1, "The dashboard's form of intervalSec, in intervalUnit."),
    code("intervalUnit", &["second|seconds", "minute|minutes", "hour|hours", "day|days"], 0, "The unit of interval."),
]};

#[rustfmt::skip]
static API_GROUP: Table = Table { name: "gw-api-group", ignored: &[], fields: &[
    required("apiName", Shape::Text, "The group's name, which gateway rules use as their resource."),
    required("predicateItems", Shape::List(&PREDICATE), "A request is in the group if any of these matches its path."),
]};

#[rustfmt::skip]
static PREDICATE: Table = Table { name: "predicateItem", ignored: &[], fields: &[
    optional("pattern", Shape::Text, "A path, an Ant pattern or a regular expression."),
    code("matchStrategy", &["exact", "ant|prefix", "regex"], 0, "How pattern is read."),
    optional("items", Shape::List(&PREDICATE), "More tests, any of which may match."),
]};

#[rustfmt::skip]
static PARAM_ITEM: Table = Table { name: "paramItem", ignored: &["index"], fields: &[
    code("parseStrategy", &["client-ip|ip", "host", "header", "query|url-param", "cookie"], 0,
        "Where the value comes from."),
    optional("fieldName", Shape::Text, "The name of the header, query parameter or cookie."),
    optional("pattern", Shape::Text, "Only values that match are limited."),
    code("matchStrategy", &["exact", "prefix", "regex", "contains"], 0, "How pattern is read."),
    flag("required", false, "Requests without the value share one limit. Otherwise they pass."),
]};

#[rustfmt::skip]
static ITEM: Table = Table { name: "paramFlowItem", ignored: &[], fields: &[
    required("object", Shape::Text, "The value."),
    required("count", Shape::Integer, "Its threshold."),
    optional("classType", Shape::Text, "The value's Java type. With an integer type, 007 is 7."),
]};

#[rustfmt::skip]
static CLUSTER: Table = Table {
    name: "clusterConfig",
    ignored: &["sampleCount", "resourceTimeout", "resourceTimeoutStrategy", "acquireRefuseStrategy", "clientOfflineTime"],
    fields: &[
        optional("flowId", Shape::Integer, "Names the shared counter. Without one, it is named after the rule."),
        optional("thresholdType", Shape::Code(&["per-replica|avg-local", "total|global"]),
            "What count stands for: by default per replica with a flowId, and the total without."),
        flag("fallbackToLocalWhenFail", true, "Each replica enforces its share while the token service is away."),
        code("strategy", &["normal"], 0, "Has one value."),
        integer("windowIntervalMs", 1000, "Has no effect: the rule's own interval is the window."),
    ],
};
