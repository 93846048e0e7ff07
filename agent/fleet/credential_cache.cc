#include "agent/fleet/credential_cache.h"

#include "agent/async/log.h"
#include "base/error.h"

namespace mayfly::agent::fleet {
namespace {

/// EC2 has the next credentials ready this long before the old ones expire.
constexpr std::chrono::minutes kRenewalMargin{5};
constexpr std::chrono::seconds kPauseBetweenEarlyReads{30};

}  // namespace

bool CredentialCache::expires_within(std::chrono::seconds time) const {
  return current_.access_key.empty() ||
         (current_.expires_at && *current_.expires_at <= Clock::wall() + time);
}

bool CredentialCache::is_due() const {
  return expires_within({}) || (expires_within(kRenewalMargin) && Clock::now() >= next_early_read_);
}

Task<> CredentialCache::read(const char* why) {
  next_early_read_ = Clock::now() + kPauseBetweenEarlyReads;
  try {
    current_ = co_await read_();
    is_from_environment_ = false;
  } catch (const base::Error& error) {
    base::fail(base::ErrorKind::kBusy, "this needs S3, {}: {}", why, error.what());
  }
}

Task<S3Credentials> CredentialCache::get() {
  if (is_due()) {
    const AsyncMutex::Lock lock = co_await reading_.lock();
    try {
      if (is_due()) {
        co_await read("and its credentials cannot be read");
      }
    } catch (const base::Error& error) {
      if (expires_within({})) {
        throw;
      }
      log_warning(fmt::format("credentials are about to expire: {}", error.what()));
    }
  }
  co_return current_;
}

Task<bool> CredentialCache::replace(S3Credentials refused) {
  const AsyncMutex::Lock lock = co_await reading_.lock();
  if (current_ == refused && (!is_from_environment_ || !refused.session_token.empty())) {
    co_await read("which refuses the credentials, and no newer ones can be read");
  }
  co_return current_ != refused;
}

}  // namespace mayfly::agent::fleet
