# Images are cached by a hash of this folder's files, so any edit here rebuilds them all.
configure_file(build_image.py ${MAYFLY_SHARE_DIR}/templates/build COPYONLY)
mayfly_share(templates
  base.json base.txt code-interpreter.json code-interpreter.txt furnish.sh
  ${PROJECT_SOURCE_DIR}/base/recipe.py)
