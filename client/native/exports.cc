#include <algorithm>
#include <bit>

#include "client/native/embedded/embedded.h"
#include "client/native/embedded/python_signals.h"
#include "client/native/status.h"
#include "kernels/cpu/checkpoint.h"
#include "kernels/cuda/driver.h"
#include "kernels/operators.h"

using namespace outboard;
using namespace outboard::native;

const char* outboard_error_message() { return latest_error.what(); }

const char* outboard_error_field() { return latest_error.field().c_str(); }

const char* outboard_operator(int index, int* version) {
  if (index >= std::ssize(AllOperators())) return nullptr;
  *version = AllOperators()[index].version;
  return AllOperators()[index].name.data();  // NOLINT(bugprone-suspicious-stringview-data-usage)
}

int outboard_check_driver() { return StatusOf(CheckDriverVersion); }

int outboard_run(const uint64_t* words) {
  return StatusOf([&] {
    return std::bit_cast<const OutboardCall*>(words[0])->Run(std::bit_cast<CUstream>(words[1]),
                                                             words[2], words + 3);
  });
}

int outboard_run_interruptibly(const uint64_t* words) {
  const Checkpoint checkpoint(EndIfInterrupted, kSignalPeriod);
  const int status = outboard_run(words);
  RaiseInterruption();
  return status;
}

void outboard_raise_interruption() { RaiseInterruption(); }

void outboard_call_free(OutboardCall* call) { delete call; }

void outboard_signature_new(const char* op, OutboardSignature** signature) {
  *signature = new OutboardSignature{{op, {}, {}, {}}, {}, {}};
}

void outboard_signature_free(OutboardSignature* signature) { delete signature; }

void outboard_signature_attribute(OutboardSignature* signature, const char* name,
                                  OutboardAttribute kind, const char* data, uint64_t bytes) {
  Attribute& value = signature->signature.attributes[name];
  Dims words(bytes / sizeof(int64_t));
  std::copy_n(data, words.size() * sizeof(int64_t), reinterpret_cast<char*>(words.data()));
  switch (kind) {
    case kBool:
      value = words[0] != 0;
      break;
    case kInt:
      value = words[0];
      break;
    case kFloat:
      value = std::bit_cast<double>(words[0]);
      break;
    case kString:
      value = std::string(data, bytes);
      break;
    case kInts:
      value = words;
      break;
    case kFloats:
      std::ranges::transform(words, std::back_inserter(value.emplace<NumberList>()),
                             [](int64_t word) { return std::bit_cast<double>(word); });
      break;
    case kOneOfStrings:
      if (!std::holds_alternative<Names>(value)) value = Names();
      std::get<Names>(value).emplace_back(data, bytes);
  }
}

void outboard_signature_tensor(OutboardSignature* signature, const char* name, bool is_output,
                               const int64_t* spec) {
  if (is_output) signature->signature.outputs.emplace_back(name);
  if (spec == nullptr) return;
  const int64_t* shape = spec + 2;
  const int64_t* strides = shape + spec[1];
  const TensorSpec tensor{
      static_cast<DType>(spec[0]), {shape, strides}, {strides, strides + spec[1]}};
  (is_output ? signature->output_layouts : signature->signature.inputs)[name] = tensor;
  if (!is_output) signature->inputs.push_back({name, tensor, Role::kInput});
}

int outboard_prepare(const OutboardSignature* signature, int gpu, bool in_place,
                     OutboardCall** call, int64_t* layout) {
  return StatusOf([&] {
    auto* made =
        new EmbeddedCall(*signature, gpu < 0 ? std::nullopt : std::optional(gpu), in_place);
    *call = made;
    *layout++ = gpu < 0 ? 0 : made->route().workspace_bytes();
    for (const auto& [name, spec, role] : made->route().operands()) {
      if (role == Role::kInput) continue;
      *layout++ = static_cast<int64_t>(spec.dtype);
      *layout++ = spec.rank();
      layout = std::ranges::copy(spec.strides, std::ranges::copy(spec.shape, layout).out).out;
    }
  });
}

const char* outboard_slow_kernel(const OutboardCall* call) {
  return static_cast<const EmbeddedCall*>(call)->plan().requirements().slow_kernel.c_str();
}
