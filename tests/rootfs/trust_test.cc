#include "rootfs/guest/trust.h"

#include <sys/stat.h>

#include <cstdlib>
#include <filesystem>

#include "base/file.h"
#include "base/units.h"
#include "protocol/guest.h"
#include "tests/support/errors.h"

namespace mayfly::rootfs {
namespace {

class Trust : public testing::Test {
 public:
  Trust() {
    ::mkdtemp(root.data());
    std::filesystem::create_directories(root + "/etc/ssl/certs");
  }
  ~Trust() override { std::filesystem::remove_all(root); }

  static std::string pem(std::string_view name) {
    return fmt::format("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", name);
  }

  void put(const std::string& path, const std::string& text, mode_t mode = 0644) const {
    std::filesystem::create_directories(std::filesystem::path(root + path).parent_path());
    base::replace_file(root + path, text, mode);
  }

  void link_bundle_to(const std::string& path) const {
    std::filesystem::remove(root + bundle);
    std::filesystem::create_symlink(root + path, root + bundle);
  }

  std::string held(const std::string& path) const {
    return base::read_file(root + path, base::kMiB);
  }

  void expect_public_roots() const {
    // The start of ISRG Root X1, which vouches for Let's Encrypt.
    EXPECT_THAT(held(bundle), testing::HasSubstr("MIIFazCCA1OgAwIBAgIRAIIQz7DSQONZRGPgu2OCiwAw"));
    EXPECT_THAT(held(bundle), testing::EndsWith("-----\n" + gateway));
  }

  std::string root = testing::TempDir() + "/trust-XXXXXX";
  const std::string bundle = protocol::guest::kTrustedFile;
  const std::string gateway = pem("gateway");
  const std::string own = pem("the image's");
};

TEST_F(Trust, AddsToTheBundleOnceAndToWhatTheBundleIsMadeFrom) {
  put(bundle, own.substr(0, own.size() - 1));
  put("/usr/local/share/ca-certificates/other.crt", own);
  trust(gateway, root);
  trust(gateway, root);
  EXPECT_EQ(held(bundle), own + gateway);
  EXPECT_EQ(held("/usr/local/share/ca-certificates/mayfly.crt"), gateway);
}

TEST_F(Trust, FollowsALinkToABundle) {
  put("/etc/extracted/all.pem", own);
  link_bundle_to("/etc/extracted/all.pem");
  trust(gateway, root);
  EXPECT_EQ(held(bundle), own + gateway);
  EXPECT_TRUE(std::filesystem::is_symlink(root + bundle));
}

TEST_F(Trust, FindsTheBundlesOfOtherDistributions) {
  for (const char* path :
       {"/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"}) {
    put(path, own);
    trust(gateway, root);
    EXPECT_EQ(held(path), own + gateway);
    EXPECT_EQ(held(bundle), own + gateway);
    std::filesystem::remove(root + path);
    std::filesystem::remove(root + bundle);
  }
}

TEST_F(Trust, GivesThePublicRootsToAnImageThatHasNoBundle) {
  trust("", root);
  EXPECT_FALSE(std::filesystem::exists(root + bundle));
  trust(gateway, root);
  expect_public_roots();
  put(bundle, "");
  trust(gateway, root);
  expect_public_roots();
  link_bundle_to("/nowhere");
  trust(gateway, root);
  expect_public_roots();
}

TEST_F(Trust, NeitherChangesNorCopiesAnotherFileThatALinkLeadsTo) {
  put("/etc/passwd", "root");
  put("/etc/key.pem", own, 0600);
  ASSERT_EQ(::mkfifo((root + "/pipe").c_str(), 0666), 0);
  for (const char* path : {"/etc/passwd", "/etc/key.pem", "/pipe"}) {
    link_bundle_to(path);
    trust(gateway, root);
    expect_public_roots();
  }
  EXPECT_EQ(held("/etc/passwd"), "root");
  EXPECT_EQ(held("/etc/key.pem"), own);
}

}  // namespace
}  // namespace mayfly::rootfs
