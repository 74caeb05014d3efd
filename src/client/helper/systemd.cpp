#include "client/helper/systemd.hpp"

#include <fmt/core.h>
#include <systemd/sd-bus.h>
#include <systemd/sd-daemon.h>
#include <systemd/sd-login.h>
#include <unistd.h>

#include <cctype>
#include <chrono>
#include <cstdlib>
#include <filesystem>
#include <memory>
#include <thread>

#include "support/errors.hpp"
#include "support/printable.hpp"

namespace rpcrdma::mount {
namespace {

constexpr std::chrono::microseconds kSystemdTimeout = std::chrono::seconds(10);
constexpr std::size_t kMaxUnitName = 255;

std::string scope_of(pid_t process) { return fmt::format("rpcrdma-mount-{}.scope", process); }

std::string unit_of(pid_t process) {
  char* name = nullptr;
  if (sd_pid_get_unit(process, &name) < 0) {
    return "";
  }
  return std::unique_ptr<char, void (*)(void*)>(name, std::free).get();
}

/// systemd.unit(5), "String escaping for inclusion in unit names".
std::string mount_unit_of(std::string_view mount_point) {
  std::string name;
  for (const char character : mount_point.substr(1)) {
    const auto byte = static_cast<unsigned char>(character);
    if (byte == '/') {
      name += '-';
    } else if (std::isalnum(byte) != 0 || byte == ':' || byte == '_' ||
               (byte == '.' && !name.empty())) {
      name += character;
    } else {
      name += fmt::format("\\x{:02x}", byte);
    }
  }
  return (name.empty() ? "-" : name) + ".mount";
}

/// Returns a negative errno value on failure. Uses systemd's private socket, which is for root and
/// needs no D-Bus daemon.
int start_scope(pid_t process, const std::string& description, const char* before) {
  sd_bus* opened = nullptr;
  int status = sd_bus_new(&opened);
  const std::unique_ptr<sd_bus, sd_bus* (*)(sd_bus*)> bus(opened, sd_bus_close_unref);
  status = status < 0 ? status : sd_bus_set_address(opened, "unix:path=/run/systemd/private");
  status = status < 0 ? status : sd_bus_set_method_call_timeout(opened, kSystemdTimeout.count());
  status = status < 0 ? status : sd_bus_start(opened);
  if (status < 0) {
    return status;
  }
  // clang-format off
  return sd_bus_call_method(opened, "org.freedesktop.systemd1", "/org/freedesktop/systemd1",
      "org.freedesktop.systemd1.Manager", "StartTransientUnit", nullptr, nullptr,
      "ssa(sv)a(sa(sv))", scope_of(process).c_str(), "fail", 5,
      "Description", "s", description.c_str(),
      "PIDs", "au", 1, static_cast<std::uint32_t>(process),
      "After", "as", 1, "network.target",
      "Before", "as", 2, "remote-fs.target", before,
      "CollectMode", "s", "inactive-or-failed",
      0);
  // clang-format on
}

Result<void> move_to_scope(pid_t process, const std::string& mount_point, ScopeOrder order) {
  const std::string unit = mount_unit_of(mount_point);
  const bool ordered = order == ScopeOrder::after_mount_unit && unit.size() <= kMaxUnitName;
  const std::string old_unit = unit_of(process);
  const int status = start_scope(process, "NFS client for " + printable(mount_point),
                                 ordered ? unit.c_str() : "shutdown.target");
  if (status < 0) {
    return errno_error(-status, "systemd gives it no scope of its own");
  }
  // systemd replies before it moves the process. Wait for the move: if the old unit stopped first,
  // the process would be killed with it.
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(2);
  while (unit_of(process) == old_unit && std::chrono::steady_clock::now() < deadline) {
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  return {};
}

}  // namespace

bool systemd_sees_our_mounts() {
  std::error_code error;
  return sd_booted() > 0 &&
         std::filesystem::read_symlink("/proc/self/ns/mnt", error) ==
             std::filesystem::read_symlink("/proc/1/ns/mnt", error) &&
         !error;
}

bool runs_in_mount_unit() { return unit_of(::getpid()).ends_with(".mount"); }

Result<void> enter_own_scope(const std::string& mount_point, ScopeOrder order) {
  return move_to_scope(::getpid(), mount_point, order);
}

Result<void> separate_units(pid_t other, const std::string& mount_point, ScopeOrder order) {
  const pid_t self = ::getpid();
  const std::string unit = order == ScopeOrder::none ? "" : unit_of(self);
  if (unit.empty() || unit != unit_of(other)) {
    return {};
  }
  return move_to_scope(unit == scope_of(self) ? other : self, mount_point, order);
}

}  // namespace rpcrdma::mount
