#include "agent/gateway/filter_list.h"

#include "agent/gateway/filters/proxy_forwarding.h"
#include "agent/gateway/filters/request_check.h"
#include "agent/gateway/masking/reply_mask.h"
#include "agent/gateway/secret_substitution.h"

namespace mayfly::agent::gateway {

Filters make_filters(const FilterContext& context) {
  Filters filters;
  filters.push_back(make_request_check());
  filters.push_back(make_host_check(context.check_host));
  // A filter that is added here sees only placeholders, in requests and in replies.
  if (!context.secrets.empty()) {
    auto mask = std::make_unique<ReplyMask>();
    filters.push_back(make_secret_substitution(context.secrets, mask->patterns()));
    filters.push_back(std::move(mask));
  }
  return filters;
}

Filters make_proxy_filters(const Destination& destination, const std::string& authorization) {
  Filters filters;
  filters.push_back(make_proxy_forwarding(destination, authorization));
  if (!authorization.empty()) {
    // A proxy's error pages quote the request.
    auto mask = std::make_unique<ReplyMask>();
    mask->patterns().add_secret(authorization.substr(authorization.find(' ') + 1), "hidden");
    filters.push_back(std::move(mask));
  }
  return filters;
}

}  // namespace mayfly::agent::gateway
