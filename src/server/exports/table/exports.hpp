#pragma once

// This directory owns the exports(5) file: its parser, and the table that results. Parsing blocks,
// and runs at a start or on a reload's worker. Any thread may read a finished table. It may call
// the name service of exports/access, and look at the exported directories.

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "rpcrdma/address.hpp"
#include "rpcrdma/call.hpp"
#include "rpcrdma/result.hpp"
#include "server/exports/access/nss_cache.hpp"

namespace rpcrdma::storage {

/// The defaults are those of exports(5).
struct ExportOptions {
  bool writable = false;
  bool sync = true;
  bool secure = true;
  bool root_squash = true;
  bool all_squash = false;
  bool crossmnt = false;       ///< File systems below the export are served too.
  bool nohide = false;         ///< Version 3 enters it from the export that it is mounted in.
  bool subtree_check = false;  ///< Each call checks the directories above its file.
  bool acl = true;
  bool rdirplus = true;
  bool delegations = true;
  std::uint32_t anonymous_uid = 65534;
  std::uint32_t anonymous_gid = 65534;

  /// The credentials that a caller acts with, given those in its call, if any.
  Credentials squash(const std::optional<Credentials>& claimed) const;

  std::string to_string() const;

  /// Differs between options that give a client different rights.
  std::uint64_t digest() const noexcept;
};

struct Subnet {
  Address address;
  unsigned prefix_length = 0;

  static Subnet of_host(const Address& host) noexcept;
  bool contains(const Address& candidate) const noexcept;

  /// With the bits of the host cleared.
  std::string to_string() const;
};

/// One `client(options)` word.
struct ClientRule {
  /// In order of precedence.
  enum class Kind : std::uint8_t { host, network, pattern, netgroup, everyone };

  Kind kind = Kind::everyone;
  std::string client;            ///< As written, except that a network is in its plain form.
  std::vector<Subnet> networks;  ///< A host has none if DNS was down when the file was read.
  ExportOptions options;
  std::optional<std::string> fsid;
  std::string origin;  ///< `FILE:LINE`

  /// Returns nullopt if a name lookup that it needs has no answer.
  std::optional<bool> matches(const Address& address, NssLookups& lookups) const;
};

struct ExportEntry {
  std::string path;                  ///< With symlinks resolved.
  std::vector<std::string> aliases;  ///< Other spellings that clients may mount it by.
  std::set<std::string> fsids;  ///< Of all its rules: decimal numbers, or 32 lower-case hex digits.
  std::optional<std::string> mountpoint;  ///< Served only while something is mounted there.
  std::vector<ClientRule> rules;          ///< In order of precedence.
  bool is_missing = false;                ///< Its directory was not there, and is waited for.

  /// The first rule that matches. Null if none does, or if a name lookup has no answer.
  const ClientRule* rule_for(const Address& client, NssLookups& lookups) const;

  /// A rule with no `fsid=` has the lowest of the others'.
  std::optional<std::string> fsid_for(const ClientRule& rule) const;

  bool any_rule_has(bool ExportOptions::* option) const;

  /// The rule's options and the export's own, with every default spelled out.
  std::string options_text(const ClientRule& rule) const;
};

using ExportTable = std::vector<ExportEntry>;

/// Each message begins `FILE:LINE: `. Use the table only if there are no errors.
struct ParsedExports {
  ExportTable table;
  std::vector<std::string> errors;
  std::vector<std::string> warnings;
};

/// Reads exports(5) syntax. It blocks, to look at the directories and to resolve host names, but
/// gives up on those that do not answer.
ParsedExports parse_exports(std::string_view text, std::string_view file_name,
                            std::shared_ptr<NameService> names = system_name_service());

/// What decides, besides the file, whether an export waits.
struct LoadOptions {
  /// Where /etc/fstab puts file systems that are not mounted. An export there waits as if it had
  /// `mountpoint`: serving the directory underneath would make its clients' handles stale.
  std::vector<std::string> absent_mounts;

  /// No admin is present to fix the file, so a missing host or directory is only a warning.
  bool unattended = false;
};

/// Reads `file`, and then the files in the directory `file`.d whose names end in `.exports`.
ParsedExports load_exports(const std::filesystem::path& file,
                           std::shared_ptr<NameService> names = system_name_service(),
                           LoadOptions load_options = {});

/// Exports a directory to the loopback addresses: `rw,insecure,no_root_squash`.
Result<ExportEntry> export_to_loopback(const std::filesystem::path& directory);

/// An absolute path with no `.`, `..`, or needless slash. It does not look at the disk.
std::string normal_path(std::string_view path);

/// The table in exports(5) syntax, one rule a line, with every option spelled out.
std::string to_string(const ExportTable& table);

/// A line for each rule that gives more than it may seem to.
std::vector<std::string> risks_of(const ExportTable& table);

}  // namespace rpcrdma::storage
