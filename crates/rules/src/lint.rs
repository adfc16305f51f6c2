//! Finds valid rules that cannot do what they seem to.

use std::{
    collections::{HashMap, HashSet},
    net::IpAddr,
    time::Duration,
};

use ipnet::IpNet;

use super::{
    ApiGroup, AuthorityRule, DegradeRule, FlowRule, GatewayFlowRule, Grade, KeySource, KeyedLimit, LimitApp,
    ParamFlowRule, ParamItem, PathMatch, ResourceMode, RuleError, RuleKind, Rules, Strategy, SystemRule, ValueMatch,
    error::Quoted,
    format::{
        MAX_WARNINGS,
        fields::{GATEWAY_LIMIT, LimitFields, PARAM_LIMIT},
        look_alike,
        unknown_fields::nearest,
    },
    pattern::{Pattern, Syntax},
};

/// Takes a field and what is doubtful about it.
type Warn<'a> = &'a mut dyn FnMut(&str, &str);

/// Adds to `warnings`. It runs once the patterns are compiled, and before validation drops the settings that have no
/// effect.
pub(super) fn lint(rules: &Rules, warnings: &mut Vec<RuleError>) {
    let groups = rules.api_groups.iter().map(|group| &*group.name).collect();
    let (mut flow_ids, mut tiers) = (HashMap::new(), HashMap::new());
    each(RuleKind::Flow, &rules.flow, warnings, |rule, warn| {
        flow(rule, warn);
        for tier in rule.tiers.keys() {
            let first = *tiers.entry(tier.trim().to_lowercase()).or_insert(tier);
            if first != tier {
                warn(
                    "tiers",
                    &format!("{} is another tier than {}, since names are exact", Quoted(tier), Quoted(first)),
                );
            }
        }
        if let Some(id) = rule.cluster.as_ref().and_then(|config| config.flow_id)
            && *flow_ids.entry(id).or_insert(&rule.resource) != &rule.resource
        {
            warn("clusterConfig.flowId", "a rule on another resource has this flowId too");
        }
        Some(&rule.resource)
    });
    each(RuleKind::Degrade, &rules.degrade, warnings, |rule, warn| {
        degrade(rule, warn);
        Some(&rule.resource)
    });
    each(RuleKind::Authority, &rules.authority, warnings, |rule, warn| {
        authority(rule, warn);
        Some(&rule.resource)
    });
    each(RuleKind::System, &rules.system, warnings, |rule, warn| {
        system(rule, warn);
        None
    });
    each(RuleKind::ParamFlow, &rules.param_flow, warnings, |rule, warn| {
        param_flow(rule, warn);
        Some(&rule.resource)
    });
    each(RuleKind::GatewayFlow, &rules.gateway_flow, warnings, |rule, warn| {
        gateway_flow(rule, &groups, warn);
        Some(&rule.resource)
    });
    each(RuleKind::ApiGroup, &rules.api_groups, warnings, |group, warn| {
        api_group(group, warn);
        Some(&group.name)
    });
}

/// Adds what is doubtful about the paths of API groups. A document's reader does this itself.
pub(super) fn lint_paths(rules: &Rules, warnings: &mut Vec<RuleError>) {
    each(RuleKind::ApiGroup, &rules.api_groups, warnings, |group, warn| {
        let doubts = group.paths.iter().enumerate().filter_map(|(index, path)| Some((index, doubtful_path(path)?)));
        doubts.for_each(|(index, doubt)| warn(&format!("predicateItems[{index}].pattern"), doubt));
        Some(&group.name)
    });
}

/// Runs `check`, which returns the rule's resource, on each rule.
fn each<'a, R>(
    kind: RuleKind,
    rules: &'a [R],
    warnings: &mut Vec<RuleError>,
    mut check: impl FnMut(&'a R, Warn<'_>) -> Option<&'a str>,
) {
    for (index, rule) in rules.iter().enumerate() {
        if warnings.len() >= MAX_WARNINGS {
            return;
        }
        let mut found = Vec::new();
        let resource = check(rule, &mut |field, message| {
            found.extend((found.len() < MAX_WARNINGS).then(|| RuleError::at_field(field, message)));
        });
        warnings.extend(found.into_iter().map(|warning| warning.in_rule(kind, index, resource)));
    }
}

const METHODS: [&str; 7] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];
const IDLE_FOR_CONCURRENCY: &str = "has no effect on a concurrency limit";
const PLACEHOLDER: &str = "is taken as written: nothing fills in ${..}";
const SLASH_STAR: &str = "in a regular expression /* means any number of slashes; for any text write /.*";

fn flow(rule: &FlowRule, warn: Warn<'_>) {
    resource("resource", &rule.resource, rule.regex, warn);
    if let Strategy::Relate(name) | Strategy::Chain(name) = &rule.strategy {
        resource("refResource", name, false, warn);
    }
    let shaped = rule.warm_up.is_some() || rule.pace.is_some();
    if rule.grade == Grade::Concurrency && shaped {
        warn("controlBehavior", &format!("{IDLE_FOR_CONCURRENCY}, unless it is `queue`"));
    }
    if rule.grade == Grade::Concurrency && rule.interval != Duration::from_secs(1) {
        warn("statIntervalMs", IDLE_FOR_CONCURRENCY);
    }
    if rule.count > 0.0 && rule.count < 1.0 && (!shaped || rule.grade == Grade::Concurrency) {
        warn("count", "is below 1, so every call is refused; for a slow rate, raise statIntervalMs");
    }
    if let LimitApp::Origin(origin) = &rule.limit_app {
        if origin.contains(',') || origin == "*" {
            warn("limitApp", "is one origin's exact name, not a list or a pattern; `other` limits each origin");
        } else if is_network_of_callers(origin) {
            warn("limitApp", "is one origin, so a network matches no caller; only an authority rule takes networks");
        } else if let Some((word, _)) = nearest(origin, ["default", "other"].into_iter()) {
            warn("limitApp", &format!("names an origin; did you mean `{word}`?"));
        } else if origin.contains("${") {
            warn("limitApp", PLACEHOLDER);
        } else if let Some(found) = look_alike(origin) {
            warn("limitApp", &format!("names an origin, and has {found}"));
        }
    }
}

fn degrade(rule: &DegradeRule, warn: Warn<'_>) {
    if !rule.is_default() {
        resource("resource", &rule.resource, rule.regex, warn);
    }
    if rule.open_for >= Duration::from_secs(1000) && rule.open_for.as_secs().is_multiple_of(1000) {
        warn("timeWindow", "is in seconds, not milliseconds");
    }
}

fn authority(rule: &AuthorityRule, warn: Warn<'_>) {
    resource("resource", &rule.resource, rule.regex, warn);
    if rule.origins.iter().any(|list| list.contains(['，', ';', '、'])) {
        warn("limitApp", "only a plain comma separates origins");
    }
    let is_pattern = |origin: &str| origin.contains('*') || origin.trim() == "default";
    if rule.origins.iter().flat_map(|list| list.split(',')).any(is_pattern) {
        warn("limitApp", "origins are exact names or networks: `*` and `default` stand for nothing else");
    }
    if rule.origins.iter().any(|list| list.contains("64:ff9b::/96")) {
        warn("limitApp", "a NAT64 client goes by its IPv4 address, so 64:ff9b::/96 matches nobody");
    }
    if let Some(entry) = rule.origins.iter().flat_map(|list| list.split(',')).map(str::trim).find(|e| is_bad_network(e))
    {
        let advice = "is not a valid network, so it matches no address; write one like 192.0.2.0/24 or 2001:db8::/32";
        warn("limitApp", &format!("{} {advice}", Quoted(entry)));
    }
}

/// An IPv6 client's origin is its /64, so that is one caller.
fn is_network_of_callers(origin: &str) -> bool {
    let is_one_caller = |network| matches!(network, IpNet::V6(network) if network.prefix_len() == 64);
    origin.parse().map_or_else(|_| is_bad_network(origin), |network| !is_one_caller(network))
}

/// Whether `entry` starts as a network or a range of addresses does, and is no network.
fn is_bad_network(entry: &str) -> bool {
    let is_address = |text: &str| text.trim().parse::<IpAddr>().is_ok();
    let is_numeric = |text: &str| text.trim().bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    let is_like_address = |text: &str| {
        let is_like_v6 = text.bytes().all(|byte| byte.is_ascii_hexdigit() || b":.[] ".contains(&byte));
        text.contains('.') && is_numeric(text) || text.contains(':') && is_like_v6
    };
    match (entry.split_once('/'), entry.split_once(['-', '~', '–'])) {
        (Some((start, length)), _) if is_like_address(start) && is_numeric(length) => entry.parse::<IpNet>().is_err(),
        (Some((start, _)), _) if is_address(start) => true,
        (_, Some((first, last))) => is_address(first) && (is_address(last) || is_numeric(last)),
        _ => false,
    }
}

fn system(rule: &SystemRule, warn: Warn<'_>) {
    if *rule == (SystemRule { id: rule.id.clone(), shadow: rule.shadow, ..SystemRule::new() }) {
        warn("qps", "is off, as is every other limit, so the rule does nothing");
    }
}

fn param_flow(rule: &ParamFlowRule, warn: Warn<'_>) {
    resource("resource", &rule.resource, rule.regex, warn);
    keyed_limit(&rule.limit, &PARAM_LIMIT, warn);
    let parameters = rule.resource.matches('{').count() as i64;
    if !rule.regex && parameters > 0 && !(-parameters..parameters).contains(&rule.index.into()) {
        warn("paramIdx", "is beyond the route's parameters, which count from 0, so every request passes");
    }
}

fn gateway_flow(rule: &GatewayFlowRule, groups: &HashSet<&str>, warn: Warn<'_>) {
    keyed_limit(&rule.limit, &GATEWAY_LIMIT, warn);
    if let Some(ParamItem { source, pattern: Some(ValueMatch::Exact(text)), .. }) = &rule.key
        && (text.ends_with('*') || *source == KeySource::ClientIp && text.contains(['*', '/']))
    {
        warn("paramItem.pattern", "is an exact value; for a prefix or a regular expression set matchStrategy");
    }
    if let Some(text) = rule.key.as_ref().and_then(|key| key.pattern.as_ref()?.regex()) {
        pattern("paramItem.pattern", Syntax::Regex, text, warn);
    }
    // With no group here, they may come from another source.
    if rule.mode == ResourceMode::ApiGroup && !groups.is_empty() && !groups.contains(&*rule.resource) {
        warn("resource", "names no API group among these rules");
    }
    if rule.mode == ResourceMode::Route && !groups.contains(&*rule.resource) {
        route("resource", &rule.resource, "put the pattern in an API group", warn);
    }
}

fn keyed_limit(limit: &KeyedLimit, names: &LimitFields, warn: Warn<'_>) {
    if limit.grade == Grade::Concurrency {
        let settings = [
            (limit.pace.is_some(), "controlBehavior"),
            (limit.burst > 0, names.burst),
            (limit.interval != Duration::from_secs(1), names.interval),
        ];
        settings.iter().filter(|(set, _)| *set).for_each(|(_, field)| warn(field, IDLE_FOR_CONCURRENCY));
    } else if limit.pace.is_some() && limit.burst > 0 {
        warn(names.burst, "has no effect with pacing");
    } else if limit.pace == Some(Duration::ZERO) {
        warn(names.max_wait, "is 0, so a paced call that comes early is refused and none is queued");
    }
}

fn api_group(group: &ApiGroup, warn: Warn<'_>) {
    if group.paths.is_empty() {
        warn("predicateItems", "is empty, so no request is in the group");
    }
    for (index, path) in group.paths.iter().enumerate() {
        if let Some(syntax) = path.syntax() {
            pattern(&format!("predicateItems[{index}].pattern"), syntax, path.text(), warn);
        }
    }
}

/// What is doubtful about a path test. The reader asks, since only it knows where a nested test stands.
pub(super) fn doubtful_path(path: &PathMatch) -> Option<&'static str> {
    match path {
        PathMatch::Exact(text) if text.contains(['*', '{']) || text.contains("/:") => {
            Some("is an exact path; for a pattern set matchStrategy to 1")
        }
        PathMatch::Exact(text) | PathMatch::Ant(text) if !text.starts_with(['/', '*']) => {
            Some("matches nothing, because a path starts with /")
        }
        PathMatch::Exact(text) if text.contains('?') => Some("matches nothing, because a path has no query string"),
        PathMatch::Ant(text) if text.contains("/:") => {
            Some("has :name as plain text; for any one segment write {name}")
        }
        PathMatch::Ant(text) if !text.contains(['*', '?', '{']) => {
            Some("has no wildcard, so it matches one path; for all the paths below it, end it with /**")
        }
        PathMatch::Regex(text) if text.contains("/*") => Some(SLASH_STAR),
        _ => None,
    }
}

fn resource(field: &str, name: &str, regex: bool, warn: Warn<'_>) {
    if !regex {
        route(field, name, "for a pattern, set `regex` and write .*", warn);
    } else if name.contains("/*") {
        warn(field, SLASH_STAR);
    } else {
        pattern(field, Syntax::Regex, name, warn);
    }
}

fn pattern(field: &str, syntax: Syntax, text: &str, warn: Warn<'_>) {
    if let Some(doubt) = Pattern::new(syntax, text).ok().and_then(|pattern| pattern.doubt()) {
        warn(field, doubt);
    }
}

fn route(field: &str, name: &str, for_a_pattern: &str, warn: Warn<'_>) {
    // Every load comes here for each rule, and most names have none of the characters that the doubts are about.
    let is_usual = |byte: u8| byte.is_ascii_graphic() && !matches!(byte, b'$' | b'*' | b':' | b'<' | b'?');
    let route = name.split_once(':').filter(|(method, _)| METHODS.contains(method));
    if route.map_or(name, |(_, route)| route).bytes().all(is_usual) {
        return;
    }
    let (method, path) = name.split_once(":/").filter(|(method, _)| !method.contains('/')).unwrap_or(("", name));
    if name.trim() != name {
        warn(field, "starts or ends with a space, which is part of the name");
    } else if let Some(found) = look_alike(name) {
        warn(field, &format!("has {found}"));
    } else if name.contains("${") {
        warn(field, PLACEHOLDER);
    } else if path.contains('*') && path.replace("{*", "").contains('*') {
        warn(field, &format!("is an exact name, in which * is no wildcard; {for_a_pattern}"));
    } else if let Some(parameter) = path.split('/').find_map(foreign_parameter) {
        warn(field, &format!("a route's parameter is written {}", Quoted(&format!("{{{parameter}}}"))));
    } else if name.starts_with('/') && name.contains('?') {
        warn(field, "a route's name has no query string; a gateway rule can limit by a query parameter");
    } else if METHODS.iter().any(|known| method != *known && method.eq_ignore_ascii_case(known)) {
        warn(field, "the method is written in upper case, as in GET:/users/{id}");
    } else if name.split_once(" /").is_some_and(|(method, _)| METHODS.contains(&method.trim_end_matches(':'))) {
        warn(field, "a method is joined to its route by a colon alone, as in GET:/users/{id}");
    }
}

/// The name of a route's parameter as other routers write it: `:id`, `<id>` or `{id:[0-9]+}`.
fn foreign_parameter(segment: &str) -> Option<&str> {
    let typed = || Some(segment.strip_prefix('{')?.split_once(':')?.0);
    segment.strip_prefix(':').or_else(|| segment.strip_prefix('<')?.strip_suffix('>')).or_else(typed)
}
