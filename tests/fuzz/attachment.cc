// Sends the attachment socket packets of any content, with descriptors of any kind.

#include <filesystem>

#include "tests/fuzz/fuzz.h"

namespace outboard::testing {
namespace {

constexpr int kMostPackets = 16;

std::string AnyPacket(const std::string& token, FuzzedDataProvider& data) {
  v1::AttachmentRequest request;
  switch (data.ConsumeIntegralInRange(0, 5)) {
    case 0:
      request.mutable_hello()->set_version(Edgy(data, 1));
      break;
    case 1:
      request.mutable_register_host()->set_size(Edgy(data, 4096));
      break;
    case 2:
      request.mutable_release()->set_region(Edgy(data));
      break;
    case 3:
      request.mutable_open_lane()->set_version(Edgy(data, 1));
      request.mutable_open_lane()->set_token(token);
      request.mutable_open_lane()->set_gpu(data.ConsumeBool());
      break;
    case 4:
      *request.mutable_prepare() = Scaling(3, 2, token);
      request.mutable_prepare()->mutable_call()->mutable_inputs(0)->mutable_spec()->set_shape(
          0, Edgy(data));
      break;
    default:
      break;
  }
  return request.SerializeAsString() + (data.ConsumeBool() ? data.ConsumeRandomLengthString() : "");
}

void Send(const Descriptor& socket, std::string packet, std::span<const int> files) {
  iovec bytes = {packet.data(), packet.size()};
  std::vector<char> control(CMSG_SPACE(files.size_bytes()));
  msghdr message = {nullptr, 0, &bytes, 1, control.data(), control.size(), 0};
  cmsghdr* header = CMSG_FIRSTHDR(&message);
  header->cmsg_len = CMSG_LEN(files.size_bytes());
  header->cmsg_level = SOL_SOCKET;
  header->cmsg_type = SCM_RIGHTS;
  std::ranges::copy(files, reinterpret_cast<int*>(CMSG_DATA(header)));
  sendmsg(socket.get(), &message, MSG_DONTWAIT);
}

void Converse(FuzzedDataProvider& data) {
  const server::Attachments::Membership member(FuzzedCore().attachments);
  const SocketPair sockets;
  const SharedFile sealed(4096);
  const SharedFile shrinkable(4096, F_SEAL_GROW);
  const SharedFile ring(sizeof(ring::Ring));
  const Descriptor directory(open("/", O_RDONLY));
  const Descriptor read_only(open(Text("/proc/self/fd/", sealed.file().get()).c_str(), O_RDONLY));
  const std::array choices = {sealed.file().get(), ring.file().get(), shrinkable.file().get(),
                              directory.get(),     read_only.get(),   sockets.client.get()};
  for (int sent = 0; sent < kMostPackets && data.remaining_bytes() > 0; ++sent) {
    std::vector<int> files(data.ConsumeIntegralInRange(0, 3));
    for (int& file : files) file = data.PickValueInArray(choices);
    Send(sockets.client, AnyPacket(member.token(), data), files);
  }
  shutdown(sockets.client.get(), SHUT_WR);
  FuzzedCore().protocol.Serve(sockets.server);
  shutdown(sockets.server.get(), SHUT_RDWR);
  v1::AttachmentResponse response;
  for (Descriptor none; ReceivePacket(sockets.client, response, none);) {
    if (response.has_error()) RequireClear(ErrorOf(response.error()));
  }
}

int64_t OpenDescriptors() {
  return std::ranges::distance(std::filesystem::directory_iterator("/proc/self/fd"));
}

}  // namespace
}  // namespace outboard::testing

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* bytes, size_t size) {
  using namespace outboard::testing;
  const google::protobuf::LogSilencer quiet;
  FuzzedDataProvider data(bytes, size);
  const int64_t before = OpenDescriptors();
  Converse(data);
  Require(OpenDescriptors() == before, "a descriptor has leaked");
  outboard::server::Metrics& metrics = FuzzedCore().metrics;
  Require(
      metrics.regions().Value() + metrics.prepared_calls().Value() + metrics.clients().Value() == 0,
      "something outlives its connection");
  return 0;
}
