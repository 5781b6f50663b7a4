#include "client/native/frameworks/tensorflow_operations.h"

#include <initializer_list>

#include "client/native/frameworks/tensorflow_call.h"
#include "client/native/status.h"

namespace outboard::native::tensorflow {
namespace {

constexpr const char* kCall = "OutboardCall";
constexpr const char* kWithhold = "OutboardWithholdGradient";

using Specs = std::initializer_list<const char*>;

// No exception may reach TensorFlow, whose C++ runtime is another.
template <class Receiver, class Body>
void Reporting(Receiver* receiver, void (*fail)(Receiver*, Status*), const Body& body) {
  const Owned<Status> status(Api().NewStatus());
  try {
    body(status.get());
  } catch (const std::exception&) {
    const Error error = CurrentError();
    Api().SetStatus(status.get(), static_cast<int>(error.code()), error.what());
    fail(receiver, status.get());
  }
}

void* CreateCall(Construction* node) {
  CallKernel* kernel = nullptr;
  Reporting(node, Api().OpKernelConstruction_Failure,
            [&](Status* status) { kernel = new CallKernel(node, status); });
  return kernel;
}

template <bool kOnGpu>
void RunCall(void* kernel, Context* context) {
  Reporting(context, Api().OpKernelContext_Failure, [&](Status* status) {
    static_cast<const CallKernel*>(kernel)->Run(context, kOnGpu, status);
  });
}

void DeleteCall(void* kernel) { delete static_cast<CallKernel*>(kernel); }

void PassOn(void* /*kernel*/, Context* context) {
  Reporting(context, Api().OpKernelContext_Failure, [&](Status* status) {
    Tensor* input = nullptr;
    Api().GetInput(context, 0, &input, status);
    Check(status);
    Api().SetOutput(context, 0, Owned<Tensor>(input).get(), status);
    Check(status);
  });
}

void KeepShape(ShapeContext* context, Status* status) {
  const Owned<Shape> shape(Api().NewShapeHandle());
  Api().ShapeInferenceContextGetInput(context, 0, shape.get(), status);
  if (Api().GetCode(status) == 0)
    Api().ShapeInferenceContextSetOutput(context, 0, shape.get(), status);
}

void Define(const char* name, Specs inputs, const char* output, Specs attributes,
            InferShapes* infer_shapes) {
  Definition* definition = Api().NewOpDefinitionBuilder(name);
  for (const char* input : inputs) Api().OpDefinitionBuilderAddInput(definition, input);
  Api().OpDefinitionBuilderAddOutput(definition, output);
  for (const char* attribute : attributes) Api().OpDefinitionBuilderAddAttr(definition, attribute);
  Api().OpDefinitionBuilderSetShapeInferenceFunction(definition, infer_shapes);
  const Owned<Status> status(Api().NewStatus());
  Api().RegisterOpDefinition(definition, status.get());
  Check(status.get());
}

void Register(const char* name, KernelBuilder* builder) {
  const Owned<Status> status(Api().NewStatus());
  Api().RegisterKernelBuilder(name, builder, status.get());
  Check(status.get());
}

}  // namespace
}  // namespace outboard::native::tensorflow

using namespace outboard::native;
using namespace outboard::native::tensorflow;

int outboard_tensorflow_define() {
  return StatusOf([] {
    const std::string tensors =
        "list({half, bfloat16, float, double, int32, uint8, int64, bool, int8, int16, uint16, "
        "uint32, uint64}) >= 1";
    // A shape function in C cannot read the description, so Python states the outputs' shapes.
    Define(kCall, {"inputs: input_types", "late: late_types"}, "outputs: output_types",
           {"version: int >= 1", "description: string", "late_names: list(string) >= 0",
            ("input_types: " + tensors).c_str(),
            "late_types: list({float, double, int32, int64}) >= 0",
            ("output_types: " + tensors).c_str()},
           Api().ShapeInferenceContextSetUnknownShape);
    Define(kWithhold, {"input: T"}, "output: T",
           {"T: {half, bfloat16, float, double}", "field: string", "message: string",
            "trainable: bool"},
           KeepShape);
  });
}

int outboard_tensorflow_add_kernels(const char* device, bool on_gpu) {
  return StatusOf([&] {
    KernelBuilder* call = Api().NewKernelBuilder(
        kCall, device, CreateCall, on_gpu ? RunCall<true> : RunCall<false>, DeleteCall);
    Api().KernelBuilder_HostMemory(call, "late");
    Register(kCall, call);
    Register(kWithhold, Api().NewKernelBuilder(kWithhold, device, nullptr, PassOn, nullptr));
  });
}
