#include "agent/net/http_parser.h"

#include <utility>

#include <boost/beast/http/basic_parser.hpp>

#include "agent/net/http_chunks.h"
#include "base/error.h"
#include "base/text.h"

namespace mayfly::agent {

namespace beast = boost::beast;

/// Beast has a parser type for requests and another for replies. This is what they share.
struct Parser::Engine {
  virtual ~Engine() = default;
  virtual std::size_t parse(std::string_view bytes, beast::error_code& error) = 0;
  virtual void parse_end(beast::error_code& error) = 0;

  Head head;
  std::string body;
  bool begun = false;
  bool has_head = false;
  bool done = false;
};

namespace {

template <bool kIsRequest>
class BeastEngine final : public Parser::Engine, beast::http::basic_parser<kIsRequest> {
 public:
  explicit BeastEngine(bool has_no_body = false) {
    this->skip(has_no_body);
    this->header_limit(Parser::kMaxHeadBytes);
    this->body_limit(boost::none);
  }

  std::size_t parse(std::string_view bytes, beast::error_code& error) override {
    // Beast asserts that it sees this much of a chunked body's end, and at least this much is due.
    if (has_head && this->chunked() && chunk_left_ == 0 && bytes.size() < kLastChunk.size()) {
      error = beast::http::error::need_more;
      return 0;
    }
    const std::size_t used = this->put(boost::asio::buffer(bytes), error);
    if (this->is_header_done()) {
      head.keep_alive = this->keep_alive();
      head.content_length = this->content_length().value_or(0);
      head.is_chunked = this->chunked();
    }
    return used;
  }

  void parse_end(beast::error_code& error) override { this->put_eof(error); }

 private:
  using Text = beast::string_view;
  using Code = beast::error_code;

  void on_request_impl(beast::http::verb, Text method, Text target, int version, Code&) override {
    head.method = method;
    head.target = target;
    head.path = target.substr(0, target.find('?'));
    head.query = target.substr(std::min(head.path.size() + 1, target.size()));
    head.is_http_1_0 = version == 10;
  }

  void on_response_impl(int status, Text reason, int, Code&) override {
    head.status = status;
    head.reason = reason;
  }

  void on_field_impl(beast::http::field, Text name, Text value, Code&) override {
    // Trailers come this way too, and must not pass for headers.
    if (!has_head) {
      head.fields.emplace(base::fold(name), value);
      head.lines.emplace_back(name, value);
    }
  }

  void on_header_impl(Code&) override { has_head = true; }

  void on_body_init_impl(const boost::optional<std::uint64_t>&, Code&) override {}

  std::size_t on_body_impl(Text bytes, Code&) override {
    body += bytes;
    return bytes.size();
  }

  void on_chunk_header_impl(std::uint64_t size, Text, Code&) override { chunk_left_ = size; }

  std::size_t on_chunk_body_impl(std::uint64_t, Text bytes, Code& error) override {
    chunk_left_ -= bytes.size();
    return on_body_impl(bytes, error);
  }

  void on_finish_impl(Code&) override { done = true; }

  std::uint64_t chunk_left_ = 0;
};

[[noreturn]] void reject(const beast::error_code& error) {
  if (error == beast::http::error::header_limit) {
    base::fail(base::ErrorKind::kTooLarge, "the HTTP headers are larger than the limit of {} bytes",
               Parser::kMaxHeadBytes);
  }
  base::fail(base::ErrorKind::kInvalid, "the HTTP message is malformed: {}", error.message());
}

}  // namespace

std::string_view Head::field(std::string_view name) const {
  const auto found = fields.find(name);
  return found == fields.end() ? std::string_view() : found->second;
}

Parser::Parser(Kind kind) {
  if (kind == Kind::kRequest) {
    engine_ = std::make_unique<BeastEngine<true>>();
  } else {
    engine_ = std::make_unique<BeastEngine<false>>(kind == Kind::kReplyToHead);
  }
}

Parser::~Parser() = default;

void Parser::feed(std::string_view bytes) {
  pending_ += bytes;
  engine_->begun |= !pending_.empty();
  std::string_view rest = pending_;
  beast::error_code error;
  while (!rest.empty() && !is_done() && !error) {
    const bool is_head = !has_head();
    const std::size_t used = engine_->parse(rest, error);
    head_bytes_ += is_head ? used : 0;
    rest.remove_prefix(used);
  }
  pending_.erase(0, pending_.size() - rest.size());

  // Beast sets no limit on a chunk's header or on trailers, and forgets the fields it has passed
  // on.
  if (head_bytes_ > kMaxHeadBytes ||
      (error == beast::http::error::need_more && pending_.size() > kMaxHeadBytes)) {
    reject(beast::http::error::header_limit);
  }
  if (error && error != beast::http::error::need_more) {
    reject(error);
  }
}

void Parser::finish() {
  beast::error_code error = beast::http::error::partial_message;
  if (has_head()) {
    engine_->parse_end(error);
  }
  if (error && !is_done()) {
    reject(error);
  }
}

bool Parser::has_begun() const { return engine_->begun; }
bool Parser::has_head() const { return engine_->has_head; }
bool Parser::is_done() const { return engine_->done; }
const Head& Parser::head() const { return engine_->head; }
std::string Parser::take_body() { return std::exchange(engine_->body, {}); }

}  // namespace mayfly::agent
