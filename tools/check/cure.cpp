#include "check/cure.hpp"

namespace farpoint::tools::check {
namespace {

constexpr const char* report_it = "report it with the output of `farpoint check --json`";

std::string way_around(const Way& way, const Row& row) {
  const bool carried = row.route ? row.route->path == Path::carried : way.path == Path::carried;
  if (!carried) return "avoid this path with FARPOINT_PATH=carried";
  if (way.transport == "shm") return "avoid shared memory with FARPOINT_TRANSPORTS=tcp";
  return "choose another NIC with FARPOINT_DEVICES";
}

std::string cure_for_silence(const Way& way, const Row& row, Step step) {
  if (way.transport == "shm")
    return "run both sides as one user in one container, and on a busy host raise --timeout";
  if (way.transport == "tcp") {
    return step == Step::open
               ? "see that this NIC reaches the peer, or leave it out with --devices; behind a "
                 "firewall, open a range of ports and give it to the peer's --listen"
               : "see that both hosts and the switch have the same MTU, and on a busy host raise "
                 "--timeout";
  }
  if (row.on_gpu() && step != Step::open) {
    return "the NIC may not reach the GPU: load nvidia_peermem, and turn off PCIe ACS or set the "
           "IOMMU to pass-through; until then, " +
           way_around(way, row);
  }
  return "see that the hosts reach each other by IP and that the two ports share a fabric and an "
         "MTU; for RoCE, compare the GIDs in `farpoint info`, and pin one with UCX_IB_GID_INDEX";
}

}  // namespace

std::string cure_for(const Way& way, const Row& row, Step step) {
  const Outcome& outcome = row[step];
  if (outcome.verdict == Verdict::not_run)
    return "raise --time-limit, or check fewer NICs with --devices";
  if (outcome.verdict == Verdict::wrong)
    return "do not trust this route: " + way_around(way, row) + ", and " + report_it;
  if (outcome.verdict != Verdict::failed) return "";
  const std::error_code code = outcome.error.value().code();
  if (code == errc::resource_limit) {
    return row.on_gpu() ? "free memory on the GPU, or hide a busy one with CUDA_VISIBLE_DEVICES"
                        : "raise the limit, which for RDMA is most often `ulimit -l`";
  }
  if (code == errc::incompatible_peer || code == errc::unauthorized)
    return "use the same Farpoint, UCX and --encrypt on both hosts";
  if (step != Step::kill && (code == errc::unreachable || code == errc::timed_out))
    return cure_for_silence(way, row, step);
  return "see the cause with FARPOINT_LOG=debug, " + way_around(way, row) + ", and " + report_it;
}

}  // namespace farpoint::tools::check
