# What `cmake --install` puts under its prefix, beside each mayfly_program. Those find the rest
# from where they lie, so only the systemd unit names the prefix.

install(DIRECTORY ${MAYFLY_SHARE_DIR} DESTINATION share
  PATTERN build PERMISSIONS
    OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
install(PROGRAMS packaging/release-cgroup DESTINATION lib/mayfly)

install(FILES packaging/completions/mayfly.bash
  DESTINATION share/bash-completion/completions RENAME mayfly)
install(FILES packaging/completions/mayfly.fish DESTINATION share/fish/vendor_completions.d)
install(FILES packaging/completions/mayfly.zsh DESTINATION share/zsh/site-functions RENAME _mayfly)

install(FILES README.md CHANGELOG.md CONTRIBUTING.md LICENSE DESTINATION share/doc/mayfly)
install(DIRECTORY deploy docs DESTINATION share/doc/mayfly PATTERN __pycache__ EXCLUDE)
install(FILES packaging/config.toml packaging/environment DESTINATION share/doc/mayfly/examples)

# The prefix is final only now, and may be relative. The kernel comes from the cache, where it is
# built first if need be.
install(CODE "
  cmake_path(ABSOLUTE_PATH CMAKE_INSTALL_PREFIX OUTPUT_VARIABLE PREFIX)
  set(root \"\$ENV{DESTDIR}\${PREFIX}\")
  set(unit \"\${root}/lib/systemd/system/mayfly.service\")
  set(kernel \"\${root}/lib/mayfly/guest-kernel\")
  message(STATUS \"Installing: \${unit}\")
  configure_file(\"${PROJECT_SOURCE_DIR}/packaging/mayfly.service.in\" \"\${unit}\"
    @ONLY NO_SOURCE_PERMISSIONS)
  message(STATUS \"Installing: \${kernel}\")
  execute_process(COMMAND \"$<TARGET_FILE:mayfly>\" export-kernel \"\${kernel}\"
    COMMAND_ERROR_IS_FATAL ANY)
  foreach(file systemd/system/mayfly.service mayfly/guest-kernel/id mayfly/guest-kernel/vmlinux)
    list(APPEND CMAKE_INSTALL_MANIFEST_FILES \"\${PREFIX}/lib/\${file}\")
  endforeach()
")
