#include "agent/fleet/etcd_gateway.h"

#include <algorithm>
#include <set>

#include <nlohmann/json.hpp>

#include "agent/async/task_group.h"
#include "base/error.h"
#include "base/text.h"

namespace mayfly::agent::fleet {
namespace {

/// The attempts at one request.
class HedgedRequest {
 public:
  HedgedRequest(std::size_t servers, const Failover::Attempt& attempt)
      : servers_(servers), attempt_(attempt) {}

  Task<std::size_t> run(std::size_t first) {
    co_await attempts_.during(start_attempts(first));
    if (!winner_) {
      base::fail(base::ErrorKind::kBusy, "{}", reason_);
    }
    co_return *winner_;
  }

 private:
  bool is_over() const { return winner_ || (failed_.size() == servers_ && running_ == 0); }

  Task<> start_attempts(std::size_t first) {
    const Clock::time_point give_up = Clock::now() + Failover::kLimit;
    for (std::size_t turn = 0; !is_over() && Clock::now() < give_up; ++turn) {
      const std::size_t server = (first + turn) % servers_;
      if (failed_.size() == servers_) {
        co_await within(give_up - Clock::now(), ended_.wait());
      } else if (!failed_.contains(server)) {
        ++running_;
        attempts_.start(try_server(server));
        const Clock::duration patience = Failover::kHeadStart * (1 << (turn / servers_));
        co_await within(std::min(patience, give_up - Clock::now()), until_done_with(server));
      }
    }
  }

  Task<> until_done_with(std::size_t server) {
    while (!winner_ && !failed_.contains(server)) {
      co_await ended_.wait();
    }
  }

  Task<> try_server(std::size_t server) {
    try {
      const bool has_answer = co_await attempt_(server);
      if (has_answer && !winner_) {
        winner_ = server;
      }
    } catch (const base::Error& error) {
      failed_.insert(server);
      reason_ = error.what();
    }
    --running_;
    ended_.notify();
  }

  const std::size_t servers_;
  const Failover::Attempt& attempt_;
  TaskGroup attempts_;
  std::size_t running_ = 0;
  std::set<std::size_t> failed_;
  std::optional<std::size_t> winner_;
  std::string reason_ = "it did not answer in time";
  Signal ended_;
};

/// Without it, a member that is cut off from the others would keep a watch open, and silent.
constexpr const char* kNeedsLeader = "Grpc-Metadata-Hasleader: true\r\n";

constexpr std::string_view kWatchRoute = "/v3/watch";

/// gRPC's CANCELLED, UNKNOWN, DEADLINE_EXCEEDED and UNAVAILABLE, as during an election.
bool is_about_the_member(std::uint32_t code) {
  return code == 1 || code == 2 || code == 4 || code == 14;
}

bool is_about_the_login(std::string_view refusal) {
  return refusal.contains("user name is empty") || refusal.contains("invalid auth token") ||
         refusal.contains("revision of auth store is old") || refusal.contains("permission denied");
}

[[noreturn]] void fail_refused(std::string_view refusal) {
  if (refusal.contains("too large") || refusal.contains("larger than max")) {
    base::fail(base::ErrorKind::kTooLarge,
               "the record is larger than etcd takes. Use less env or metadata");
  }
  const bool is_login = is_about_the_login(refusal) || refusal.contains("authentication failed");
  base::fail(base::ErrorKind::kBusy, "etcd refuses: {}{}", base::printable(refusal),
             is_login ? ". MAYFLY_ETCD_USER and MAYFLY_ETCD_PASSWORD must name a user who may read "
                        "and write the prefix /mayfly"
                      : "");
}

}  // namespace

Task<std::size_t> Failover::run(const Attempt& attempt) {
  const std::size_t first = preferred_;
  HedgedRequest request(servers_, attempt);
  const std::size_t winner = co_await request.run(first);
  if (winner != first) {
    preferred_ = winner;
    moved_.notify();
  }
  co_return winner;
}

Task<> Failover::until_passed_over(std::size_t server) {
  while (preferred_ == server) {
    co_await moved_.wait();
  }
}

Task<bool> EtcdGateway::Reply::advance() {
  message.reset();
  std::size_t end = unread.find('\n');
  while (end == unread.npos) {
    const std::size_t searched = unread.size();
    unread += co_await exchange->read();
    if (unread.size() > HttpClient::kMaxReply) {
      base::fail(base::ErrorKind::kBusy, "etcd sent too much at once");
    }
    end = unread.size() == searched ? searched : unread.find('\n', searched);
  }
  interpret(std::string_view(unread).substr(0, end));
  unread.erase(0, end + 1);
  co_return message.has_value();
}

/// A stream wraps each message in "result", or sends an "error" in its place.
void EtcdGateway::Reply::interpret(std::string_view line) {
  try {
    const auto whole = base::Value::parse_json(line, "its reply");
    const auto error = whole.find("error");
    if (exchange->status() != 200 || error) {
      const base::Value details = error && error->json().is_object() ? *error : whole;
      refusal = details["message"].string();
      code = details[details.find("code") ? "code" : "grpc_code"].integer<std::uint32_t>();
      return;
    }
    const base::Value result = whole.find("result").value_or(whole);
    // A watch that the user may not have is answered as one that was made, and ended at once.
    if (const auto reason = result.find("cancel_reason"); reason && !reason->string().empty()) {
      constexpr std::uint32_t kAborted = 10;
      refusal = reason->string();
      code = kAborted;
      return;
    }
    message = result;
  } catch (const base::Error&) {
    refusal = fmt::format("status {}: {}", exchange->status(), base::printable(line));
  }
}

Task<bool> EtcdGateway::ask(const HttpRequest& request, std::unique_ptr<Reply>& answer,
                            std::string& excuse, std::size_t member) {
  const ServerUrl& url = members_[member];
  HttpRequest addressed = request;
  addressed.target.insert(0, url.path);
  // Failover repeats every request anyway.
  addressed.is_repeatable = true;
  auto reply = std::make_unique<Reply>();
  reply->member = member;
  reply->exchange = co_await client_.open(url, addressed);
  if (request.target != kWatchRoute) {
    // Only a reply that has been read to its end frees its connection for the next request.
    reply->unread = co_await reply->exchange->read_all();
  }
  const bool has_message = co_await reply->advance();
  if (!has_message && reply->code == 0) {
    base::fail(base::ErrorKind::kBusy, "{} answers with {}", url.text(), reply->refusal);
  }
  if (!has_message && is_about_the_member(reply->code)) {
    excuse = reply->refusal;
    co_return false;
  }
  if (!answer) {
    answer = std::move(reply);
  }
  co_return true;
}

Task<std::unique_ptr<EtcdGateway::Reply>> EtcdGateway::ask_any(HttpRequest request) {
  std::unique_ptr<Reply> answer;
  std::string excuse;
  const Failover::Attempt attempt = [&](std::size_t member) {
    return ask(request, answer, excuse, member);
  };
  try {
    co_await failover_.run(attempt);
  } catch (const base::Error& error) {
    base::fail(base::ErrorKind::kBusy, "etcd is out of reach: {}",
               excuse.empty() ? error.what() : base::printable(excuse));
  }
  co_return answer;
}

Task<std::unique_ptr<EtcdGateway::Reply>> EtcdGateway::open(const char* route, std::string body) {
  // A token may be missing, then expired, and then outdated by a change of the roles.
  constexpr int kLogins = 2;
  HttpRequest request{"POST", route, "", std::move(body)};
  for (int logins = 0;; ++logins) {
    const std::string token = token_;
    request.fields = kNeedsLeader + (token.empty() ? "" : "Authorization: " + token + "\r\n");
    std::unique_ptr<Reply> reply = co_await ask_any(request);
    if (reply->message) {
      co_return reply;
    }
    if (logins == kLogins || login_.user.empty() || !is_about_the_login(reply->refusal)) {
      fail_refused(reply->refusal);
    }
    co_await log_in(token);
  }
}

Task<base::Value> EtcdGateway::call(const char* route, std::string body) {
  const std::unique_ptr<Reply> reply = co_await open(route, std::move(body));
  co_return reply->message.value();
}

/// Only once etcd asks for it, so that its authentication can be turned on and off beneath us.
Task<> EtcdGateway::log_in(std::string refused_token) {
  const AsyncMutex::Lock lock = co_await logging_in_.lock();
  if (token_ != refused_token) {
    co_return;
  }
  const HttpRequest request{
      "POST", "/v3/auth/authenticate", kNeedsLeader,
      base::to_json_text({{"name", login_.user}, {"password", login_.password}})};
  const std::unique_ptr<Reply> reply = co_await ask_any(request);
  if (!reply->message && !reply->refusal.contains("authentication is not enabled")) {
    fail_refused(reply->refusal);
  }
  const std::string token = reply->message ? reply->message.value()["token"].string() : "";
  if (token.find_first_of("\r\n") != token.npos) {
    base::fail(base::ErrorKind::kBusy, "etcd gave a token that is not one line");
  }
  token_ = token;
}

}  // namespace mayfly::agent::fleet
