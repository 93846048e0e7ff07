mayfly_test(image_test
  SOURCES
    disk_reader.cc
    disk_test.cc
    layer_test.cc
    program_test.cc
    samples.cc
  USES image)
target_compile_definitions(image_test PRIVATE MAYFLY_IMAGE="$<TARGET_FILE:mayfly-image>")
add_dependencies(image_test mayfly-image)
