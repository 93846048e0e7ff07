// What sandboxes use, and what takes the disk.

#include <nlohmann/json.hpp>

#include "agent/async/worker.h"
#include "api/http/handlers.h"
#include "base/text.h"

namespace mayfly::api::http {
namespace {

base::Json metrics_json(const agent::SandboxMetrics& metrics) {
  const auto cpu_time = std::chrono::floor<std::chrono::microseconds>(metrics.cpu_time);
  return {{"cpu_seconds", std::chrono::duration<double>(cpu_time).count()},
          {"memory_bytes", metrics.memory_bytes},
          {"disk_bytes", metrics.disk_bytes},
          {"sent_bytes", metrics.sent_bytes},
          {"received_bytes", metrics.received_bytes}};
}

base::Json measured_json(const agent::MeasuredSandbox& sandbox) {
  base::Json json = metrics_json(sandbox.metrics);
  json["id"] = sandbox.id;
  json["tenant"] = sandbox.tenant;
  json["template"] = sandbox.template_name;
  json["status"] = name_of(sandbox.status);
  json["labels"] = sandbox.labels;
  return json;
}

base::Json disk_json(const agent::DiskReport& report) {
  base::Json json = {
      {"items", base::Json::array()},
      {"stored_bytes", report.stored_bytes},
      {"stored_limit_bytes", report.stored_limit_bytes},
      {"free_bytes", report.free_bytes ? base::Json(*report.free_bytes) : base::Json()}};
  std::uint64_t bytes = 0;
  for (const auto& [kind, total] : report.kinds) {
    json["kinds"].push_back({{"kind", name_of(kind)},
                             {"count", total.count ? base::Json(*total.count) : base::Json()},
                             {"bytes", total.bytes},
                             {"freeable_bytes", total.freeable_bytes}});
    bytes += total.bytes;
  }
  json["total_bytes"] = bytes;
  for (const agent::DiskReport::Item& item : report.items) {
    json["items"].push_back({{"kind", name_of(item.kind)},
                             {"id", item.id},
                             {"tenant", item.tenant},
                             {"bytes", item.bytes},
                             {"freeable_bytes", item.freeable_bytes}});
  }
  return json;
}

/// Refuses any other parameter.
std::optional<std::string> tenant_asked_for(const Request& request) {
  for (const auto& [name, value] : request.query()) {
    if (name != "tenant") {
      base::fail(base::ErrorKind::kInvalid,
                 "\"{}\" is not a supported parameter. The only one is tenant",
                 base::printable(name));
    }
  }
  return request.query("tenant");
}

}  // namespace

Task<> get_sandbox_metrics(Request& request) {
  const agent::SandboxMetrics metrics =
      co_await request.service.metrics(request.context, request.ids.at(0));
  co_await request.reply(metrics_json(metrics));
}

Task<> get_metrics_of_all(Request& request) {
  constexpr std::string_view kType = "application/json";
  const agent::UsageHandle usage = request.service.usage(request.context);
  std::string piece = fmt::format(R"({{"other_hosts":{},"sandboxes":[)",
                                  base::to_json_text(request.service.other_hosts()));
  const char* separator = "\n";
  const agent::MeasuredBatch send = [&](const std::vector<agent::MeasuredSandbox>& batch) {
    for (const agent::MeasuredSandbox& sandbox : batch) {
      piece.append(std::exchange(separator, ",\n"));
      piece.append(base::to_json_text(measured_json(sandbox)));
    }
    return request.exchange.reply_piece(kType, std::exchange(piece, {}), false);
  };
  co_await usage.metrics(tenant_asked_for(request), send);
  piece += "]}\n";
  co_await request.exchange.reply_piece(kType, std::move(piece), true);
}

Task<> get_disk(Request& request) {
  constexpr std::size_t kBytesPerItem = 512;
  const agent::UsageHandle usage = request.service.usage(request.context);
  const agent::DiskReport report = co_await usage.disk(tenant_asked_for(request));
  const std::size_t bytes = report.items.size() * kBytesPerItem;
  request.hold(bytes);
  std::string text;
  std::function<void()> job = [&] { text = base::to_json_text(disk_json(report)); };
  co_await agent::run_off_loop(request.caller().tenant, bytes, std::move(job));
  co_await request.exchange.reply_json(200, std::move(text));
}

}  // namespace mayfly::api::http
