// The commands of `mayfly`. Each returns its exit status, or throws.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "agent/config/config.h"
#include "api/cli/ids.h"

namespace mayfly::api::cli {

/// The exit status when mayfly itself fails, as with `docker run` and `timeout`.
inline constexpr int kOwnFailure = 125;

struct NetworkFlags {
  std::vector<std::string> allow;
  /// NAME@HOST
  std::vector<std::string> secrets;
};

struct RunOptions {
  std::optional<std::string> code;
  std::optional<std::string> file;
  std::vector<std::string> args;
  std::optional<std::string> language;
  std::optional<std::string> template_name;
  std::optional<std::string> from_snapshot;
  std::optional<double> timeout_seconds;
  std::vector<std::string> env;
  std::vector<std::string> put;
  std::vector<std::string> exclude;
  std::optional<std::string> out;
  NetworkFlags network;
  bool json = false;
};

int run(const RunOptions& options);

/// How a command reports: as a table or lines, as JSON, or only ids.
struct Format {
  bool json = false;
  bool quiet = false;
};

struct CreateOptions {
  std::optional<std::string> template_name;
  std::optional<std::string> from_snapshot;
  std::optional<std::string> ttl;
  std::optional<std::string> max_lifetime;
  bool persistent = false;
  std::optional<unsigned> memory_mb;
  std::vector<std::string> labels;
  std::vector<std::string> env;
  std::vector<std::string> writable;
  NetworkFlags network;
};

int create(const CreateOptions& options, Format format);

struct ForkOptions {
  std::optional<unsigned> count;
  std::optional<std::string> ttl;
  std::vector<std::string> labels;
};

/// `id` is a sandbox's or a snapshot's.
int fork(const std::string& id, const ForkOptions& options, Format format);

struct ListOptions {
  std::optional<std::string> tenant;
  std::optional<std::string> status;
  std::vector<std::string> labels;
  /// The same two, as Docker spells them.
  std::vector<std::string> filters;
};

int list_sandboxes(const ListOptions& options, Format format);

/// Deletes each, or posts to its route `action`. One that fails does not keep the others from it.
/// `host` is that of a fleet which is to answer, or empty for any.
int act_on_each(const Collection& collection, const std::vector<std::string>& ids,
                std::optional<std::string_view> action, std::string_view host, Format format);

int take_snapshot(const std::string& sandbox, Format format);
int list_snapshots(const std::optional<std::string>& sandbox,
                   const std::optional<std::string>& tenant, Format format);

struct TemplateOptions {
  std::optional<std::string> image;
  std::optional<std::string> from;
  std::vector<std::string> steps;
  std::vector<std::string> put;
  NetworkFlags network;
  std::optional<unsigned> cpus;
  std::optional<std::string> memory;
  std::optional<std::string> disk;
};

int build_template(const std::string& name, const TemplateOptions& options, Format format);
int list_templates(const std::optional<std::string>& tenant, Format format);
int remove_templates(const std::vector<std::string>& names,
                     const std::optional<std::string>& tenant);

int show_log(const std::string& sandbox, bool follow);

struct ExecOptions {
  std::vector<std::string> words;
  std::optional<std::string> line;
  bool interactive = false;
  bool tty = false;
  std::vector<std::string> env;
  std::optional<std::string> folder;
  std::optional<double> timeout_seconds;
  /// What allows a host that the command was denied, unless that is `mayfly egress`.
  std::optional<std::string> remedy;
};

int exec(const std::string& sandbox, const ExecOptions& options, Format format);

/// Uses only the options' variables and folder.
int shell(const std::string& sandbox, ExecOptions options);

int copy(const std::string& from, const std::string& to);

/// Changes to the policy that a sandbox has.
struct PolicyOptions {
  bool reset = false;
  std::optional<std::string> by_default;
  std::vector<std::string> allow;
  std::vector<std::string> block;
};

int show_or_set_policy(const std::string& sandbox, const PolicyOptions& options, Format format);

struct PreviewOptions {
  std::optional<unsigned> port;
  bool close = false;
};

int preview(const std::string& sandbox, const PreviewOptions& options, Format format);

int create_key(const std::optional<std::string>& tenant, const std::vector<std::string>& scopes,
               Format format);
int list_keys(Format format);

int list_hosts(Format format);
int drain(const std::string& host, bool undo, Format format);

struct AuditOptions {
  std::optional<std::string> sandbox;
  std::optional<std::string> tenant;
};

int show_audit(const AuditOptions& options, Format format);
int verify_audit(Format format);

struct McpOptions {
  std::optional<std::string> isolation;
  std::optional<std::string> template_name;
  std::vector<std::string> env;
  NetworkFlags network;
  std::vector<std::string> shares;
  std::vector<std::string> exclude;
  std::optional<std::string> out;

  /// Empty for our own tools, which have none of the rest.
  std::vector<std::string> command;
  std::optional<std::string> setup;
  std::vector<std::string> setup_allow;
  std::vector<std::string> put;
  std::vector<std::string> writable;
  std::optional<std::string> data_from;
  std::vector<std::string> tools;
  std::optional<double> timeout_seconds;
  bool no_snapshot = false;
  bool accept_changes = false;
  bool refresh = false;
};

int serve_mcp(const McpOptions& options);
int inspect_mcp(McpOptions options, Format format);

struct ServeOptions {
  std::optional<std::string> config_file;
  agent::Settings flags;
  /// Started by another command: takes a free port, ends when idle, and reports its start.
  bool background = false;
};

int serve(const ServeOptions& options);
[[noreturn]] void serve_in_emulated_host();

int doctor(bool json);
int prune(bool with_fleet, Format format);

/// For an installation: builds the guest's kernel if need be, and copies it into `folder`.
int export_kernel(const std::string& folder);

struct BenchOptions {
  std::optional<unsigned> runs;
  /// "calls", "sandboxes", "network" or "mcp"; without it, all four. With a peer, a list of the
  /// comparison's parts.
  std::optional<std::string> only;
  /// The server for the last. Without a command, a bare one.
  McpOptions server;
  bool json = false;

  /// The peer to compare with. The rest is for that comparison.
  std::optional<std::string> firecracker;
  std::optional<std::string> template_name;
  std::optional<unsigned> seconds;
  std::optional<unsigned> sandboxes;
};

int bench(const BenchOptions& options);

}  // namespace mayfly::api::cli
