#include "inventor.hpp"
#include "nfs/v3/mount.hpp"
#include "nfs/v3/procedures.hpp"
#include "testing/helpers.hpp"

namespace rpcrdma::nfs {
namespace {

template <typename Procedure>
void check_procedure(std::uint32_t number) {
  const std::string_view name = Procedure::kName;
  SCOPED_TRACE(name);
  EXPECT_EQ(Procedure::kNumber, number);
  check_codec<typename Procedure::Arguments>(name == "WRITE" || name == "SYMLINK");
  const std::size_t largest =
      check_codec<typename Procedure::Results>(name == "READ" || name == "READLINK");
  if (!name.starts_with("READDIR")) {
    EXPECT_LE(largest, Procedure::max_results_size({}));
  }
}

template <typename... Procedures>
void check_procedures(std::tuple<Procedures...> /*procedures*/) {
  std::uint32_t number = 0;
  (check_procedure<Procedures>(number++), ...);
}

v3::FileHandle handle(std::string_view text) {
  return v3::FileHandle(std::as_bytes(std::span(text)));
}

TEST(NfsCodec, EveryVersion3MessageRoundTripsAndRefusesTruncation) {
  static_assert(std::tuple_size_v<v3::Procedures> == 22);
  check_procedures(v3::Procedures{});
}

TEST(NfsCodec, EveryMountMessageRoundTripsAndRefusesTruncation) {
  check_procedures(mount3::Procedures{});
}

TEST(NfsCodec, FieldsAreInTheOrderOfTheSpecification) {
  const v3::Fattr attributes{
      v3::FileType::symlink, 0644, 2, 3, 4, 5, 6, {7, 8}, 9, 10, {11, 12}, {13, 14}, {15, 16}};
  EXPECT_EQ(flat(encode(attributes)), Oracle()
                                          .words({5, 0644, 2, 3, 4})
                                          .hyper(5)
                                          .hyper(6)
                                          .words({7, 8})
                                          .hyper(9)
                                          .hyper(10)
                                          .words({11, 12, 13, 14, 15, 16})
                                          .bytes());

  const v3::WriteArguments write{handle("file"), 9, 5, v3::StableHow::file_sync,
                                 Buffer::copy_of(std::as_bytes(std::span("hello", 5)))};
  EXPECT_EQ(flat(encode(write)),
            Oracle().opaque("file").hyper(9).words({5, 2}).opaque("hello").bytes());

  const v3::CreateArguments create{
      {handle("dir"), "name"}, v3::CreateMode::exclusive, {.mode = 1}, 77};
  EXPECT_EQ(flat(encode(create)),
            Oracle().opaque("dir").opaque("name").words({2}).hyper(77).bytes());

  const v3::SetattrArguments set{
      handle("f"), {.gid = 7, .mtime = {v3::TimeHow::set_to_client_time, {8, 9}}}, v3::Time{1, 2}};
  EXPECT_EQ(flat(encode(set)),
            Oracle().opaque("f").words({0, 0, 1, 7, 0, 0, 2, 8, 9, 1, 1, 2}).bytes());
}

TEST(NfsCodec, RefusesWhatIsOverABoundOrMeaningless) {
  EXPECT_TRUE(decode_bytes<v3::FileHandle>(Oracle().opaque(std::string(64, 'h')).bytes()));
  EXPECT_FALSE(decode_bytes<v3::FileHandle>(Oracle().opaque(std::string(65, 'h')).bytes()));
  EXPECT_FALSE(decode_bytes<v3::DirOpArgs>(
      Oracle().opaque("d").opaque(std::string(v3::kMaxName + 1, 'n')).bytes()));
  EXPECT_FALSE(decode_bytes<v3::SetTime>(Oracle().words({3}).bytes()));
  EXPECT_FALSE(decode_bytes<mount3::MountResults>(
      Oracle().words({0}).opaque("h").words({0xffffffff, 1}).bytes()));

  v3::ReaddirResults listing{.entries = std::vector<v3::Entry>(v3::kMaxEntries)};
  EXPECT_TRUE(decode<v3::ReaddirResults>(encode(listing)));
  listing.entries.emplace_back();
  EXPECT_FALSE(decode<v3::ReaddirResults>(encode(listing)));
}

TEST(NfsCodec, AListingsSizeIsKnownBeforeItIsEncoded) {
  v3::ReaddirplusResults listing{.dir_attributes = v3::Fattr()};
  std::size_t size = v3::kStatusSize + v3::kEmptyDirListSize;
  for (std::uint64_t seed = 0; seed < 50; ++seed) {
    ASSERT_EQ(encode(listing).size(), size);
    Inventor{seed}(listing.entries.emplace_back());
    size += v3::encoded_size(listing.entries.back());
  }
}

TEST(NfsStatus, MapsBothWays) {
  for (const int number :
       {0, EPERM, ENOENT, EACCES, EEXIST, ENOSPC, EDQUOT, ESTALE, ENOTEMPTY, ENAMETOOLONG}) {
    EXPECT_EQ(errno_from_status(status_from_errno(number)), number);
  }
  EXPECT_EQ(static_cast<int>(status_from_errno(ENOTEMPTY)), 66);
  EXPECT_EQ(status_from_errno(EMFILE), Status::jukebox);
  EXPECT_EQ(status_from_errno(EBADMSG), Status::io);
  EXPECT_EQ(errno_from_status(Status::badhandle), ESTALE);
  EXPECT_EQ(errno_from_status(static_cast<Status>(4242)), EIO);
}

}  // namespace
}  // namespace rpcrdma::nfs
