mayfly_sources(sources)
mayfly_test(api_test SOURCES ${sources} USES api_cli api_http api_mcp)
