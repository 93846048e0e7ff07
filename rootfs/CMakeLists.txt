add_subdirectory(guest)
add_subdirectory(templates)

file(GLOB interpreter CONFIGURE_DEPENDS interpreter/*.py)
set(initrd ${MAYFLY_SHARE_DIR}/guest/initrd)
add_custom_command(OUTPUT ${initrd}
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/pack_initrd.sh
    ${initrd} $<TARGET_FILE:mayfly-guest> ${interpreter}
  DEPENDS pack_initrd.sh mayfly-guest ${interpreter}
  VERBATIM)
add_custom_target(initrd DEPENDS ${initrd})
add_dependencies(programs initrd)
