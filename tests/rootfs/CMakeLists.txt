mayfly_sources(sources)
mayfly_test(rootfs_test SOURCES ${sources} USES guest)
