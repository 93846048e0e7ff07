mayfly_sources(sources)
mayfly_test(api_test SOURCES ${sources} USES api_cli api_http api_mcp)
target_link_libraries(api_test PRIVATE fake_agent)
