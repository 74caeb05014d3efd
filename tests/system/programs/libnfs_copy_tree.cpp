// Copies a tree of directories and files with libnfs, a client that shares no code with ours. Its
// own tools can neither make a directory nor walk one.
//
//   libnfs_copy_tree URL put LOCAL REMOTE
//   libnfs_copy_tree URL get REMOTE LOCAL

#include <fcntl.h>
#include <nfsc/libnfs.h>
#include <sys/stat.h>

#include <filesystem>
#include <fstream>
#include <iostream>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

namespace {

namespace fs = std::filesystem;

class Session {
 public:
  explicit Session(const std::string& url) {
    const std::unique_ptr<nfs_url, decltype(&nfs_destroy_url)> parts(
        nfs_parse_url_dir(nfs(), url.c_str()), nfs_destroy_url);
    check(parts ? nfs_mount(nfs(), parts->server, parts->path) : -1, url);
  }

  void put(const fs::path& local, const fs::path& remote) {
    if (fs::is_directory(local)) {
      check(nfs_mkdir(nfs(), remote.c_str()), remote);
      for (const fs::directory_entry& entry : fs::directory_iterator(local)) {
        put(entry.path(), remote / entry.path().filename());
      }
      return;
    }
    nfsfh* file = nullptr;
    check(nfs_creat(nfs(), remote.c_str(), 0644, &file), remote);
    std::ifstream input(local, std::ios::binary);
    while (input.read(block_.data(), std::ssize(block_)).gcount() > 0) {
      check(nfs_write(nfs(), file, input.gcount(), block_.data()), remote);
    }
    check(nfs_close(nfs(), file), remote);
  }

  void get(const fs::path& remote, const fs::path& local) {
    fs::create_directory(local);
    nfsdir* directory = nullptr;
    check(nfs_opendir(nfs(), remote.c_str(), &directory), remote);
    while (const nfsdirent* entry = nfs_readdir(nfs(), directory)) {
      const std::string name = entry->name;
      if (!S_ISDIR(entry->mode)) {
        get_file(remote / name, local / name);
      } else if (name != "." && name != "..") {
        get(remote / name, local / name);
      }
    }
    nfs_closedir(nfs(), directory);
  }

 private:
  void get_file(const fs::path& remote, const fs::path& local) {
    nfsfh* file = nullptr;
    check(nfs_open(nfs(), remote.c_str(), O_RDONLY, &file), remote);
    std::ofstream output(local, std::ios::binary);
    while (const int count = check(nfs_read(nfs(), file, block_.size(), block_.data()), remote)) {
      output.write(block_.data(), count);
    }
    check(nfs_close(nfs(), file), remote);
  }

  int check(int status, const std::string& subject) const {
    if (status < 0) {
      throw std::runtime_error(subject + ": " + nfs_get_error(nfs()));
    }
    return status;
  }

  nfs_context* nfs() const { return context_.get(); }

  std::unique_ptr<nfs_context, decltype(&nfs_destroy_context)> context_{nfs_init_context(),
                                                                        nfs_destroy_context};
  std::vector<char> block_ = std::vector<char>(65536);
};

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv, argv + argc);
  Session session(words.at(1));
  if (words.at(2) == "put") {
    session.put(words.at(3), words.at(4));
  } else {
    session.get(words.at(3), words.at(4));
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << "libnfs_copy_tree: " << error.what() << '\n';
  return 1;
}
