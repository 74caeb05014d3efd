#include "inventor.hpp"
#include "nfs/v4/operations.hpp"

namespace rpcrdma::nfs::v4 {
namespace {

template <typename Wire>
void check_operation() {
  const std::string_view name = Wire::kName;
  SCOPED_TRACE(name);
  check_codec<typename Wire::Arguments>(name == "WRITE" || name == "CREATE");
  check_codec<typename Wire::Results>(name == "READ" || name == "READLINK");
}

template <typename... Wires>
void check_operations() {
  (check_operation<Wires>(), ...);
}

TEST(Nfs4Codec, EveryMessageRoundTripsAndRefusesTruncation) {
  check_operations<Putfh, Getfh, Lookup, SecinfoNoName, Create, Link, Rename, Readdir, Access,
                   Getattr, Setattr, Getxattr, Setxattr, Listxattrs, Read, Readlink, Write, Commit,
                   Seek, Allocate, Clone, Copy, Open, OpenDowngrade, Close, Lock, Lockt, Locku,
                   TestStateid, ExchangeId, CreateSession, BindConnToSession, ReclaimComplete,
                   Sequence>();
  check_codec<callback::Sequence::Arguments>(0);
  check_codec<callback::Sequence::Results>(0);
  check_codec<callback::NotifyLock::Arguments>(0);
  check_codec<callback::Getattr::Arguments>(0);
  check_codec<callback::Getattr::Results>(0);
  check_codec<callback::Recall::Arguments>(0);
  check_codec<callback::RecallAny::Arguments>(0);
}

TEST(Nfs4Codec, AttributesTravelInTheOrderOfTheirNumbers) {
  const Fattr attributes{.type = FileType::directory,
                         .size = 7,
                         .mode = 0644,
                         .owner = Principal{"12345"},
                         .time_modify = Time{-1, 2},
                         .mode_umask = ModeUmask{3, 4}};
  const Bytes bytes = Oracle()
                          .words({3, 1 << 1 | 1 << 4, 1 << 1 | 1 << 4 | 1 << 21, 1 << 17, 48, 2})
                          .hyper(7)
                          .words({0644})
                          .opaque("12345")
                          .hyper(~0ULL)
                          .words({2, 3, 4})
                          .bytes();
  EXPECT_EQ(flat(encode(attributes)), bytes);
  EXPECT_EQ(flat(encode(decode_bytes<Fattr>(bytes).value())), bytes);
}

TEST(Nfs4Codec, UnknownAttributesAreSkippedAndNoted) {
  const auto with_acl = decode_bytes<Fattr>(Oracle().words({1, 1 << 12, 4, 0}).bytes());
  EXPECT_FALSE(with_acl.value().unknown.empty());
  EXPECT_TRUE(with_acl->present().empty());
  const auto far_off = decode_bytes<Fattr>(Oracle().words({6, 0, 0, 0, 0, 0, 1, 0}).bytes());
  EXPECT_FALSE(far_off.value().unknown.empty());
}

TEST(Nfs4Codec, RefusesValuesThatDoNotMatchTheirBitmap) {
  EXPECT_TRUE(decode_bytes<Fattr>(Oracle().words({1, 1 << 4, 8, 0, 0}).bytes()));
  EXPECT_FALSE(decode_bytes<Fattr>(Oracle().words({1, 1 << 4, 4, 0}).bytes()));
  EXPECT_FALSE(decode_bytes<Fattr>(Oracle().words({1, 1 << 4, 12, 0, 0, 0}).bytes()));
  EXPECT_FALSE(decode_bytes<Bitmap>(Oracle().words({0xffffffff, 0}).bytes()));
}

}  // namespace
}  // namespace rpcrdma::nfs::v4
