#pragma once

// The limits and quirks of each family of cards, for the stand-in device and the simulator.
// docs/dev/standin.md says which figures are from the drivers' source, and which are guesses.

#include <array>
#include <cstdint>
#include <string_view>

namespace rpcrdma::standin {

enum class LinkLayer { roce, infiniband, iwarp };

enum class Windows { absent, working, only_claimed };

/// What becomes of a request for more inline data than the card has room for.
enum class InlineExcess {
  refused,  ///< The queue pair is not created.
  lowered,  ///< The queue pair is created, and reports the lesser size.
  ignored,  ///< As lowered; and a Send's inline flag means nothing, so it needs its lkey.
};

struct CardProfile {
  std::string_view name;
  std::string_view device_prefix;
  std::string_view firmware;
  std::uint32_t vendor_id = 0;
  std::uint32_t part_id = 0;
  LinkLayer link = LinkLayer::roce;

  std::uint32_t max_qp_wr = 32768;
  std::uint32_t max_cqe = 4194303;
  std::uint32_t max_srq_wr = 32767;  ///< With 0, it has no shared receive queues.
  std::uint32_t max_sge = 30;
  std::uint32_t max_sge_rd = 30;
  std::uint32_t max_rd_atom = 16;
  std::uint32_t max_inline = 828;
  InlineExcess inline_excess = InlineExcess::refused;
  Windows windows = Windows::absent;

  bool reads_entry_of_empty_list = false;  ///< Uses sg_list[0] whenever sg_list is not null.
  bool fails_send_with_invalidate = false;
  bool refuses_key_zero = false;  ///< As a target, even at a length of 0.
  bool inlines_by_sge = false;    ///< With rdma-core 44: 16 bytes for each of max_send_sge.

  /// One command to the card's firmware. Each set-up verb takes a multiple of it.
  std::uint32_t command_microseconds = 100;
};

inline constexpr CardProfile kMlx5{.name = "mlx5",
                                   .device_prefix = "mlx5_",
                                   .firmware = "22.39.1002",
                                   .vendor_id = 0x02c9,
                                   .part_id = 4125,
                                   .windows = Windows::working};

inline constexpr CardProfile kFast = [] {
  CardProfile card = kMlx5;
  card.name = "fast";
  card.device_prefix = "standin";
  card.command_microseconds = 0;
  return card;
}();

inline constexpr std::array kCardFamilies{
    kMlx5,
    CardProfile{.name = "mlx4",
                .device_prefix = "mlx4_",
                .firmware = "2.42.5000",
                .vendor_id = 0x02c9,
                .part_id = 4099,
                .link = LinkLayer::infiniband,
                .max_qp_wr = 16351,
                .max_srq_wr = 16383,
                .max_sge = 32,
                .max_inline = 912,
                .windows = Windows::working},
    CardProfile{.name = "irdma",
                .device_prefix = "irdma",
                .firmware = "1.72",
                .vendor_id = 0x8086,
                .part_id = 0x1592,
                .max_qp_wr = 4063,
                .max_cqe = 1048574,
                .max_srq_wr = 0,
                .max_sge = 13,
                .max_sge_rd = 13,
                .max_rd_atom = 127,
                .max_inline = 101,
                .reads_entry_of_empty_list = true},
    CardProfile{.name = "bnxt_re",
                .device_prefix = "bnxt_re",
                .firmware = "227.0.134.0",
                .vendor_id = 0x14e4,
                .part_id = 0x1750,
                .max_qp_wr = 65406,
                .max_cqe = 1048575,
                .max_srq_wr = 65534,
                .max_sge = 6,
                .max_sge_rd = 6,
                .max_rd_atom = 126,
                .max_inline = 96,
                .windows = Windows::only_claimed,
                .fails_send_with_invalidate = true},
    CardProfile{.name = "cxgb4",
                .device_prefix = "cxgb4_",
                .firmware = "1.27.4.0",
                .vendor_id = 0x1425,
                .part_id = 0x6407,
                .link = LinkLayer::iwarp,
                .max_qp_wr = 8189,
                .max_cqe = 65518,
                .max_srq_wr = 8189,
                .max_sge = 4,
                .max_sge_rd = 1,
                .max_rd_atom = 32,
                .max_inline = 280,
                .refuses_key_zero = true},
    CardProfile{.name = "hfi1",
                .device_prefix = "hfi1_",
                .firmware = "1.27.0",
                .vendor_id = 0x1175,
                .part_id = 0x24f0,
                .link = LinkLayer::infiniband,
                .max_qp_wr = 0x3fff,
                .max_cqe = 0x2fffff,
                .max_srq_wr = 0x1ffff,
                .max_sge = 0x60,
                .max_sge_rd = 0x60,
                .max_inline = 0,
                .inline_excess = InlineExcess::ignored,
                .command_microseconds = 10},
    CardProfile{.name = "hns",
                .device_prefix = "hns_",
                .firmware = "1.8.15",
                .vendor_id = 0x19e5,
                .part_id = 0xa222,
                .max_sge = 32,
                .max_sge_rd = 1,
                .max_rd_atom = 128,
                .max_inline = 32,
                .inline_excess = InlineExcess::lowered,
                .inlines_by_sge = true},
};

}  // namespace rpcrdma::standin
