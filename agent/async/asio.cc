// Compiles Asio once, instead of in every file that uses it.
#include <boost/asio/impl/src.hpp>
