#include "client/cpp/client.h"

#include <fcntl.h>
#include <grpcpp/create_channel.h>
#include <sys/mman.h>

#include <chrono>
#include <cstring>

#include "client/cpp/attachment.h"
#include "outboard/v1/service.grpc.pb.h"
#include "proto/convert.h"

namespace outboard {
namespace {

constexpr std::chrono::milliseconds kConnectTimeout(1500);

using Payloads = std::vector<std::span<std::byte>>;

void Check(const grpc::Status& status) {
  if (status.ok()) return;
  v1::Status details;
  details.ParseFromString(status.error_details());
  details.set_code(status.error_code());
  details.set_message(status.error_message());
  throw ErrorOf(details);
}

std::unique_ptr<v1::OperatorService::Stub> Dial(const std::string& address) {
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  // A shared subchannel would carry an earlier failure's back-off into a new client.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  return v1::OperatorService::NewStub(
      grpc::CreateCustomChannel(address, grpc::InsecureChannelCredentials(), arguments));
}

void ExecuteUnary(v1::OperatorService::Stub& stub, v1::Call call) {
  grpc::ClientContext context;
  v1::ExecuteRequest request;
  v1::ExecuteResponse response;
  *request.mutable_call() = std::move(call);
  Check(stub.Execute(&context, request, &response));
}

void ExecuteChunked(v1::OperatorService::Stub& stub, v1::Call call, const Payloads& inputs,
                    const Payloads& outputs) {
  grpc::ClientContext context;
  const auto stream = stub.ExecuteStream(&context);
  v1::ExecuteStreamRequest request;
  *request.mutable_call() = std::move(call);
  bool open = stream->Write(request);
  for (const std::span<std::byte> bytes : inputs) {
    for (size_t sent = 0; open && sent < bytes.size(); sent += kChunkBytes) {
      request.set_chunk(&bytes[sent], std::min<size_t>(kChunkBytes, bytes.size() - sent));
      open = stream->Write(request);
    }
  }
  stream->WritesDone();

  v1::ExecuteStreamResponse response;
  open = stream->Read(&response);
  for (const std::span<std::byte> bytes : outputs) {
    for (size_t filled = 0; open && filled < bytes.size(); filled += response.chunk().size()) {
      open = stream->Read(&response) && response.chunk().size() <= bytes.size() - filled;
      if (open) std::memcpy(&bytes[filled], response.chunk().data(), response.chunk().size());
    }
  }
  while (stream->Read(&response)) open = false;
  Check(stream->Finish());
  if (!open) throw Error(Code::kInternal, "the server's reply does not fit the outputs");
}

}  // namespace

struct Client::State {
  std::string address, device;
  std::unique_ptr<v1::OperatorService::Stub> stub;
  std::shared_ptr<Attachment> attachment;  // Null over TCP.

  Attachment& Local() const {
    if (attachment) return *attachment;
    throw Error(Code::kFailedPrecondition,
                Text("memory cannot be shared with ", address, "; connect to a Unix socket"));
  }

  // Adds the tensors to `messages`, and returns the bytes of those that are not shared.
  Payloads Describe(const ByName<TensorView>& tensors,
                    google::protobuf::RepeatedPtrField<v1::Tensor>& messages) const {
    Payloads payloads;
    for (const auto& [name, view] : tensors) {
      ValidateSpec(name, view.spec);
      v1::Tensor& message = *messages.Add() = ToMessage(name, view.spec);
      if (const auto slice = attachment ? attachment->Find(view) : std::nullopt) {
        *message.mutable_slice() = *slice;
      } else {
        payloads.emplace_back(view.data, view.spec.extent_bytes());
      }
    }
    return payloads;
  }
};

Client::Client(std::string address) : state_(std::make_unique<State>()) {
  if (const char* preset = std::getenv("OUTBOARD_ADDRESS"); address.empty() && preset != nullptr) {
    address = preset;
  }
  state_->address = address.empty() ? DefaultAddress() : address;
  state_->stub = Dial(state_->address);
  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() + kConnectTimeout);
  v1::GetServerInfoResponse info;
  if (!state_->stub->GetServerInfo(&context, {}, &info).ok()) {
    throw Error(Code::kUnavailable,
                Text("no Outboard server answers at ", state_->address,
                     "; start one with: outboard serve --listen ", state_->address));
  }
  state_->device = info.device();
  if (const auto path = UnixPathOf(state_->address)) {
    state_->attachment = std::make_shared<Attachment>(*path);
  }
}

Client::~Client() = default;

const std::string& Client::device() const { return state_->device; }

ByName<TensorSpec> Client::Plan(const Signature& signature) const {
  grpc::ClientContext context;
  v1::PlanRequest request;
  v1::PlanResponse response;
  *request.mutable_call() = ToMessage(signature);
  Check(state_->stub->Plan(&context, request, &response));
  ByName<TensorSpec> outputs;
  for (const v1::Tensor& output : response.outputs())
    outputs.emplace(output.name(), SpecOf(output));
  return outputs;
}

void Client::Execute(const std::string& op, const Attributes& attributes,
                     const ByName<TensorView>& inputs, const ByName<TensorView>& outputs) const {
  if (outputs.empty()) throw InvalidArgument("outputs", "is empty; pass at least one");
  v1::Call call = ToMessage(Signature{op, attributes, {}, {}});
  if (state_->attachment) call.set_attachment(state_->attachment->token());
  const Payloads sent = state_->Describe(inputs, *call.mutable_inputs());
  const Payloads received = state_->Describe(outputs, *call.mutable_outputs());
  if (sent.empty() && received.empty()) {
    ExecuteUnary(*state_->stub, std::move(call));
  } else {
    ExecuteChunked(*state_->stub, std::move(call), sent, received);
  }
}

std::shared_ptr<std::byte> Client::AllocateShared(size_t bytes) {
  Attachment& attachment = state_->Local();
  bytes = std::max<size_t>(bytes, 1);
  const Descriptor file(memfd_create("outboard", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  const bool sealed = file && ftruncate(file.get(), static_cast<off_t>(bytes)) == 0 &&
                      fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW) == 0;
  void* base =
      sealed ? mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0) : MAP_FAILED;
  if (base == MAP_FAILED) {
    throw SystemError(Code::kResourceExhausted, Text("allocate ", bytes, " shared bytes"));
  }
  const std::shared_ptr<std::byte> memory(static_cast<std::byte*>(base),
                                          [bytes](std::byte* start) { munmap(start, bytes); });
  v1::AttachmentRequest request;
  request.mutable_register_host()->set_size(bytes);
  return attachment.Register(memory, bytes, request, &file);
}

std::shared_ptr<std::byte> Client::ShareGpuMemory(void* base, size_t bytes,
                                                  std::span<const char, 64> ipc_handle) {
  v1::AttachmentRequest request;
  request.mutable_register_cuda()->set_ipc_handle(ipc_handle.data(), ipc_handle.size());
  request.mutable_register_cuda()->set_size(bytes);
  const std::shared_ptr<std::byte> borrowed(static_cast<std::byte*>(base), [](std::byte*) {});
  return state_->Local().Register(borrowed, bytes, request, nullptr);
}

}  // namespace outboard
