mayfly_sources(sources EXCEPT main.cc)
mayfly_library(guest SOURCES ${sources} USES base protocol Threads::Threads)

# For trust.cc. Unlike this machine's own bundle, the folder holds no private authority.
file(GLOB roots CONFIGURE_DEPENDS /usr/share/ca-certificates/mozilla/*.crt)
if(NOT roots)
  message(FATAL_ERROR "Mozilla's root certificates are missing. Install ca-certificates.")
endif()
set(public_roots "")
foreach(root IN LISTS roots)
  file(READ "${root}" pem)
  string(APPEND public_roots "${pem}")
endforeach()
file(CONFIGURE OUTPUT public_roots.inc CONTENT "R\"(@public_roots@)\"" @ONLY)
target_include_directories(guest PRIVATE ${CMAKE_CURRENT_BINARY_DIR})

mayfly_program(mayfly-guest STATIC SOURCES main.cc USES guest)
