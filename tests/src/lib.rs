//! Tests of tower-sentinel as its users see it. Each folder under `tests/` is one test program.

#[doc = include_str!("../../docs/rules.md")]
#[cfg(doctest)]
struct RulesPage;

#[doc = include_str!("../../docs/rule-files.md")]
#[cfg(doctest)]
struct RuleFilesPage;

#[doc = include_str!("../../docs/sources/README.md")]
#[cfg(doctest)]
struct SourcesPage;

#[doc = include_str!("../../docs/sources/file.md")]
#[cfg(doctest)]
struct FileSourcePage;

#[doc = include_str!("../../docs/sources/configmap.md")]
#[cfg(doctest)]
struct ConfigMapSourcePage;

#[doc = include_str!("../../docs/sources/url.md")]
#[cfg(doctest)]
struct UrlSourcePage;

#[doc = include_str!("../../docs/sources/redis.md")]
#[cfg(doctest)]
struct RedisSourcePage;

#[doc = include_str!("../../docs/sources/etcd.md")]
#[cfg(doctest)]
struct EtcdSourcePage;

#[doc = include_str!("../../docs/sources/consul.md")]
#[cfg(doctest)]
struct ConsulSourcePage;

#[doc = include_str!("../../docs/sources/nacos.md")]
#[cfg(doctest)]
struct NacosSourcePage;

#[doc = include_str!("../../docs/dashboard.md")]
#[cfg(doctest)]
struct DashboardPage;

#[doc = include_str!("../../docs/http.md")]
#[cfg(doctest)]
struct HttpPage;

#[doc = include_str!("../../docs/quotas.md")]
#[cfg(doctest)]
struct QuotasPage;

#[doc = include_str!("../../docs/gateway.md")]
#[cfg(doctest)]
struct GatewayPage;

#[doc = include_str!("../../docs/grpc.md")]
#[cfg(doctest)]
struct GrpcPage;

#[doc = include_str!("../../docs/clients.md")]
#[cfg(doctest)]
struct ClientsPage;

#[doc = include_str!("../../docs/java-sentinel.md")]
#[cfg(doctest)]
struct JavaSentinelPage;

#[doc = include_str!("../../docs/macro.md")]
#[cfg(doctest)]
struct MacroPage;

#[doc = include_str!("../../docs/cluster.md")]
#[cfg(doctest)]
struct ClusterPage;

#[doc = include_str!("../../docs/console.md")]
#[cfg(doctest)]
struct ConsolePage;

#[doc = include_str!("../../docs/metrics.md")]
#[cfg(doctest)]
struct MetricsPage;

#[doc = include_str!("../../docs/overload.md")]
#[cfg(doctest)]
struct OverloadPage;

#[doc = include_str!("../../README.md")]
#[cfg(doctest)]
struct Readme;
