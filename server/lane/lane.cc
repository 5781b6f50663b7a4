#include "server/lane/lane.h"

#include "server/log.h"

namespace outboard::server {
namespace {

constexpr uint64_t kWorkspaceAlignment = 16;

static_assert(ring::kMostPlaces == 2 * kMaxTensors + 1);

}  // namespace

Lane::Lane(const Descriptor& socket, std::shared_ptr<Attachment> attachment, Descriptor file)
    : socket_(socket),
      attachment_(std::move(attachment)),
      place_(attachment_->AddLane()),
      memory_(MapSealedFile(file, sizeof(ring::Ring))),
      ring_(*reinterpret_cast<ring::Ring*>(memory_->base())) {}

void Lane::Bind(const ring::Slot& slot, bool gpu, BoundCall& call) const {
  call.kept = attachment_->FindCall(slot.prepared);
  const Route& route = call.kept->call.route();
  const std::vector<Operand>& operands = route.operands();
  const size_t count = operands.size() + (gpu ? 1 : 0);
  if (slot.count != count) {
    throw InvalidArgument("count", "is ", slot.count, "; give this call's ", count, " places");
  }
  const auto lend = [&](size_t index, std::string_view name, int64_t bytes, uint64_t alignment) {
    if (bytes == 0) return Lease{};
    const ring::Place& place = slot.places[index];
    Lease lease = attachment_->Lend(name, place.region, place.offset, bytes, alignment);
    if (lease.first().traits().on_gpu != gpu) {
      throw InvalidArgument(name, "is in ", gpu ? "host" : "GPU", " memory; use the other lane");
    }
    return lease;
  };
  call.leases.clear();
  call.traffic = {.plans_reused = 1};
  call.traffic.Add(call.kept->call.plan());
  for (size_t i = 0; i < operands.size(); ++i) {
    const TensorSpec& spec = operands[i].spec;
    call.leases.push_back(lend(i, operands[i].name, call.kept->extents[i], SizeOf(spec.dtype)));
    call.traffic.AddShared(spec, gpu, (slot.staged >> i & 1) != 0);
  }
  if (gpu) {
    call.leases.push_back(
        lend(count - 1, "workspace", route.workspace_bytes(), kWorkspaceAlignment));
    call.traffic.rearranged_bytes = route.rearranged_bytes();
  }
}

void Lane::ReportFailure(const BoundCall& call, const Error& error, Metrics& metrics) {
  metrics.CountFailure(call.kept ? call.kept->call.plan().op().name : "unknown", "lane",
                       error.code());
  LogIfInternal(error);
  ring::Failure failure = {current_, static_cast<uint32_t>(error.code()), {}, {}};
  error.field().copy(failure.field.data(), failure.field.size() - 1);
  std::string_view(error.what()).copy(failure.message.data(), failure.message.size() - 1);
  ring_.failure = failure;
}

}  // namespace outboard::server
