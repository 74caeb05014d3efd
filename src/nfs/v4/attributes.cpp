#include "nfs/v4/attributes.hpp"

#include <algorithm>

namespace rpcrdma::nfs::v4 {
namespace {

constexpr std::size_t kMaxBitmapWords = 64;

/// Room for an ACL, which must be skipped to be refused.
constexpr std::size_t kMaxValuesSize = std::size_t{1} << 20;

/// In the order of their numbers, which is that of the wire.
void for_each_attribute(auto& all, const auto& visit) {
  visit(Attribute::supported_attrs, all.supported_attrs);
  visit(Attribute::type, all.type);
  visit(Attribute::fh_expire_type, all.fh_expire_type);
  visit(Attribute::change, all.change);
  visit(Attribute::size, all.size);
  visit(Attribute::link_support, all.link_support);
  visit(Attribute::symlink_support, all.symlink_support);
  visit(Attribute::named_attr, all.named_attr);
  visit(Attribute::fsid, all.fsid);
  visit(Attribute::unique_handles, all.unique_handles);
  visit(Attribute::lease_time, all.lease_time);
  visit(Attribute::rdattr_error, all.rdattr_error);
  visit(Attribute::aclsupport, all.aclsupport);
  visit(Attribute::cansettime, all.cansettime);
  visit(Attribute::case_insensitive, all.case_insensitive);
  visit(Attribute::case_preserving, all.case_preserving);
  visit(Attribute::chown_restricted, all.chown_restricted);
  visit(Attribute::filehandle, all.filehandle);
  visit(Attribute::fileid, all.fileid);
  visit(Attribute::files_avail, all.files_avail);
  visit(Attribute::files_free, all.files_free);
  visit(Attribute::files_total, all.files_total);
  visit(Attribute::homogeneous, all.homogeneous);
  visit(Attribute::maxfilesize, all.maxfilesize);
  visit(Attribute::maxlink, all.maxlink);
  visit(Attribute::maxname, all.maxname);
  visit(Attribute::maxread, all.maxread);
  visit(Attribute::maxwrite, all.maxwrite);
  visit(Attribute::mode, all.mode);
  visit(Attribute::no_trunc, all.no_trunc);
  visit(Attribute::numlinks, all.numlinks);
  visit(Attribute::owner, all.owner);
  visit(Attribute::owner_group, all.owner_group);
  visit(Attribute::rawdev, all.rawdev);
  visit(Attribute::space_avail, all.space_avail);
  visit(Attribute::space_free, all.space_free);
  visit(Attribute::space_total, all.space_total);
  visit(Attribute::space_used, all.space_used);
  visit(Attribute::time_access, all.time_access);
  visit(Attribute::time_access_set, all.time_access_set);
  visit(Attribute::time_delta, all.time_delta);
  visit(Attribute::time_metadata, all.time_metadata);
  visit(Attribute::time_modify, all.time_modify);
  visit(Attribute::time_modify_set, all.time_modify_set);
  visit(Attribute::mounted_on_fileid, all.mounted_on_fileid);
  visit(Attribute::suppattr_exclcreat, all.suppattr_exclcreat);
  visit(Attribute::clone_blksize, all.clone_blksize);
  visit(Attribute::change_attr_type, all.change_attr_type);
  visit(Attribute::mode_umask, all.mode_umask);
  visit(Attribute::xattr_support, all.xattr_support);
}

void put_values(const Fattr& attributes, auto& wire) {
  for_each_attribute(attributes, [&](Attribute /*which*/, const auto& value) {
    if (value) {
      wire(*value);
    }
  });
}

/// The values form one opaque. Each is a whole number of words, so it needs no padding.
void put_attributes(const Fattr& attributes, auto& wire) {
  ByteCounter counter;
  Sizer sizer(counter);
  put_values(attributes, sizer);
  wire(attributes.present(), static_cast<std::uint32_t>(counter.size));
  put_values(attributes, wire);
}

}  // namespace

void Bitmap::put(auto& wire) const {
  std::size_t count = words_.size();
  while (count > 0 && words_[count - 1] == 0) {
    --count;
  }
  wire(static_cast<std::uint32_t>(count));
  for (const Word word : std::span(words_).first(count)) {
    wire(word);
  }
}

void Bitmap::fields(const Bitmap& self, Encoder& wire) { self.put(wire); }
void Bitmap::fields(const Bitmap& self, Sizer& wire) { self.put(wire); }

void Bitmap::fields(Bitmap& self, Decoder& wire) {
  XdrReader& reader = wire.reader();
  const std::size_t count = reader.get_u32();
  if (count > kMaxBitmapWords) {
    return reader.fail();
  }
  for (std::size_t index = 0; index < count; ++index) {
    self.words_[std::min(index, self.words_.size() - 1)] |= reader.get_u32();
  }
}

Bitmap Fattr::present() const {
  Bitmap found;
  for_each_attribute(*this, [&](Attribute which, const auto& value) {
    if (value) {
      found.add(which);
    }
  });
  return found;
}

void Fattr::keep_only(const Bitmap& wanted) {
  for_each_attribute(*this, [&](Attribute which, auto& value) {
    if (!wanted.has(which)) {
      value.reset();
    }
  });
}

void Fattr::fields(const Fattr& self, Encoder& wire) { put_attributes(self, wire); }
void Fattr::fields(const Fattr& self, Sizer& wire) { put_attributes(self, wire); }

void Fattr::fields(Fattr& self, Decoder& wire) {
  Bitmap sent;
  wire(sent);
  XdrReader values(wire.reader().get_opaque(kMaxValuesSize));

  Bitmap known;
  for_each_attribute(self, [&](Attribute which, const auto& /*value*/) { known.add(which); });
  self.unknown = sent.without(known);
  if (!self.unknown.empty()) {
    return;
  }

  Decoder decoder(values);
  for_each_attribute(self, [&](Attribute which, auto& value) {
    if (sent.has(which)) {
      decoder(value.emplace());
    }
  });
  if (!values.ok() || values.remaining() > 0) {
    wire.reader().fail();
  }
}

}  // namespace rpcrdma::nfs::v4
