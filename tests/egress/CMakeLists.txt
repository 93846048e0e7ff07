mayfly_sources(sources)
mayfly_test(egress_test SOURCES ${sources} USES agent)
