configure_file(build_kernel.py ${MAYFLY_SHARE_DIR}/guest-kernel/build COPYONLY)
mayfly_share(guest-kernel mayfly.config ${PROJECT_SOURCE_DIR}/base/recipe.py)
