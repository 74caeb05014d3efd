#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "rpcrdma/address.hpp"
#include "rpcrdma/call.hpp"
#include "rpcrdma/function.hpp"
#include "rpcrdma/result.hpp"

namespace rpcrdma::storage {

/// The defaults are those of exports(5).
struct ExportOptions {
  bool writable = false;
  bool sync = true;
  bool secure = true;
  bool root_squash = true;
  bool all_squash = false;
  bool crossmnt = false;  ///< File systems below the export are served too.
  std::uint32_t anonymous_uid = 65534;
  std::uint32_t anonymous_gid = 65534;

  /// Whom a caller that claims this identity, or none, acts as.
  Credentials squash(const std::optional<Credentials>& claimed) const;

  std::string to_string() const;
};

struct Network {
  Address address;
  unsigned prefix_length = 0;

  static Network of_host(const Address& host) noexcept;
  bool contains(const Address& candidate) const noexcept;
};

/// One `client(options)` word.
struct ClientRule {
  /// In order of precedence.
  enum class Kind : std::uint8_t { host, network, everyone };

  Kind kind = Kind::everyone;
  std::string client;  ///< As written.
  std::vector<Network> networks;
  ExportOptions options;
  std::string origin;  ///< `FILE:LINE`
};

struct Export {
  std::string path;                  ///< With symlinks resolved.
  std::vector<std::string> aliases;  ///< Other spellings that clients may mount it by.
  std::optional<std::string> fsid;   ///< A decimal number, or 32 lower-case hex digits.
  std::vector<ClientRule> rules;

  /// Of the rules that match, the earliest of the most specific kind.
  const ClientRule* rule_for(const Address& client) const noexcept;
};

using ExportTable = std::vector<Export>;

/// Each message begins `FILE:LINE: `. Use the table only if there are no errors.
struct ParsedExports {
  ExportTable table;
  std::vector<std::string> errors;
  std::vector<std::string> warnings;
};

/// Gives a host's addresses, or none.
using HostResolver = Function<std::vector<Address>(const std::string& name)>;

std::vector<Address> resolve_host(const std::string& name);

/// Reads exports(5) syntax. It blocks, to look at the folders and to resolve host names.
ParsedExports parse_exports(std::string_view text, std::string_view file_name,
                            const HostResolver& resolve = resolve_host);
ParsedExports load_exports(const std::filesystem::path& file);

/// Exports a folder to the loopback addresses: `rw,insecure,no_root_squash`.
Result<Export> export_to_loopback(const std::filesystem::path& folder);

/// An absolute path with no `.`, `..`, or needless slash. It does not look at the disk.
std::string normal_path(std::string_view path);

/// The table in exports(5) syntax, one rule a line, with every option spelled out.
std::string to_string(const ExportTable& table);

}  // namespace rpcrdma::storage
