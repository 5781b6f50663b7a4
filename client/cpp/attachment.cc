#include "client/cpp/attachment.h"

#include "proto/convert.h"

namespace outboard {

Attachment::Attachment(const std::string& socket_path)
    : socket_(ConnectForPackets(AttachmentPathOf(socket_path))) {
  v1::AttachmentRequest request;
  request.mutable_hello()->set_version(kAttachmentVersion);
  token_ = Ask(request, nullptr).token();
}

std::shared_ptr<std::byte> Attachment::Register(const std::shared_ptr<std::byte>& memory,
                                                size_t bytes, const v1::AttachmentRequest& request,
                                                const Descriptor* file) {
  const auto start = reinterpret_cast<uintptr_t>(memory.get());
  {
    const std::lock_guard lock(mutex_);
    if (regions_.contains(start)) {
      throw InvalidArgument("base", memory.get(), " is shared already; reuse that pointer");
    }
    regions_.emplace(start, Region{Ask(request, file).region(), bytes});
  }
  return {memory.get(),
          [self = shared_from_this(), memory, start](std::byte*) { self->Release(start); }};
}

std::optional<v1::RegionSlice> Attachment::Find(const TensorView& tensor) const {
  const auto address = reinterpret_cast<uintptr_t>(tensor.data);
  const std::lock_guard lock(mutex_);
  const auto after = regions_.upper_bound(address);
  if (after == regions_.begin()) return std::nullopt;
  const auto& [start, region] = *std::prev(after);
  if (address - start >= region.bytes) return std::nullopt;
  v1::RegionSlice slice;
  slice.set_region(region.id);
  slice.set_offset(address - start);
  return slice;
}

v1::AttachmentResponse Attachment::Ask(const v1::AttachmentRequest& request,
                                       const Descriptor* file) {
  v1::AttachmentResponse response;
  Descriptor unused;
  if (!SendPacket(socket_, request, file) || !ReceivePacket(socket_, response, unused)) {
    throw Error(Code::kUnavailable, "lost the Outboard server; restart it and connect again");
  }
  if (response.has_error()) throw ErrorOf(response.error());
  return response;
}

void Attachment::Release(uintptr_t start) {
  v1::AttachmentRequest request;
  const std::lock_guard lock(mutex_);
  request.mutable_release()->set_region(regions_.extract(start).mapped().id);
  SendPacket(socket_, request);  // A server that is gone has released it.
}

}  // namespace outboard
