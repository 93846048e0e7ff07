# What the front doors share.
mayfly_layer(wire USES agent_sandbox)

mayfly_layer(server USES api_wire)

# The front doors. None can include another.
mayfly_layer(http USES api_server)
mayfly_share(api http/openapi.json)

mayfly_layer(mcp USES api_server agent_hosting)

mayfly_layer(cli USES api_wire agent_emulated CLI11::CLI11)

mayfly_layer(doors USES api_http api_mcp agent_daemon)

file(GLOB sources RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS main/*.cc)
mayfly_program(mayfly SOURCES ${sources} USES api_cli api_doors)
target_include_directories(mayfly PRIVATE ${PROJECT_SOURCE_DIR})
