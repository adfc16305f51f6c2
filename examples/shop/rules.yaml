# The shop's rules. Save a change and it applies in about a second; a mistake is logged, and the old rules stay.
flow:
  # 100 product pages a second, for all callers together.
  - resource: /products/{id}
    count: 100
  # 10 searches in 10 seconds for each caller.
  - resource: /search
    count: 10
    statIntervalMs: 10000
    limitApp: other
  # An annotated function. Over its limit, the page shows the best sellers.
  - resource: recommendations
    count: 40

paramFlow:
  # No one product may take more than 20 pages a second.
  - resource: /products/{id}
    paramIdx: 0
    count: 20

degrade:
  # When more than half of the payments fail, refuse them at once for 5 seconds.
  - resource: payments
    grade: error-ratio
    count: 0.5
    statIntervalMs: 10000
    timeWindow: 5

authority:
  - resource: /admin/stock
    limitApp: ops
