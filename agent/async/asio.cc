// Compiles Asio once, instead of in every file that uses it.

#include <sys/epoll.h>

#include "agent/async/stall_detector.h"

// Asio has no hook around its wait for events, which is where one turn ends and the next begins.
#define epoll_wait mayfly::agent::wait_between_turns  // NOLINT(readability-identifier-naming)
#include <boost/asio/impl/src.hpp>
#undef epoll_wait
