// The part of TensorFlow's C interface that Outboard uses, declared here so that no header of a
// framework is needed. It is the same from TensorFlow 2.9 on.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "kernels/core/error.h"
#include "kernels/cpu/system.h"

namespace outboard::native::tensorflow {

// NOLINTNEXTLINE(performance-enum-size): it is C's.
enum class Type : int {
  kFloat32 = 1,
  kFloat64 = 2,
  kInt32 = 3,
  kUint8 = 4,
  kInt16 = 5,
  kInt8 = 6,
  kInt64 = 9,
  kBool = 10,
  kBFloat16 = 14,
  kUint16 = 17,
  kFloat16 = 19,
  kUint32 = 22,
  kUint64 = 23,
};

struct Construction;  // Of a kernel.
struct Context;       // Of one run of a kernel.
struct Definition;
struct KernelBuilder;
struct Shape;
struct ShapeContext;
struct Status;  // Its codes are gRPC's.
struct Tensor;

using InferShapes = void(ShapeContext*, Status*);
using CreateKernel = void*(Construction*);
using RunKernel = void(void*, Context*);
using DeleteKernel = void(void*);

// Has the library that holds the interface, which TensorFlow must have loaded.
class Library {
 protected:
  template <class Function>
  Function* Find(const char* name) const {
    void* found = handle_ == nullptr ? nullptr : FindSymbol(handle_, name);
    if (found == nullptr) throw Error(Code::kNotFound, Text("TensorFlow has no ", name));
    return reinterpret_cast<Function*>(found);
  }

 private:
  void* handle_ = LoadedLibrary(kOnWindows ? "_pywrap_tensorflow_internal.pyd"
                                           : "libtensorflow_framework.so.2");
};

#define OUTBOARD_TENSORFLOW_FUNCTION(name, ...) \
  std::add_pointer_t<__VA_ARGS__> name = Find<__VA_ARGS__>("TF_" #name)

struct Functions : Library {
  OUTBOARD_TENSORFLOW_FUNCTION(NewStatus, Status*());
  OUTBOARD_TENSORFLOW_FUNCTION(DeleteStatus, void(Status*));
  OUTBOARD_TENSORFLOW_FUNCTION(SetStatus, void(Status*, int, const char*));
  OUTBOARD_TENSORFLOW_FUNCTION(GetCode, int(const Status*));
  OUTBOARD_TENSORFLOW_FUNCTION(Message, const char*(const Status*));

  OUTBOARD_TENSORFLOW_FUNCTION(DeleteTensor, void(Tensor*));
  OUTBOARD_TENSORFLOW_FUNCTION(TensorType, Type(const Tensor*));
  OUTBOARD_TENSORFLOW_FUNCTION(NumDims, int(const Tensor*));
  OUTBOARD_TENSORFLOW_FUNCTION(Dim, int64_t(const Tensor*, int));
  OUTBOARD_TENSORFLOW_FUNCTION(TensorData, void*(const Tensor*));

  OUTBOARD_TENSORFLOW_FUNCTION(NewOpDefinitionBuilder, Definition*(const char*));
  OUTBOARD_TENSORFLOW_FUNCTION(OpDefinitionBuilderAddAttr, void(Definition*, const char*));
  OUTBOARD_TENSORFLOW_FUNCTION(OpDefinitionBuilderAddInput, void(Definition*, const char*));
  OUTBOARD_TENSORFLOW_FUNCTION(OpDefinitionBuilderAddOutput, void(Definition*, const char*));
  OUTBOARD_TENSORFLOW_FUNCTION(OpDefinitionBuilderSetShapeInferenceFunction,
                               void(Definition*, InferShapes*));
  OUTBOARD_TENSORFLOW_FUNCTION(RegisterOpDefinition, void(Definition*, Status*));

  OUTBOARD_TENSORFLOW_FUNCTION(NewShapeHandle, Shape*());
  OUTBOARD_TENSORFLOW_FUNCTION(DeleteShapeHandle, void(Shape*));
  OUTBOARD_TENSORFLOW_FUNCTION(ShapeInferenceContextGetInput,
                               void(ShapeContext*, int, Shape*, Status*));
  OUTBOARD_TENSORFLOW_FUNCTION(ShapeInferenceContextSetOutput,
                               void(ShapeContext*, int, Shape*, Status*));
  OUTBOARD_TENSORFLOW_FUNCTION(ShapeInferenceContextSetUnknownShape, InferShapes);

  OUTBOARD_TENSORFLOW_FUNCTION(NewKernelBuilder,
                               KernelBuilder*(const char*, const char*, CreateKernel*, RunKernel*,
                                              DeleteKernel*));
  OUTBOARD_TENSORFLOW_FUNCTION(KernelBuilder_HostMemory, void(KernelBuilder*, const char*));
  OUTBOARD_TENSORFLOW_FUNCTION(RegisterKernelBuilder, void(const char*, KernelBuilder*, Status*));

  OUTBOARD_TENSORFLOW_FUNCTION(OpKernelConstruction_Failure, void(Construction*, Status*));
  OUTBOARD_TENSORFLOW_FUNCTION(OpKernelConstruction_GetAttrSize,
                               void(Construction*, const char*, int32_t*, int32_t*, Status*));
  OUTBOARD_TENSORFLOW_FUNCTION(OpKernelConstruction_GetAttrInt64,
                               void(Construction*, const char*, int64_t*, Status*));
  OUTBOARD_TENSORFLOW_FUNCTION(OpKernelConstruction_GetAttrString,
                               void(Construction*, const char*, char*, size_t, Status*));
  OUTBOARD_TENSORFLOW_FUNCTION(OpKernelConstruction_GetAttrStringList,
                               void(Construction*, const char*, char**, size_t*, int, void*, size_t,
                                    Status*));

  OUTBOARD_TENSORFLOW_FUNCTION(OpKernelContext_Failure, void(Context*, Status*));
  OUTBOARD_TENSORFLOW_FUNCTION(NumInputs, int(Context*));
  OUTBOARD_TENSORFLOW_FUNCTION(NumOutputs, int(Context*));
  OUTBOARD_TENSORFLOW_FUNCTION(GetInput, void(Context*, int, Tensor**, Status*));
  OUTBOARD_TENSORFLOW_FUNCTION(SetOutput, void(Context*, int, const Tensor*, Status*));
  OUTBOARD_TENSORFLOW_FUNCTION(ExpectedOutputDataType, Type(Context*, int));
  OUTBOARD_TENSORFLOW_FUNCTION(AllocateOutput,
                               Tensor*(Context*, int, Type, const int64_t*, int, size_t, Status*));
  OUTBOARD_TENSORFLOW_FUNCTION(AllocateTemp,
                               Tensor*(Context*, Type, const int64_t*, int, void*, Status*));
};

#undef OUTBOARD_TENSORFLOW_FUNCTION

// Throws NOT_FOUND if this process's TensorFlow lacks any of them.
inline const Functions& Api() {
  static const Functions functions;
  return functions;
}

struct Deleter {
  void operator()(Status* status) const { Api().DeleteStatus(status); }
  void operator()(Tensor* tensor) const { Api().DeleteTensor(tensor); }
  void operator()(Shape* shape) const { Api().DeleteShapeHandle(shape); }
};

template <class Object>
using Owned = std::unique_ptr<Object, Deleter>;

// Throws the Error that `status` holds, if any.
inline void Check(const Status* status) {
  const int code = Api().GetCode(status);
  if (code != 0) throw Error(static_cast<Code>(code), Api().Message(status));
}

}  // namespace outboard::native::tensorflow
