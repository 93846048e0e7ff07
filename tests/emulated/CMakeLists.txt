add_executable(emulated-run emulated_run.cc)
target_link_libraries(emulated-run PRIVATE agent_emulated)
mayfly_precompile(emulated-run USES agent_emulated)
target_compile_options(emulated-run PRIVATE -O0 -U_FORTIFY_SOURCE)
target_compile_definitions(emulated-run PRIVATE SOURCE_DIR="${PROJECT_SOURCE_DIR}")

# It finds the recipes as mayfly does, in ../share/mayfly.
file(CREATE_LINK ../share ${PROJECT_BINARY_DIR}/tests/share SYMBOLIC)
