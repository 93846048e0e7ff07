#include "agent/fleet/vouchers.h"

#include <charconv>

#include "agent/async/clock.h"
#include "agent/net/digest.h"
#include "agent/store/admin_key.h"
#include "base/error.h"

namespace mayfly::agent::fleet {
namespace {

constexpr std::chrono::minutes kVoucherLifetime{5};

std::string voucher_code(const std::string& key, const VouchedRequest& request,
                         std::string_view claim) {
  return to_hex(hmac(key, fmt::format("request\n{}\n{}\n{}\n{}", request.host_id, claim,
                                      request.method, request.target)));
}

}  // namespace

std::string make_voucher(const std::string& key, const VouchedRequest& request, bool is_operator) {
  const std::string claim = fmt::format("{}.{}", Clock::wall().time_since_epoch().count(),
                                        is_operator ? "operator" : "client");
  return fmt::format("{} {}", claim, voucher_code(key, request, claim));
}

bool check_voucher(const std::string& key, const VouchedRequest& request,
                   std::string_view voucher) {
  const std::string_view claim = voucher.substr(0, voucher.find(' '));
  const std::string_view code = voucher.substr(std::min(claim.size() + 1, voucher.size()));
  if (!is_same_key(code, voucher_code(key, request, claim))) {
    base::fail(base::ErrorKind::kUnauthorized, "the request does not come from this fleet");
  }
  std::int64_t milliseconds = 0;
  std::from_chars(claim.begin(), claim.end(), milliseconds);
  const base::WallTime sent{std::chrono::milliseconds(milliseconds)};
  if (std::chrono::abs(Clock::wall() - sent) > kVoucherLifetime) {
    base::fail(base::ErrorKind::kBusy, "the clocks of two hosts are over {} minutes apart",
               kVoucherLifetime.count());
  }
  return claim.ends_with("operator");
}

}  // namespace mayfly::agent::fleet
