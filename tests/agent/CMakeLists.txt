# One program for each layer's folder.
file(GLOB entries RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS *)
foreach(layer ${entries})
  file(GLOB sources RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS ${layer}/*_test.cc)
  if(sources)
    mayfly_test(${layer}_test SOURCES ${sources} USES agent_${layer} ${brotlienc_LIBRARIES})
  endif()
endforeach()
