#include "nfs/v4/attributes.hpp"

#include <algorithm>

namespace rpcrdma::nfs::v4 {
namespace {

constexpr std::size_t kMaxBitmapWords = 64;

/// Room for an ACL, which must be skipped to be refused.
constexpr std::size_t kMaxValuesSize = std::size_t{1} << 20;

/// In the order of their numbers, which is that of the wire.
void for_each_attribute(auto& all, const auto& visit) {
  visit(Attribute::supported, all.supported);
  visit(Attribute::type, all.type);
  visit(Attribute::handle_expiry, all.handle_expiry);
  visit(Attribute::change, all.change);
  visit(Attribute::size, all.size);
  visit(Attribute::link_support, all.link_support);
  visit(Attribute::symlink_support, all.symlink_support);
  visit(Attribute::named_attributes, all.named_attributes);
  visit(Attribute::fsid, all.fsid);
  visit(Attribute::unique_handles, all.unique_handles);
  visit(Attribute::lease_seconds, all.lease_seconds);
  visit(Attribute::listing_error, all.listing_error);
  visit(Attribute::acl_support, all.acl_support);
  visit(Attribute::can_set_time, all.can_set_time);
  visit(Attribute::case_insensitive, all.case_insensitive);
  visit(Attribute::case_preserving, all.case_preserving);
  visit(Attribute::chown_restricted, all.chown_restricted);
  visit(Attribute::handle, all.handle);
  visit(Attribute::file_id, all.file_id);
  visit(Attribute::files_available, all.files_available);
  visit(Attribute::files_free, all.files_free);
  visit(Attribute::files_total, all.files_total);
  visit(Attribute::homogeneous, all.homogeneous);
  visit(Attribute::max_file_size, all.max_file_size);
  visit(Attribute::max_links, all.max_links);
  visit(Attribute::max_name, all.max_name);
  visit(Attribute::max_read, all.max_read);
  visit(Attribute::max_write, all.max_write);
  visit(Attribute::mode, all.mode);
  visit(Attribute::no_truncation, all.no_truncation);
  visit(Attribute::links, all.links);
  visit(Attribute::owner, all.owner);
  visit(Attribute::group, all.group);
  visit(Attribute::device, all.device);
  visit(Attribute::space_available, all.space_available);
  visit(Attribute::space_free, all.space_free);
  visit(Attribute::space_total, all.space_total);
  visit(Attribute::space_used, all.space_used);
  visit(Attribute::accessed, all.accessed);
  visit(Attribute::set_accessed, all.set_accessed);
  visit(Attribute::time_granularity, all.time_granularity);
  visit(Attribute::changed, all.changed);
  visit(Attribute::modified, all.modified);
  visit(Attribute::set_modified, all.set_modified);
  visit(Attribute::mounted_on_file_id, all.mounted_on_file_id);
  visit(Attribute::supported_in_exclusive_create, all.supported_in_exclusive_create);
  visit(Attribute::clone_block_size, all.clone_block_size);
  visit(Attribute::change_kind, all.change_kind);
  visit(Attribute::mode_umask, all.mode_umask);
  visit(Attribute::xattr_support, all.xattr_support);
}

void put_values(const Attributes& attributes, auto& wire) {
  for_each_attribute(attributes, [&](Attribute /*which*/, const auto& value) {
    if (value) {
      wire(*value);
    }
  });
}

/// The values form one opaque. Each is a whole number of words, so it needs no padding.
void put_attributes(const Attributes& attributes, auto& wire) {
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

Bitmap Attributes::present() const {
  Bitmap found;
  for_each_attribute(*this, [&](Attribute which, const auto& value) {
    if (value) {
      found.add(which);
    }
  });
  return found;
}

void Attributes::keep_only(const Bitmap& wanted) {
  for_each_attribute(*this, [&](Attribute which, auto& value) {
    if (!wanted.has(which)) {
      value.reset();
    }
  });
}

void Attributes::fields(const Attributes& self, Encoder& wire) { put_attributes(self, wire); }
void Attributes::fields(const Attributes& self, Sizer& wire) { put_attributes(self, wire); }

void Attributes::fields(Attributes& self, Decoder& wire) {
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
