#include "client/v3/metadata_ops.hpp"

#include <utility>

namespace rpcrdma::client::v3 {

AsyncResult<Attributes> V3MetadataOps::get_attributes(const Caller& caller,
                                                      const FileHandle& file) {
  return calls_.call<wire::Getattr, Attributes>(
      caller, to_wire(file), [](auto& results) { return from_wire(results.attributes); });
}

AsyncResult<MaybeAttributes> V3MetadataOps::set_attributes(const Caller& caller,
                                                           const FileHandle& file,
                                                           const AttributeChanges& changes,
                                                           Fence fence) {
  return calls_.call<wire::Setattr, MaybeAttributes>(caller, {to_wire(file), to_wire(changes)},
                                                     take_wcc, std::move(fence));
}

AsyncResult<AccessResult> V3MetadataOps::access(const Caller& caller, const FileHandle& file,
                                                bool is_directory) {
  return calls_.call<wire::Access, AccessResult>(
      caller, {to_wire(file), access_to_ask(is_directory)}, [is_directory](auto& results) {
        return AccessResult{rights_from_access(results.access, is_directory),
                            from_wire(results.attributes)};
      });
}

AsyncResult<std::string> V3MetadataOps::read_link(const Caller& caller, const FileHandle& link) {
  return calls_.call<wire::Readlink, std::string>(caller, to_wire(link), [](auto& results) {
    return std::string(reinterpret_cast<const char*>(results.target.data()), results.target.size());
  });
}

AsyncResult<Space> V3MetadataOps::space(const Caller& caller, const FileHandle& file) {
  return calls_.call<wire::Fsstat, Space>(caller, to_wire(file), [](auto& results) {
    return Space{results.tbytes, results.fbytes, results.abytes, results.tfiles, results.ffiles};
  });
}

}  // namespace rpcrdma::client::v3
