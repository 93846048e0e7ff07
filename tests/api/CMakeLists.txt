mayfly_test(api_test
  SOURCES
    cli_test.cc
    http_test.cc
    mcp_test.cc
    preview_test.cc
    websocket_test.cc
  USES api)
