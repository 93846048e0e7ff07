// The requests about files. Each sends all of its answer but the Done.
#pragma once

#include "rootfs/guest/connection.h"

namespace mayfly::rootfs {

void serve_file(Connection& agent, const protocol::guest::Put& request);
void serve_file(Connection& agent, const protocol::guest::Get& request);
void serve_file(Connection& agent, const protocol::guest::Stat& request);
void serve_file(Connection& agent, const protocol::guest::List& request);
void serve_file(Connection& agent, const protocol::guest::Remove& request);
void serve_file(Connection& agent, const protocol::guest::Symlink& request);

}  // namespace mayfly::rootfs
