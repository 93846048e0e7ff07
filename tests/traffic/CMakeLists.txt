mayfly_sources(sources)
mayfly_test(traffic_test SOURCES ${sources} USES agent ${brotlienc_LIBRARIES})
