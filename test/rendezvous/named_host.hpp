#pragma once

#include "support/network.hpp"

namespace farpoint::test {

/// A network namespace whose commands see their own host name and /etc/hosts.
class NamedHost : public Netns {
 public:
  NamedHost(std::string name, const std::string& hosts) : name_(std::move(name)) {
    if (!have_program("hostname")) skip("hostname is not installed");
    write_file(files_ / "hosts", "127.0.0.1 localhost\n" + hosts);
    run({"mount", "--bind", files_ / "hosts", "/etc/hosts"});
  }

  /// Returns the command line that runs `words` on this host.
  Strings command(const Strings& words) const {
    Strings line = prefix();
    line.insert(line.end(), {"unshare", "--uts", "sh", "-c",
                             R"(hostname "$0" && RESOLV_MULTI=on exec "$@")", name_});
    line.insert(line.end(), words.begin(), words.end());
    return line;
  }

 private:
  std::string name_;
  TempDir files_;
};

}  // namespace farpoint::test
