// standin_ctl: the stand-in's controls, for shell tests.

#include <iostream>

#include "standin/fabric/control.hpp"

namespace {

using rpcrdma::standin::Control;

constexpr std::array<std::pair<std::string_view, void (Control::*)(const std::string&)>, 10>
    kCommands{{{"add-host", &Control::add_host},
               {"cut", &Control::cut},
               {"restore", &Control::restore},
               {"port-down", &Control::port_down},
               {"port-up", &Control::port_up},
               {"remove", &Control::remove},
               {"plug", &Control::plug},
               {"lose-rtu", &Control::lose_rtu},
               {"refuse-zero-length-writes", &Control::refuse_zero_length_writes},
               {"allow-zero-length-writes", &Control::allow_zero_length_writes}}};

bool run(std::string_view command, const std::string& target) {
  if (command == "counters") {
    for (const auto& [name, value] : Control().counters(target)) {
      std::cout << name << ' ' << value << '\n';
    }
    return true;
  }
  if (command == "stop") {
    Control().stop(std::stoi(target));
    return true;
  }
  for (const auto& [name, action] : kCommands) {
    if (name == command) {
      (Control().*action)(target);
      return true;
    }
  }
  return false;
}

}  // namespace

int main(int argc, char** argv) {
  try {
    if (argc == 3 && run(argv[1], argv[2])) {
      return 0;
    }
  } catch (const std::exception& error) {
    std::cerr << "standin_ctl: " << error.what() << '\n';
    return 1;
  }
  std::cerr << "usage: standin_ctl stop PID\n       standin_ctl COMMAND [host:]ADDRESS\n"
               "commands: counters";
  for (const auto& [name, action] : kCommands) {
    std::cerr << ' ' << name;
  }
  std::cerr << '\n';
  return 2;
}
