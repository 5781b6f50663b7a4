#include "server/rpc/attachment_protocol.h"

#include "kernels/core/host.h"
#include "proto/convert.h"
#include "server/memory/gpu_import.h"

namespace outboard::server {
namespace {

void CheckVersion(uint32_t version) {
  if (version == kAttachmentVersion) return;
  throw FieldError(Code::kFailedPrecondition, "version", "the client speaks ", version,
                   " and the server ", kAttachmentVersion,
                   "; install the same release on both sides");
}

std::unique_ptr<Region> Map(const v1::AttachmentRequest& request, const Descriptor& file,
                            std::optional<GpuImporter>& importer) {
  if (request.has_register_host()) return MapSealedFile(file, request.register_host().size());
  if (!request.has_register_cuda() && !request.has_register_vmm()) {
    throw InvalidArgument("kind", "is unknown to this server or out of place; ",
                          "upgrade the server, and greet it only once");
  }
  if (!importer) {
    throw Error(Code::kFailedPrecondition, "this server runs on the CPU; pass host memory");
  }
  return request.has_register_cuda() ? importer->Import(request.register_cuda())
                                     : importer->Import(request.register_vmm(), file);
}

bool SendCurrentError(const Descriptor& socket) {
  v1::AttachmentResponse response;
  *response.mutable_error() = ToMessage(CurrentError());
  return SendPacket(socket, response);
}

}  // namespace

void AttachmentProtocol::Serve(const Descriptor& socket) const {
  v1::AttachmentRequest request;
  Descriptor file;
  if (!ReceivePacket(socket, request, file)) return;
  try {
    if (request.has_hello()) {
      CheckVersion(request.hello().version());
      ServeAttachment(socket);
    } else if (request.has_open_lane()) {
      CheckVersion(request.open_lane().version());
      Lane lane(socket, attachments_.Find(request.open_lane().token()), std::move(file));
      // An empty packet would read as the connection's end, so the response names region 0.
      v1::AttachmentResponse response;
      response.set_region(0);
      lanes_.Serve(lane, request.open_lane().gpu(), [&] { SendPacket(socket, response); });
    } else {
      throw Error(Code::kFailedPrecondition, "send hello or open_lane before anything else");
    }
  } catch (const std::exception&) {
    SendCurrentError(socket);
  }
}

void AttachmentProtocol::ServeAttachment(const Descriptor& socket) const {
  const Attachments::Membership member(attachments_);
  std::optional<GpuImporter> importer;
  if (gpu_) importer.emplace(*gpu_);
  v1::AttachmentResponse response;
  response.set_token(member.token());
  for (bool open = SendPacket(socket, response); open;) {
    v1::AttachmentRequest request;
    Descriptor file;
    if (!ReceivePacket(socket, request, file)) return;
    if (request.has_release()) {
      member.attachment().Release(request.release().region());
      continue;
    }
    if (request.has_prepare()) {
      response.Clear();
      const grpc::Status status =
          service_.Prepare(nullptr, &request.prepare(), response.mutable_prepared());
      if (!status.ok()) response.mutable_error()->ParseFromString(status.error_details());
      open = SendPacket(socket, response);
      continue;
    }
    try {
      response.set_region(member.attachment().Add(Map(request, file, importer)));
      open = SendPacket(socket, response);
    } catch (const std::exception&) {
      open = SendCurrentError(socket);
    }
  }
}

}  // namespace outboard::server
