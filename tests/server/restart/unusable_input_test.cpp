// State directories and clients that the server cannot use, and the accounts that it asks the
// system for.

#include <gtest/gtest.h>

#include <algorithm>
#include <fstream>

#include "../exports/fake_name_service.hpp"
#include "server/exports/access/name_service.hpp"
#include "server/exports/table/exports.hpp"
#include "server/restart/state_directory.hpp"
#include "testing/helpers.hpp"

namespace rpcrdma::storage {
namespace {

void expect_unusable_state(const std::filesystem::path& directory,
                           const std::filesystem::path& blamed, int number) {
  const Result<StateDirectory> opened = StateDirectory::open(directory);
  ASSERT_FALSE(opened) << blamed;
  const Error& error = opened.error();
  EXPECT_EQ(error.number, number) << error.message;
  EXPECT_TRUE(error.message.starts_with("cannot use " + blamed.string() + ':')) << error.message;
  EXPECT_TRUE(error.message.ends_with("--state-dir")) << error.message;
}

TEST(UnusableState, AFileInThePlaceOfTheDirectoryIsNamed) {
  const test::ScratchDirectory scratch;
  const std::filesystem::path file = scratch.path() / "file";
  std::ofstream(file) << "kept";
  expect_unusable_state(file, file, ENOTDIR);
  expect_unusable_state(file / "deep/state", file / "deep/state", ENOTDIR);
  EXPECT_EQ(std::filesystem::file_size(file), 4U);
}

TEST(UnusableState, WhatCannotBeReadIsNamedAndNeverReplaced) {
  for (const char* name : {"key", "format"}) {
    const test::ScratchDirectory state;
    std::filesystem::create_directory(state.path() / name);
    expect_unusable_state(state.path(), state.path() / name, EISDIR);
    EXPECT_TRUE(std::filesystem::is_directory(state.path() / name));
  }
}

TEST(UnusableState, ALinkInThePlaceOfTheLockIsNotFollowed) {
  const test::ScratchDirectory state;
  std::filesystem::create_symlink("target", state.path() / "lock");
  expect_unusable_state(state.path(), state.path(), ELOOP);
  EXPECT_FALSE(std::filesystem::exists(state.path() / "target"));
}

TEST(UnusableClients, EachIsRefusedWithItsCause) {
  const test::ScratchDirectory directory;
  for (const auto& [client, cause] : {std::pair("@", "names no netgroup"),
                                      {"gss/krb5", "needs Kerberos"},
                                      {"fe80::1%eth0", "names an interface"}}) {
    const ParsedExports parsed = parse_exports(directory.path().string() + ' ' + client + "(rw)",
                                               "exports", std::make_shared<FakeNameService>());
    ASSERT_EQ(parsed.errors.size(), 1U) << client;
    EXPECT_NE(parsed.errors[0].find(cause), std::string::npos) << parsed.errors[0];
  }
}

TEST(SystemAccounts, RootIsInItsOwnGroup) {
  const auto groups = system_name_service()->groups_of(0);
  ASSERT_TRUE(groups);
  EXPECT_EQ(std::ranges::count(*groups, 0U), 1);
}

}  // namespace
}  // namespace rpcrdma::storage
