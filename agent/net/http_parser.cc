#include "agent/net/http_parser.h"

#include <algorithm>
#include <utility>

#include <boost/beast/http/basic_parser.hpp>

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
  std::vector<Field> trailers;
  /// The piece of the body that the last parse() found in its input.
  std::string_view piece;
  bool in_body = false;
  bool begun = false;
  bool has_head = false;
  bool done = false;
};

namespace {

template <bool kIsRequest>
class BeastEngine final : public Parser::Engine, beast::http::basic_parser<kIsRequest> {
 public:
  BeastEngine(bool has_no_body, std::size_t max_head_bytes) {
    this->skip(has_no_body);
    this->header_limit(max_head_bytes);
    this->body_limit(boost::none);
  }

  std::size_t parse(std::string_view bytes, beast::error_code& error) override {
    piece = {};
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

  void on_response_impl(int status, Text reason, int version, Code&) override {
    head.is_http_1_0 = version == 10;
    head.status = status;
    head.reason = reason;
  }

  void on_field_impl(beast::http::field, Text name, Text value, Code&) override {
    // Trailers come this way too, and must not pass for headers.
    (has_head ? trailers : head.fields).push_back({std::string(name), std::string(value)});
  }

  void on_header_impl(Code&) override {
    has_head = true;
    in_body = !this->chunked();
  }

  void on_body_init_impl(const boost::optional<std::uint64_t>&, Code&) override {}

  std::size_t on_body_impl(Text bytes, Code&) override {
    piece = bytes;
    return bytes.size();
  }

  void on_chunk_header_impl(std::uint64_t size, Text, Code&) override { in_body = size > 0; }

  std::size_t on_chunk_body_impl(std::uint64_t left, Text bytes, Code& error) override {
    in_body = bytes.size() < left;
    return on_body_impl(bytes, error);
  }

  void on_finish_impl(Code&) override { done = true; }
};

[[noreturn]] void reject_head(std::size_t limit) {
  base::fail(base::ErrorKind::kTooLarge, "the HTTP headers are larger than the limit of {} bytes",
             limit);
}

[[noreturn]] void reject(std::string_view why) {
  base::fail(base::ErrorKind::kInvalid, "the HTTP message is malformed: {}", why);
}

void reject_if_failed(const beast::error_code& error) {
  if (error && error != beast::http::error::need_more) {
    reject(error.message());
  }
}

auto is_named(std::string_view name) {
  return [name](const Field& field) { return field.is(name); };
}

}  // namespace

bool Field::is(std::string_view wanted) const { return beast::iequals(name, wanted); }

bool Head::has(std::string_view name) const { return std::ranges::any_of(fields, is_named(name)); }

std::string_view Head::field(std::string_view name) const {
  const auto found = std::ranges::find_if(fields, is_named(name));
  return found == fields.end() ? std::string_view() : found->value;
}

std::string Head::folded(std::string_view name) const {
  std::string values;
  for (const Field& each : fields) {
    if (each.is(name)) {
      values.append(values.empty() ? "" : ",").append(base::fold(each.value));
    }
  }
  return values;
}

void Head::remove(std::string_view name) { std::erase_if(fields, is_named(name)); }

void Head::set(std::string name, std::string value) {
  remove(name);
  fields.push_back({std::move(name), std::move(value)});
}

std::string fields_text(const std::vector<Field>& fields) {
  std::string text;
  for (const Field& field : fields) {
    text.append(field.name).append(": ").append(field.value).append("\r\n");
  }
  return text + "\r\n";
}

Parser::Parser(Kind kind, std::size_t max_head_bytes) : max_head_bytes_(max_head_bytes) {
  if (kind == Kind::kRequest) {
    engine_ = std::make_unique<BeastEngine<true>>(false, max_head_bytes);
  } else {
    engine_ = std::make_unique<BeastEngine<false>>(kind == Kind::kReplyToHead, max_head_bytes);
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
    // Beast asserts that it sees this much of a chunked body's end, and at least this much is due.
    if (!is_head && !engine_->in_body && rest.size() < kLastChunk.size()) {
      break;
    }
    const std::size_t used = engine_->parse(rest, error);
    body_ += engine_->piece;
    head_bytes_ += is_head ? used : 0;
    rest.remove_prefix(used);
  }
  pending_.erase(0, pending_.size() - rest.size());

  // Beast sets no limit on a chunk's header or on trailers, and forgets the fields it has passed
  // on.
  if (head_bytes_ > max_head_bytes_ || error == beast::http::error::header_limit ||
      (error == beast::http::error::need_more && pending_.size() > max_head_bytes_)) {
    reject_head(max_head_bytes_);
  }
  reject_if_failed(error);
}

std::string_view Parser::take(std::string_view& bytes) {
  if (!engine_->in_body) {
    take_line(bytes);
    return {};
  }
  head_bytes_ = lines_ = 0;
  beast::error_code error;
  bytes.remove_prefix(engine_->parse(bytes, error));
  reject_if_failed(error);
  return engine_->piece;
}

/// Beast is given whole lines, so that its verdict cannot depend on how the bytes were split.
void Parser::take_line(std::string_view& bytes) {
  const std::size_t newline = bytes.find('\n');
  const std::string_view piece = newline == bytes.npos ? bytes : bytes.substr(0, newline + 1);
  bytes.remove_prefix(piece.size());
  head_bytes_ += piece.size();
  if (head_bytes_ > max_head_bytes_) {
    reject_head(max_head_bytes_);
  }
  line_ += piece;
  // Beast reads the last chunk's line again with each trailer.
  const bool is_chunk_line = has_head() && pending_.size() <= 2;
  if (is_chunk_line && line_.size() > kMaxChunkLineBytes) {
    base::fail(base::ErrorKind::kInvalid,
               "the line that starts an HTTP chunk is longer than the limit of {} bytes",
               kMaxChunkLineBytes);
  }
  if (!line_.ends_with('\n')) {
    return;
  }
  if (++lines_ > kMaxLines) {
    base::fail(base::ErrorKind::kInvalid, "the HTTP message has more than the limit of {} headers",
               kMaxLines);
  }
  if (!line_.ends_with("\r\n") || line_.find('\r') != line_.size() - 2) {
    reject("a line must end with CR and LF, and hold neither");
  }
  if (line_.front() == ' ' || line_.front() == '\t') {
    reject("a line starts with a space");
  }
  if (!has_head() && line_ == "PRI * HTTP/2.0\r\n") {
    base::fail(base::ErrorKind::kInvalid,
               "HTTP/2 is relayed only inside TLS, to a host that has no secrets. Use HTTP/1.1");
  }
  // Clients do without the space before an empty reason, and Beast does not.
  if (lines_ == 1 && !has_head() && line_.starts_with("HTTP/1.") &&
      line_.size() == std::string_view("HTTP/1.1 200\r\n").size()) {
    line_.insert(line_.size() - 2, " ");
  }
  pending_ += line_;
  line_.clear();
  beast::error_code error;
  pending_.erase(0, engine_->parse(pending_, error));
  reject_if_failed(error);
}

void Parser::finish() {
  beast::error_code error = beast::http::error::partial_message;
  if (has_head()) {
    engine_->parse_end(error);
  }
  if (error && !is_done()) {
    reject(error.message());
  }
}

bool Parser::has_begun() const { return engine_->begun; }
bool Parser::has_head() const { return engine_->has_head; }
bool Parser::is_done() const { return engine_->done; }
const Head& Parser::head() const { return engine_->head; }
Head Parser::take_head() { return std::move(engine_->head); }
const std::vector<Field>& Parser::trailers() const { return engine_->trailers; }
std::string Parser::take_body() { return std::exchange(body_, {}); }

std::string chunk_of(std::string_view bytes) {
  return fmt::format("{:x}\r\n{}\r\n", bytes.size(), bytes);
}

}  // namespace mayfly::agent
