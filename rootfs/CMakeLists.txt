add_subdirectory(guest)
add_subdirectory(templates)

# It has to load under any libc, so it links none.
add_library(reseed_addon MODULE reseeders/addon.c)
target_compile_options(reseed_addon PRIVATE -fno-stack-protector -fno-sanitize=all)
target_link_options(reseed_addon PRIVATE -nostdlib -z nodelete -fno-sanitize=all)
set_target_properties(reseed_addon PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY reseeders OUTPUT_NAME addon PREFIX "" SUFFIX .node)

file(GLOB scripts CONFIGURE_DEPENDS interpreter/*.py reseeders/*.py reseeders/*.cjs)
set(initrd ${MAYFLY_SHARE_DIR}/guest/initrd)
add_custom_command(OUTPUT ${initrd}
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/pack_initrd.sh
    ${initrd} $<TARGET_FILE:mayfly-guest> $<TARGET_FILE:reseed_addon> ${scripts}
  DEPENDS pack_initrd.sh mayfly-guest reseed_addon ${scripts}
  VERBATIM)
add_custom_target(initrd DEPENDS ${initrd})
add_dependencies(programs initrd)
