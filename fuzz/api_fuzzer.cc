// Firecracker's interface, from a client's bytes or a config file as far as the command that would
// be run. No file is opened.
#include <array>
#include <string_view>

#include "base/error.h"
#include "fuzz/input.h"
#include "vmm/firecracker/routes.h"

namespace mayfly::fuzz {
namespace {

using namespace vmm::firecracker;

constexpr std::size_t kMaxBodySize = 1024;

struct Sample {
  std::string_view line;
  std::string_view body;
  std::string_view section;  ///< Of a config file.
};

// Each $ becomes a small id.
constexpr auto kSamples = std::to_array<Sample>({
    {"PUT /boot-source", R"({"kernel_image_path":"k","initrd_path":"i","boot_args":"a -- b"})",
     R"("boot-source":{})"},
    {"PUT /machine-config", R"({"vcpu_count":2,"mem_size_mib":64,"smt":false})",
     R"("machine-config":{})"},
    {"PUT /drives/$",
     R"({"drive_id":"$","path_on_host":"d","is_root_device":true,"partuuid":"0e-01"})",
     R"("drives":[{}])"},
    {"PUT /drives/$",
     R"({"drive_id":"$","path_on_host":"d","is_root_device":false,"cache_type":"Unsafe"})",
     R"("drives":[{}])"},
    {"PUT /network-interfaces/$",
     R"({"iface_id":"$","host_dev_name":"tap$","guest_mac":"06:00:00:00:00:0$"})",
     R"("network-interfaces":[{}])"},
    {"PUT /vsock", R"({"guest_cid":3,"uds_path":"v"})", R"("vsock":{})"},
    {"PUT /entropy", R"({"rate_limiter":{"ops":{"size":0,"refill_time":1}}})", R"("entropy":{})"},
    {"PUT /logger", R"({"log_path":"l","level":"Info","show_level":true})", R"("logger":{})"},
    {"PUT /metrics", R"({"metrics_path":"m","properties":{"a":"b"}})", R"("metrics":{})"},
    {"PATCH /machine-config", R"({"track_dirty_pages":true,"huge_pages":"None"})"},
    {"PATCH /drives/$", R"({"drive_id":"$","path_on_host":"e"})"},
    {"PATCH /network-interfaces/$", R"({"iface_id":"$","rx_rate_limiter":{}})"},
    {"PUT /actions", R"({"action_type":"InstanceStart"})"},
    {"PUT /actions", R"({"action_type":"FlushMetrics"})"},
    {"PATCH /vm", R"({"state":"Paused"})"},
    {"PUT /snapshot/create", R"({"snapshot_path":"s","mem_file_path":"m","snapshot_type":"Diff"})"},
    {"PUT /snapshot/load",
     R"({"snapshot_path":"s","mem_backend":{"backend_type":"File","backend_path":"m"},)"
     R"("network_overrides":[{"iface_id":"$","host_dev_name":"t"}],)"
     R"("vsock_override":{"uds_path":"v"}})"},
    {"GET /"},
    {"GET http://localhost/version"},
    {"GET /vm/config"},
});

constexpr auto kOddValues = std::to_array<std::string_view>(
    {"null", "true", "-1", "1e99", "4294967296", "[]", "{}", R"("")", R"("\u0000")", R"("\" --")"});

std::string with_id(std::string_view text, std::uint64_t id) {
  std::string result;
  for (const char letter : text) {
    result += letter == '$' ? fmt::format("{:x}", id) : std::string(1, letter);
  }
  return result;
}

std::string body_of(const Sample& sample, std::uint64_t id, Input& input) {
  std::string body = with_id(sample.body, id);
  while (!body.empty() && input.one_in(3)) {
    if (const auto colon = body.find("\":", input.below(body.size())); colon != std::string::npos) {
      const std::string value = input.flag()
                                    ? std::string(kOddValues[input.below(kOddValues.size())])
                                    : fmt::format("\"{}\"", input.bytes(24));
      body.replace(colon + 2, body.find_first_of(",}", colon) - colon - 2, value);
    }
  }
  input.damage(body);
  return body;
}

std::string some_request(Input& input) {
  if (input.one_in(16)) {
    return input.bytes(200);
  }
  const Sample& sample = kSamples[input.below(kSamples.size())];
  const std::uint64_t id = input.below(24);
  const std::string body = body_of(sample, id, input);
  std::string text = with_id(sample.line, id) + " HTTP/1.1\r\n";
  if (input.one_in(8)) {
    text += input.flag() ? "Expect: 100-continue\r\n" : input.bytes(40) + "\r\n";
  }
  const std::uint64_t size = input.mostly(body.size());
  text += input.one_in(4)
              ? fmt::format("Transfer-Encoding: chunked\r\n\r\n{:x}\r\n{}\r\n0\r\n{}\r\n", size,
                            body, input.bytes(8))
              : fmt::format("Content-Length: {}\r\n\r\n{}", size, body);
  input.damage(text);
  return text;
}

/// A config that was accepted can be booted, shown, and brought back from a snapshot.
void check(const Config& config) {
  if (config.boot_source) {
    require(!kernel_command_line(config).contains('\0'), "a command line holds no NUL");
    const Config saved = read_note(write_note({config, {"/memory"}})).config;
    require(describe_config(saved) == describe_config(config), "a snapshot keeps its config");
  }
}

std::string serve(const Request& request, Status& status, const Config& saved) {
  Command command;
  try {
    command = interpret(request, status);
    if (const auto* load = std::get_if<LoadSnapshot>(&command)) {
      status.config = with_overrides(saved, *load);
      status.state = State::kPaused;
    }
  } catch (const base::Error&) {
    throw;
  } catch (...) {
    require(false, "every fault is an Error");
  }
  if (auto* config = std::get_if<Config>(&command)) {
    status.config = std::move(*config);
  } else if (std::holds_alternative<Start>(command)) {
    status.state = State::kRunning;
  } else if (std::holds_alternative<Pause>(command)) {
    status.state = State::kPaused;
  }
  const auto* answer = std::get_if<Answer>(&command);
  return answer != nullptr ? answer->json : "";
}

Config some_config_file(Input& input) {
  std::string text = R"({"boot-source":{"kernel_image_path":"k"})";
  while (input.flag()) {
    const Sample& sample = kSamples[input.below(kSamples.size())];
    if (!sample.section.empty()) {
      text +=
          "," + fmt::format(fmt::runtime(sample.section), body_of(sample, input.below(4), input));
    }
  }
  text += "}";
  input.damage(text);
  try {
    return read_config_file(base::Value::parse_json(text, "the file")).config;
  } catch (const base::Error&) {
    return {};
  }
}

}  // namespace

void fuzz(Input& input) {
  const Config saved = some_config_file(input);
  check(saved);

  Status status;
  HttpExchange http([&](const Request& request) { return serve(request, status, saved); },
                    kMaxBodySize);
  while (input.has_more() && !http.finished()) {
    const std::string bytes = some_request(input);
    const std::size_t step = input.one_in(4) ? 1 + input.below(32) : bytes.size();
    for (std::size_t at = 0; at < bytes.size(); at += step) {
      http.receive(std::string_view(bytes).substr(at, step));
      while (const auto reply = http.next_reply()) {
        require(reply->starts_with("HTTP/1.1 400") == reply->contains("{\"fault_message\":"),
                "a fault, and nothing else, has a message");
      }
    }
  }
  check(status.config);
}

}  // namespace mayfly::fuzz
