#include "client/fuse/device/programs.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/errors.hpp"

namespace rpcrdma::mount {
namespace {

std::vector<char*> pointers_to(std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (std::string& text : strings) {
    pointers.push_back(text.data());
  }
  pointers.push_back(nullptr);
  return pointers;
}

void complete(Invocation& invocation) {
  std::erase_if(invocation.descriptors, [](int descriptor) { return descriptor < 0; });
  for (char** variable = environ; *variable != nullptr; ++variable) {
    invocation.variables.emplace_back(*variable);
  }
  if (invocation.file.empty()) {
    invocation.file = invocation.arguments.front();
  }
}

}  // namespace

Result<pid_t> start_program(Invocation invocation) {
  complete(invocation);
  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  for (const int descriptor : invocation.descriptors) {
    ::posix_spawn_file_actions_adddup2(&actions, descriptor, descriptor);  // Clears FD_CLOEXEC.
  }
  pid_t child = 0;
  const int number = ::posix_spawnp(&child, invocation.file.c_str(), &actions, nullptr,
                                    pointers_to(invocation.arguments).data(),
                                    pointers_to(invocation.variables).data());
  ::posix_spawn_file_actions_destroy(&actions);
  if (number != 0) {
    return errno_error(number, "cannot run " + invocation.arguments.front());
  }
  return child;
}

Result<bool> run_program(Invocation invocation) {
  const Result<pid_t> child = start_program(std::move(invocation));
  if (!child) {
    return child.error();
  }
  int status = 0;
  return TEMP_FAILURE_RETRY(::waitpid(*child, &status, 0)) == *child && WIFEXITED(status) &&
         WEXITSTATUS(status) == 0;
}

void become_program(Invocation invocation) {
  complete(invocation);
  for (const int descriptor : invocation.descriptors) {
    ::fcntl(descriptor, F_SETFD, 0);
  }
  ::execvpe(invocation.file.c_str(), pointers_to(invocation.arguments).data(),
            pointers_to(invocation.variables).data());
  for (const int descriptor : invocation.descriptors) {
    ::fcntl(descriptor, F_SETFD, FD_CLOEXEC);
  }
}

}  // namespace rpcrdma::mount
