cmake_minimum_required(VERSION 3.25)
project(mayfly VERSION 0.1.0 LANGUAGES C CXX ASM)

option(MAYFLY_TESTS "Build the tests, and treat warnings as errors" OFF)
option(MAYFLY_SANITIZE "Build the tests and the fuzzers with Clang's ASan and UBSan" OFF)
option(MAYFLY_ASAN_AGENT "Build `mayfly` with GCC's ASan, for the end-to-end tests" OFF)
option(MAYFLY_UNITY "Compile each folder as one unit, which is three times as fast from scratch" OFF)

include(cmake/compiler.cmake)
include(cmake/libraries.cmake)
include(cmake/targets.cmake)

foreach(folder base protocol snapshot devices vmm network image guest-kernel rootfs agent api bench)
  add_subdirectory(${folder})
endforeach()
include(cmake/install.cmake)

if(MAYFLY_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
if(MAYFLY_SANITIZE)
  add_subdirectory(fuzz)
endif()
if(MAYFLY_ASAN_AGENT)
  target_sources(mayfly PRIVATE tests/support/asan_options.c)
  # A new process runs on its parent's stack until it execs, and would leave that stack poisoned.
  target_compile_options(base PRIVATE --param=asan-stack=0)
endif()
