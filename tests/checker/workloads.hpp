// A workload plans some files, and the processes that act on each.
#pragma once

#include <functional>
#include <vector>

#include "process.hpp"

namespace checker {

using Work = std::function<void(Process&)>;

struct Role {
  int view;
  SharedFile* file;
  Work work;
  bool is_bystander = false;
};

class Plan {
 public:
  explicit Plan(const PhaseContext& context) : context_(context) {}

  const Options& options() const { return context_.options; }
  SharedFile& add_file(std::string_view name, FileKind kind, size_t size = 0);
  void add_actors(SharedFile& file, int view, int count, const Work& work);
  // On each of the first `views` views, as many as the options say.
  void add_actors_on_views(SharedFile& file, int views, const Work& work);
  void add_bystanders(const std::vector<SharedFile*>& files);
  const std::vector<Role>& roles() const { return roles_; }

 private:
  const PhaseContext& context_;
  std::vector<Role> roles_;
};

struct Workload {
  std::string_view name;
  void (*plan)(Plan&);
  std::vector<Promise> promises;  // A run that never checked one of these fails.
  std::string_view needs;         // A feature that --avoid can name.
  bool tolerates_full_disk;
};

void plan_handover(Plan& plan);
void plan_direct(Plan& plan);
void plan_full(Plan& plan);
void plan_locks(Plan& plan);
void plan_ranges(Plan& plan);
void plan_flock(Plan& plan);
void plan_page(Plan& plan);
void plan_append(Plan& plan);
void plan_replace(Plan& plan);
void plan_publish(Plan& plan);
void plan_exclusive(Plan& plan);

// What a name of the kind kReplaced holds once it has been replaced that many times.
std::vector<uint8_t> contents_of_version(SharedFile& file, uint32_t version);

// Opens, reads, maps, stats and lists the files until it is killed.
[[noreturn]] void run_bystander(Process& process, const std::vector<SharedFile*>& files);

}  // namespace checker
