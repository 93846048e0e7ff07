mayfly_sources(sources EXCEPT main.cc)
mayfly_library(guest SOURCES ${sources} USES base protocol Threads::Threads)

mayfly_program(mayfly-guest STATIC SOURCES main.cc USES guest)
