#include "rootfs/guest/trust.h"

#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cstdio>

#include "base/error.h"
#include "base/file.h"
#include "base/units.h"
#include "protocol/guest.h"

namespace mayfly::rootfs {
namespace {

constexpr std::size_t kMaxBundleBytes = 16 * base::kMiB;

/// Mozilla's list, for an image that has no bundle. Its programs come with lists of their own,
/// which SSL_CERT_FILE overrides.
constexpr char kPublicRoots[] =
#include "public_roots.inc"
    ;

constexpr std::array kOtherBundles = {
    "/etc/pki/tls/certs/ca-bundle.crt",                   // Red Hat, Amazon
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",  // Fedora
    "/etc/ssl/ca-bundle.pem",                             // SUSE
    "/etc/ssl/cert.pem",                                  // Alpine, Arch
    "/etc/ssl/certs/ca-bundle.crt",                       // Nix
};

/// update-ca-certificates and update-ca-trust make the bundles anew, from these among others.
constexpr std::array kAnchorFolders = {"/usr/local/share/ca-certificates",
                                       "/etc/pki/ca-trust/source/anchors", "/etc/pki/trust/anchors",
                                       "/etc/ca-certificates/trust-source/anchors"};

/// Empty unless it is a bundle. A confined user may own the folder, and may have put a link to any
/// file there, so only certificates that everyone can read count. A link is followed only once.
std::string read_bundle(const base::Fd& file, const std::string& path) {
  struct stat status{};
  if (!file || ::fstat(file.get(), &status) < 0 || !S_ISREG(status.st_mode) ||
      (status.st_mode & S_IROTH) == 0) {
    return {};
  }
  std::string held = base::read_all(file.get(), kMaxBundleBytes, path);
  return held.contains("-----BEGIN CERTIFICATE-----") ? held : std::string();
}

/// Returns what the bundle then holds, which is nothing if there is no bundle.
std::string extend_bundle(const std::string& path, const std::string& certificate) {
  const base::Fd file(::open(path.c_str(), O_RDWR | O_APPEND | O_NONBLOCK | O_NOCTTY | O_CLOEXEC));
  std::string held = read_bundle(file, path);
  if (!held.empty() && !held.contains(certificate)) {
    const std::string added = held.ends_with('\n') ? certificate : "\n" + certificate;
    base::write_all(file.get(), added, path);
    held += added;
  }
  return held;
}

/// In place of whatever is there, such as a link that leads nowhere.
void write_anew(const std::string& path, const std::string& text) {
  ::unlink(path.c_str());
  base::write_all(base::open_file(path, O_WRONLY | O_CREAT | O_EXCL, 0644).get(), text, path);
}

void add_anchor(const std::string& folder, const std::string& certificate) {
  const std::string path = folder + "/mayfly.crt";
  if (::access(folder.c_str(), F_OK) == 0 && extend_bundle(path, certificate).empty()) {
    write_anew(path, certificate);
  }
}

template <typename Step>
void report_failure_of(Step step) {
  try {
    step();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "mayfly-guest: %s\n", error.what());
  }
}

}  // namespace

void trust(const std::string& certificate, const std::string& root) {
  if (certificate.empty()) {
    return;
  }
  std::string other;
  for (const char* path : kOtherBundles) {
    report_failure_of([&] {
      std::string held = extend_bundle(root + path, certificate);
      if (other.empty()) {
        other = std::move(held);
      }
    });
  }
  report_failure_of([&] {
    const std::string path = root + protocol::guest::kTrustedFile;
    if (extend_bundle(path, certificate).empty()) {
      write_anew(path, other.empty() ? kPublicRoots + certificate : other);
    }
  });
  for (const char* folder : kAnchorFolders) {
    report_failure_of([&] { add_anchor(root + folder, certificate); });
  }
}

}  // namespace mayfly::rootfs
