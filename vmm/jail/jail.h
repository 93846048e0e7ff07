// Takes everything from this process but the descriptors that it holds and, at most, one folder.
#pragma once

#include <optional>
#include <string>

namespace mayfly::vmm::jail {

/// Moves into a namespace that has been made for the jail. That takes root.
void join_network(int network);

/// Closes every descriptor but the standard three and `kept`.
void close_inherited(std::optional<int> kept);

/// Returns as PID 1 of new user, mount, pid, network, IPC and UTS namespaces, with no capability,
/// in a read-only root that holds only `folder`, at its usual path. Under root it also takes a uid
/// of its own. Throws unless all of that can be had.
///
/// The process must have one thread. Unless it is PID 1 already, this returns in a child.
/// After join_network(), `has_network` spares it a new network namespace.
void enter(const std::optional<std::string>& folder, bool has_network = false);

}  // namespace mayfly::vmm::jail
