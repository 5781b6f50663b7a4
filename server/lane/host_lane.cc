#include "server/lane/host_lane.h"

#include <absl/time/clock.h>

#include "kernels/core/host.h"
#include "proto/doorbell.h"

namespace outboard::server {
namespace {

// The client is about to reuse the memory, so this waits for calls that still hold a region.
void Release(const ring::Slot& slot, Attachment& attachment) {
  const absl::Time deadline = absl::Now() + absl::Seconds(5);
  for (uint32_t i = 0; i < std::min(slot.count, ring::kMostPlaces); ++i) {
    const auto region = attachment.Release(slot.places[i].region);
    while (!region.expired() && absl::Now() < deadline) absl::SleepFor(absl::Microseconds(100));
  }
}

Work WorkOf(BoundCall& call) {
  Work work{.traffic = call.traffic};
  Step& step = work.steps.emplace_back(Step{&call.kept->call.plan()});
  for (const Operand& operand : call.kept->call.route().operands()) {
    const size_t index = work.values.size();
    const bool is_output = operand.role != Role::kInput;
    work.values.push_back(Value::Leased(operand.spec, is_output, std::move(call.leases[index])));
    (is_output ? step.outputs : step.inputs)[operand.name] = index;
  }
  return work;
}

void RunSlot(Lane& lane, Device& device, Metrics& metrics) {
  const ring::Slot slot = lane.TakeSlot();
  if (slot.prepared == ring::kRelease) return Release(slot, lane.attachment());
  const absl::Time start = absl::Now();
  BoundCall call;
  int code = 0;
  try {
    lane.Bind(slot, false, call);
    Work work = WorkOf(call);
    device.Run(work);
    metrics.CountTraffic(work.traffic);
  } catch (const std::exception&) {
    const Error error = CurrentError();
    code = static_cast<int>(error.code());
    lane.ReportFailure(error);
  }
  metrics.CountRequest(call.kept ? call.kept->call.plan().op().name : "unknown", "lane", code,
                       absl::ToDoubleSeconds(absl::Now() - start));
}

}  // namespace

void ServeHostLane(Lane& lane, Device& device, Metrics& metrics) {
  constexpr uint32_t kCallsBetweenChecks = 64;
  ring::Ring& ring = lane.ring();
  const int socket = lane.socket().get();
  while (ring::Await([&] { return lane.HasSlot(); }, ring.server_asleep, socket, -1)) {
    if (!lane.HasSlot()) continue;
    RunSlot(lane, device, metrics);
    ring.done = lane.current();
    ring::Wake(ring.client_asleep, socket);
    // A ring that is never empty must not outlive its socket.
    if (lane.current() % kCallsBetweenChecks == 0 && !ring::AwaitWake(socket, 0)) return;
  }
}

}  // namespace outboard::server
