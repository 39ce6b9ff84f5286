# For Envoy 1.26 or newer. It has not been run. The gateway is on port 8080, and the service on 8001.
static_resources:
  listeners:
    - address:
        socket_address: { address: 127.0.0.1, port_value: 8000 }
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: edge
                route_config:
                  virtual_hosts:
                    - name: service
                      domains: ["*"]
                      request_headers_to_remove: [authorization]
                      routes:
                        - match: { prefix: / }
                          route: { cluster: service, timeout: 0s }
                http_filters:
                  - name: envoy.filters.http.header_mutation
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.header_mutation.v3.HeaderMutation
                      mutations:
                        request_mutations:
                          - remove: x-ai-context-token
                          - remove: x-ai-context-signature
                          - remove: x-ai-context-identity
                          - remove: x-ai-context-turn
                  - name: envoy.filters.http.ext_authz
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.ext_authz.v3.ExtAuthz
                      status_on_error: { code: ServiceUnavailable }
                      # Authorization is always sent.
                      allowed_headers:
                        patterns: [{ exact: x-conversation-id }, { exact: x-request-id }, { exact: traceparent }]
                      http_service:
                        server_uri: { uri: "http://127.0.0.1:8080", cluster: ctxwire, timeout: 6s }
                        path_prefix: /auth
                        authorization_response:
                          allowed_upstream_headers:
                            patterns: [{ prefix: x-ai-context- }, { exact: x-request-id }, { exact: traceparent }]
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
  clusters:
    - name: ctxwire
      load_assignment:
        cluster_name: ctxwire
        endpoints:
          - lb_endpoints:
              - endpoint: { address: { socket_address: { address: 127.0.0.1, port_value: 8080 } } }
    - name: service
      load_assignment:
        cluster_name: service
        endpoints:
          - lb_endpoints:
              - endpoint: { address: { socket_address: { address: 127.0.0.1, port_value: 8001 } } }
