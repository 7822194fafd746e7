# As its guides to A2A and to production advise, for a proxy without a database.
agents:
  - agent_name: @{agent}
    agent_card_params:
      name: Fixed
      url: http://127.0.0.1:@{upstream_port}
      protocolVersion: "1.0"
general_settings:
  master_key: os.environ/KEY
  trusted_proxy_ranges: []
litellm_settings:
  request_timeout: 600
  set_verbose: false
  json_logs: true
