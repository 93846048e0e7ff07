mayfly_sources(sources EXCEPT cli/flags.cc cli/main.cc)
mayfly_library(api SOURCES ${sources} USES agent)

mayfly_program(mayfly SOURCES cli/flags.cc cli/main.cc USES api CLI11::CLI11)

mayfly_share(api http/openapi.json)
