//! Tests of tower-sentinel as its users see it. Each folder under `tests/` is one test program.

/// Makes doctests of the Rust in each page. List every page that has any.
macro_rules! pages {
    ($($name:ident: $path:literal,)*) => {$(
        #[cfg(doctest)]
        #[doc = include_str!(concat!("../../", $path))]
        struct $name;
    )*};
}

pages! {
    Readme: "README.md",
    ConceptsPage: "docs/concepts.md",

    AnswerARefusalRecipe: "docs/recipes/answer-a-refusal.md",
    BreakerRecipe: "docs/recipes/breaker.md",
    CorsRecipe: "docs/recipes/cors.md",
    KubernetesRecipe: "docs/recipes/kubernetes.md",
    LimitARouteRecipe: "docs/recipes/limit-a-route.md",
    LimitByKeyRecipe: "docs/recipes/limit-by-key.md",
    ShadowModeRecipe: "docs/recipes/shadow-mode.md",
    SurviveOverloadRecipe: "docs/recipes/survive-overload.md",
    TestingRecipe: "docs/recipes/testing.md",
    TieredApiRecipe: "docs/recipes/tiered-api.md",
    TowerGovernorRecipe: "docs/recipes/tower-governor.md",

    ClientsPage: "docs/clients.md",
    ClusterPage: "docs/cluster.md",
    ConsolePage: "docs/console.md",
    DashboardPage: "docs/dashboard.md",
    GatewayPage: "docs/gateway.md",
    GrpcPage: "docs/grpc.md",
    HttpPage: "docs/http.md",
    JavaSentinelPage: "docs/java-sentinel.md",
    MacroPage: "docs/macro.md",
    MetricsPage: "docs/metrics.md",
    OverloadPage: "docs/overload.md",
    QuotasPage: "docs/quotas.md",
    RuleFilesPage: "docs/rule-files.md",
    RulesPage: "docs/rules.md",
    SourcesPage: "docs/sources/README.md",
    ConfigMapSourcePage: "docs/sources/configmap.md",
    ConsulSourcePage: "docs/sources/consul.md",
    EtcdSourcePage: "docs/sources/etcd.md",
    FileSourcePage: "docs/sources/file.md",
    NacosSourcePage: "docs/sources/nacos.md",
    RedisSourcePage: "docs/sources/redis.md",
    UrlSourcePage: "docs/sources/url.md",
}
