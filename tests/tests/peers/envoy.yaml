static_resources:
  listeners:
    - address: {socket_address: {address: 127.0.0.1, port_value: LISTENER}}
      filter_chains:
        - filters:
            - name: http
              typed_config:
                '@type': type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: shop
                route_config:
                  virtual_hosts:
                    - name: shop
                      domains: ['*']
                      routes:
                        - match: {path: /free}
                          route: {cluster: upstream}
                        - match: {prefix: /}
                          route:
                            cluster: upstream
                            rate_limits:
                              - actions: [{remote_address: {}}]
                              - actions: [{request_headers: {header_name: x-tenant, descriptor_key: tenant}}]
                http_filters:
                  - name: limits
                    typed_config:
                      '@type': type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimit
                      domain: shop
                      # A busy test machine must not pass a request for a late answer.
                      timeout: 30s
                      failure_mode_deny: true
                      enable_x_ratelimit_headers: DRAFT_VERSION_03
                      rate_limit_service: {transport_api_version: V3, grpc_service: {envoy_grpc: {cluster_name: sentinel}}}
                  - name: router
                    typed_config: {'@type': type.googleapis.com/envoy.extensions.filters.http.router.v3.Router}
  clusters:
    - name: upstream
      load_assignment:
        cluster_name: upstream
        endpoints: [{lb_endpoints: [{endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: UPSTREAM}}}}]}]
    - name: sentinel
      typed_extension_protocol_options:
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          '@type': type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          explicit_http_config: {http2_protocol_options: {}}
      health_checks:
        - {grpc_health_check: {}, timeout: 30s, interval: 0.1s, no_traffic_interval: 0.1s, unhealthy_threshold: 1, healthy_threshold: 1}
      load_assignment:
        cluster_name: sentinel
        endpoints:
          - lb_endpoints:
              - endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: FIRST}}}
              - endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: SECOND}}}
