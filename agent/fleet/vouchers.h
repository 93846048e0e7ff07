// A voucher proves to one host that another host of its fleet has sent a request. It is an HMAC of
// the request's method and target, under the fleet's key.
#pragma once

#include <string>
#include <string_view>

namespace mayfly::agent::fleet {

struct VouchedRequest {
  /// The id of the host that receives it.
  std::string_view host_id;
  std::string_view method;
  std::string_view target;
};

std::string make_voucher(const std::string& key, const VouchedRequest& request, bool is_operator);

/// Returns whether the request is the operator's. Throws kUnauthorized for a wrong voucher.
bool check_voucher(const std::string& key, const VouchedRequest& request, std::string_view voucher);

}  // namespace mayfly::agent::fleet
