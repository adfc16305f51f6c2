# The shop's rules with --redis. Each limit holds across every shop that uses the same Redis.
flow:
  # 100 product pages a second, for the whole fleet.
  - resource: /products/{id}
    count: 100
    clusterMode: true
  # 10 searches in 10 seconds for each caller, whichever shop answers.
  - resource: /search
    count: 10
    statIntervalMs: 10000
    limitApp: other
    clusterMode: true
  # The rest are not in cluster mode, so each shop applies them by itself.
  - resource: recommendations
    count: 40

paramFlow:
  - resource: /products/{id}
    paramIdx: 0
    count: 20

degrade:
  - resource: payments
    grade: error-ratio
    count: 0.5
    statIntervalMs: 10000
    timeWindow: 5

authority:
  - resource: /admin/stock
    limitApp: ops
