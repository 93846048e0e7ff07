mayfly_sources(sources)
mayfly_test(agent_test SOURCES ${sources} USES agent)
