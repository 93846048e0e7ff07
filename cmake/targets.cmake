# The few shapes of target that the project has.

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
set(MAYFLY_SHARE_DIR ${PROJECT_BINARY_DIR}/share/mayfly)

# Everything that `mayfly` needs to run: the programs in bin/ and their data in share/mayfly/.
add_custom_target(programs ALL)

# Under MAYFLY_UNITY each folder of a target is one translation unit. Nearly all of a file's
# compile time goes to the libraries' headers, which are then read once a folder.
function(mayfly_group_by_folder target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${MAYFLY_UNITY} UNITY_BUILD_MODE GROUP)
  foreach(file ${ARGN})
    cmake_path(GET file PARENT_PATH folder)
    string(MAKE_C_IDENTIFIER "${target}/${folder}" group)
    if(file MATCHES "\\.cc$" AND NOT IS_ABSOLUTE ${file})
      set_source_files_properties(${file} PROPERTIES UNITY_GROUP ${group})
    endif()
  endforeach()
endfunction()

# mayfly_precompile(TARGET [TEST] USES target...)
#
# Under MAYFLY_SANITIZE, gives the target precompiled.h. Targets share one of four forms of it: with
# or without Asio, which only the agent links, and with or without the test libraries.
add_custom_target(precompiled-headers)
function(mayfly_precompile target)
  if(NOT MAYFLY_SANITIZE)
    return()
  endif()
  cmake_parse_arguments(PARSE_ARGV 1 arg "TEST" "" "USES")
  set(form precompiled)
  set(definitions "")
  if(target MATCHES "^agent_" OR arg_USES MATCHES "agent_|api_|bench")
    string(APPEND form _asio)
    list(APPEND definitions
      MAYFLY_PRECOMPILE_ASIO $<TARGET_PROPERTY:agent_async,INTERFACE_COMPILE_DEFINITIONS>)
  endif()
  if(arg_TEST)
    string(APPEND form _test)
    list(APPEND definitions MAYFLY_PRECOMPILE_TEST)
  endif()
  if(NOT TARGET ${form})
    file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/empty.cc CONTENT "")
    add_library(${form} STATIC EXCLUDE_FROM_ALL ${PROJECT_BINARY_DIR}/empty.cc)
    target_compile_definitions(${form} PRIVATE ${definitions})
    target_link_libraries(${form} PRIVATE $<$<BOOL:${arg_TEST}>:GTest::gmock>)
    target_precompile_headers(${form} PRIVATE ${PROJECT_SOURCE_DIR}/cmake/precompiled.h)
    add_dependencies(precompiled-headers ${form})
  endif()
  target_precompile_headers(${target} REUSE_FROM ${form})
endfunction()

# mayfly_sources(VARIABLE [EXCEPT file...])
#
# Every C++ file beneath the current folder.
function(mayfly_sources variable)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "EXCEPT")
  file(GLOB_RECURSE found RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS *.cc)
  list(REMOVE_ITEM found ${arg_EXCEPT})
  set(${variable} ${found} PARENT_SCOPE)
endfunction()

# mayfly_library(NAME [FOLDER folder] SOURCES file... [USES target...])
#
# The library of a folder, by default the current one. Its include path holds one link, to that
# folder, so a header from a folder that is not reached through USES does not compile.
function(mayfly_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "FOLDER" "SOURCES;USES")
  file(RELATIVE_PATH folder ${PROJECT_SOURCE_DIR} ${CMAKE_CURRENT_SOURCE_DIR})
  string(REGEX REPLACE "/.*" "" folder ${folder})
  cmake_path(APPEND folder ${arg_FOLDER})
  string(REGEX REPLACE "/$" "" folder ${folder})
  string(MAKE_C_IDENTIFIER ${folder} include_dir)
  cmake_path(SET link ${PROJECT_BINARY_DIR}/include/${include_dir}/${folder})
  cmake_path(GET link PARENT_PATH parent)
  file(MAKE_DIRECTORY ${parent})
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${folder} ${link} SYMBOLIC)

  add_library(${name} STATIC ${arg_SOURCES})
  mayfly_group_by_folder(${name} ${arg_SOURCES})
  mayfly_precompile(${name} USES ${arg_USES})
  target_include_directories(${name} PUBLIC ${PROJECT_BINARY_DIR}/include/${include_dir})
  target_link_libraries(${name} PUBLIC ${arg_USES})
endfunction()

# mayfly_layer(FOLDER USES target...)
#
# All that is beneath a subfolder of agent/ or api/, as the library agent_FOLDER or api_FOLDER.
function(mayfly_layer folder)
  cmake_path(GET CMAKE_CURRENT_SOURCE_DIR FILENAME parent)
  file(GLOB_RECURSE sources RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS ${folder}/*.cc)
  mayfly_library(${parent}_${folder} FOLDER ${folder} SOURCES ${sources} ${ARGN})
endfunction()

# mayfly_program(NAME [STATIC] SOURCES file... USES target...)
function(mayfly_program name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "STATIC" "" "SOURCES;USES")
  add_executable(${name} ${arg_SOURCES})
  mayfly_group_by_folder(${name} ${arg_SOURCES})
  mayfly_precompile(${name} USES ${arg_USES})
  target_link_libraries(${name} PRIVATE ${arg_USES})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
  if(arg_STATIC AND NOT MAYFLY_SANITIZE)
    target_link_options(${name} PRIVATE -static-pie)
  endif()
  add_dependencies(programs ${name})
  install(TARGETS ${name} DESTINATION bin)
endfunction()

# mayfly_share(FOLDER file...)
#
# Copies data files to share/mayfly/FOLDER, where the programs look for them.
function(mayfly_share folder)
  foreach(file ${ARGN})
    cmake_path(GET file FILENAME name)
    configure_file(${file} ${MAYFLY_SHARE_DIR}/${folder}/${name} COPYONLY)
  endforeach()
endfunction()

# mayfly_test(NAME [LABEL label] SOURCES file... USES target...)
#
# A GoogleTest program. Its label says where it runs: "unit", the default, anywhere; "guest" on any
# KVM, with tiny guests; "linux" in the emulated host; "full" there too, but only in
# `scripts/test --full`.
function(mayfly_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "LABEL" "SOURCES;USES")
  if(NOT arg_LABEL)
    set(arg_LABEL unit)
  endif()
  add_executable(${name} ${arg_SOURCES})
  mayfly_group_by_folder(${name} ${arg_SOURCES})
  mayfly_precompile(${name} TEST USES ${arg_USES})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(${name} PRIVATE ${arg_USES} GTest::gmock GTest::gtest_main ${RAPIDCHECK})
  # A test's own speed does not matter, and optimising it takes longer than running it.
  target_compile_options(${name} PRIVATE -O0 -U_FORTIFY_SOURCE)
  set(host_for_guest ${PROJECT_SOURCE_DIR}/tests/emulated/with_kvm $<TARGET_FILE:emulated-run>)
  set(host_for_linux $<TARGET_FILE:emulated-run> --kernel --image base --)
  set(host_for_full ${host_for_linux})
  add_test(NAME ${name} COMMAND ${host_for_${arg_LABEL}} $<TARGET_FILE:${name}> --gtest_brief=1)
  set_tests_properties(${name} PROPERTIES
    LABELS ${arg_LABEL} TIMEOUT 1200 ENVIRONMENT "RC_PARAMS=seed=1")
  if(NOT TARGET ${arg_LABEL}-tests)
    add_custom_target(${arg_LABEL}-tests)
  endif()
  add_dependencies(${arg_LABEL}-tests ${name})
endfunction()
