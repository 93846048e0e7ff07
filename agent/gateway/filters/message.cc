#include "agent/gateway/filters/message.h"

#include <boost/beast/http/basic_parser.hpp>

#include "agent/gateway/filters/refusal.h"
#include "base/text.h"

namespace mayfly::agent::traffic {

namespace beast = boost::beast;

/// Beast has a parser type for requests and another for replies. This is what they share.
struct MessageParser::Engine {
  virtual ~Engine() = default;
  virtual std::size_t parse(std::string_view bytes) = 0;

  Head head;
  std::vector<Field> trailers;
  bool has_head = false;
  bool in_body = false;
  bool done = false;
};

namespace {

template <bool kIsRequest>
class BeastEngine final : public MessageParser::Engine, beast::http::basic_parser<kIsRequest> {
 public:
  explicit BeastEngine(bool has_no_body) {
    this->header_limit(MessageParser::kMaxHeadBytes);
    this->body_limit(boost::none);
    this->skip(has_no_body);
  }

  std::size_t parse(std::string_view bytes) override {
    Code error;
    const std::size_t used = this->put(boost::asio::buffer(bytes), error);
    if (error && error != beast::http::error::need_more) {
      refuse("the HTTP message is malformed: {}", error.message());
    }
    return used;
  }

 private:
  using Text = beast::string_view;
  using Code = beast::error_code;

  void on_request_impl(beast::http::verb, Text method, Text target, int version, Code&) override {
    head.method = method;
    head.target = target;
    head.is_http_1_0 = version == 10;
  }

  void on_response_impl(int status, Text reason, int version, Code&) override {
    head.status = status;
    head.reason = reason;
    head.is_http_1_0 = version == 10;
  }

  void on_field_impl(beast::http::field, Text name, Text value, Code&) override {
    (has_head ? trailers : head.fields).push_back({std::string(name), std::string(value)});
  }

  void on_header_impl(Code&) override {
    has_head = true;
    in_body = !this->chunked();
  }

  void on_body_init_impl(const boost::optional<std::uint64_t>&, Code&) override {}
  std::size_t on_body_impl(Text bytes, Code&) override { return bytes.size(); }
  void on_chunk_header_impl(std::uint64_t size, Text, Code&) override { in_body = size > 0; }

  std::size_t on_chunk_body_impl(std::uint64_t left, Text bytes, Code&) override {
    in_body = bytes.size() < left;
    return bytes.size();
  }

  void on_finish_impl(Code&) override { done = true; }
};

}  // namespace

bool Field::is(std::string_view lower_case_name) const {
  return beast::iequals(name, lower_case_name);
}

const Field* Head::only(std::string_view lower_case_name) const {
  const Field* found = nullptr;
  for (const Field& field : fields) {
    if (field.is(lower_case_name)) {
      if (found != nullptr) {
        refuse("the HTTP request has more than one {} header", field.name);
      }
      found = &field;
    }
  }
  return found;
}

std::string Head::folded(std::string_view lower_case_name) const {
  std::string values;
  for (const Field& field : fields) {
    if (field.is(lower_case_name)) {
      values.append(values.empty() ? "" : ",").append(base::fold(field.value));
    }
  }
  return values;
}

void Head::remove(std::string_view lower_case_name) {
  std::erase_if(fields, [&](const Field& field) { return field.is(lower_case_name); });
}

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

MessageParser::MessageParser(Kind kind) {
  if (kind == Kind::kRequest) {
    engine_ = std::make_unique<BeastEngine<true>>(false);
  } else {
    engine_ = std::make_unique<BeastEngine<false>>(kind == Kind::kReplyToHead);
  }
}

MessageParser::~MessageParser() = default;

std::string_view MessageParser::take(std::string_view& bytes) {
  if (!engine_->in_body) {
    take_line(bytes);
    return {};
  }
  bytes_in_lines_ = lines_ = 0;
  const std::string_view body = bytes.substr(0, engine_->parse(bytes));
  bytes.remove_prefix(body.size());
  return body;
}

/// Beast is given whole lines, so that its verdict cannot depend on how the bytes were split.
void MessageParser::take_line(std::string_view& bytes) {
  const std::size_t newline = bytes.find('\n');
  const std::string_view piece = newline == bytes.npos ? bytes : bytes.substr(0, newline + 1);
  bytes.remove_prefix(piece.size());
  bytes_in_lines_ += piece.size();
  if (bytes_in_lines_ > kMaxHeadBytes) {
    refuse("the HTTP headers are larger than the limit of {} bytes", kMaxHeadBytes);
  }
  line_ += piece;
  // Beast reads the last chunk's line again with each trailer.
  const bool is_chunk_line = engine_->has_head && unparsed_.size() <= 2;
  if (is_chunk_line && line_.size() > kMaxChunkLineBytes) {
    refuse("the line that starts an HTTP chunk is longer than the limit of {} bytes",
           kMaxChunkLineBytes);
  }
  if (!line_.ends_with('\n')) {
    return;
  }
  if (++lines_ > kMaxLines) {
    refuse("the HTTP message has more than the limit of {} headers", kMaxLines);
  }
  if (!line_.ends_with("\r\n") || line_.find('\r') != line_.size() - 2) {
    refuse("the HTTP message is malformed: a line must end with CR and LF, and hold neither");
  }
  if (line_.front() == ' ' || line_.front() == '\t') {
    refuse("the HTTP message is malformed: a line starts with a space");
  }
  if (!engine_->has_head && line_ == "PRI * HTTP/2.0\r\n") {
    refuse("HTTP/2 is relayed only inside TLS, to a host that has no secrets. Use HTTP/1.1");
  }
  // Clients do without the space before an empty reason, and Beast does not.
  if (lines_ == 1 && !engine_->has_head && line_.starts_with("HTTP/1.") &&
      line_.size() == std::string_view("HTTP/1.1 200\r\n").size()) {
    line_.insert(line_.size() - 2, " ");
  }
  unparsed_ += line_;
  line_.clear();
  unparsed_.erase(0, engine_->parse(unparsed_));
}

bool MessageParser::has_head() const { return engine_->has_head; }
bool MessageParser::is_done() const { return engine_->done; }
Head& MessageParser::head() { return engine_->head; }
const std::vector<Field>& MessageParser::trailers() const { return engine_->trailers; }

}  // namespace mayfly::agent::traffic
