cmake_minimum_required(VERSION 3.25)
project(mayfly VERSION 0.1.0 LANGUAGES C CXX ASM)

option(MAYFLY_TESTS "Build the tests, and treat warnings as errors" OFF)
option(MAYFLY_SANITIZE "Build with ASan and UBSan" OFF)
option(MAYFLY_UNITY "Compile each folder as one unit, which is three times as fast from scratch" OFF)
option(MAYFLY_FUZZ "Build the fuzzers" OFF)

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
if(MAYFLY_FUZZ)
  add_subdirectory(fuzz)
endif()
