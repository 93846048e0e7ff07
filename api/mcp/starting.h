// Sets a stranger's server up once, starts it once, and hands out copies that await a request.
#pragma once

#include <memory>

#include "api/mcp/supplier.h"

namespace mayfly::api::mcp {

/// Two specs with the same one behave alike. The values of secrets are no part of it.
std::string fingerprint_of(const Spec& spec);

/// A sandbox in which the server is parked.
Task<Lease> parked_server(std::shared_ptr<Supplier> supplier);

/// So that the next use begins with the set-up.
Task<> discard_setup(std::shared_ptr<Supplier> supplier);

}  // namespace mayfly::api::mcp
