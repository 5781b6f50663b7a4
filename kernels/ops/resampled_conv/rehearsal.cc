#include "kernels/ops/resampled_conv/rehearsal.h"

#include <algorithm>

#include "kernels/core/numeric.h"
#include "kernels/cuda/cuda_check.h"
#include "kernels/cuda/dry_run.h"
#include "kernels/cuda/private_scratch.h"
#include "kernels/ops/resampled_conv/race.h"

namespace outboard::resampled_conv {
namespace {

constexpr int64_t kAlignment = 256;
// Repeated, it is an ordinary number in every floating type.
constexpr int kFillByte = 0x3c;

Mutex turns;

// It lasts as long as the process, because cuDNN's handles remember it.
cudaStream_t SharedStream() {
  static auto* const kStream = [] {
    cudaStream_t stream = nullptr;
    CheckCuda(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "creating a stream");
    return stream;
  }();
  return kStream;
}

}  // namespace

Rehearsal::Rehearsal(const Correlation& correlation) : turn_(turns), stream_(SharedStream()) {
  MakeStandIns(correlation);
}

// The client is about to allocate its outputs, and may need this memory.
Rehearsal::~Rehearsal() {
  memory_.reset();
  scratch_.reset();
  ReturnFreedMemory(stream_);
}

std::shared_ptr<std::byte> Rehearsal::Allocate(int64_t bytes) const {
  if (bytes == 0) return nullptr;
  void* memory = nullptr;
  CheckCuda(cudaMallocAsync(&memory, bytes, stream_),
            Text("allocating ", bytes, " bytes in the server, to try out a convolution"));
  return {static_cast<std::byte*>(memory),
          [stream = stream_](std::byte* start) { cudaFreeAsync(start, stream); }};
}

void Rehearsal::MakeStandIns(const Correlation& correlation) {
  std::array<int64_t, 3> offsets = {};
  int64_t total = 0;
  int64_t largest = 0;
  for (const Factor factor : {kNarrow, kWide, kKernel}) {
    // With room to be misaligned.
    const int64_t bytes =
        RoundUp(correlation.Layout(factor).extent_bytes(), kAlignment) + kAlignment;
    offsets[factor] = total;
    total += bytes;
    largest = std::max(largest, bytes);
  }
  try {
    memory_ = Allocate(total);
  } catch (const Error& error) {
    if (error.code() != Code::kResourceExhausted) throw;
    // Nobody reads the results, so the three can lie on top of each other.
    offsets = {};
    total = largest;
    memory_ = Allocate(total);
  }
  CheckCuda(cudaMemsetAsync(memory_.get(), kFillByte, total, stream_), "filling a tensor");
  for (const Factor factor : {kNarrow, kWide, kKernel})
    factors_[factor] = memory_.get() + offsets[factor];
}

// It is kept between acts, since the pool would unmap it at each wait, and map it again.
std::byte* Rehearsal::ScratchFor(const Act& act) {
  if (act.scratch_bytes > scratch_bytes_) {
    scratch_.reset();
    scratch_bytes_ = 0;
    scratch_ = Allocate(act.scratch_bytes);
    scratch_bytes_ = act.scratch_bytes;
  }
  return scratch_.get();
}

void Rehearsal::Load(const Act& act, int misalignment) {
  Factors shifted = factors_;
  for (std::byte*& data : shifted) data += misalignment;
  std::byte* scratch = ScratchFor(act);
  DryRun(stream_, [&] { act.enqueue(shifted, scratch, stream_); });
}

void Rehearsal::Run(const Act& act) {
  act.enqueue(factors_, ScratchFor(act), stream_);
  CheckCuda(cudaStreamSynchronize(stream_), "trying out a convolution");
}

float Rehearsal::Milliseconds(const Act& act) {
  std::byte* scratch = ScratchFor(act);
  // The first run loads the kernels, and keeps the GPU busy while the second is enqueued.
  act.enqueue(factors_, scratch, stream_);
  const auto start = Mark(stream_);
  act.enqueue(factors_, scratch, stream_);
  const auto end = Mark(stream_);
  CheckCuda(cudaStreamSynchronize(stream_), "timing a convolution");
  float milliseconds = 0;
  CheckCuda(cudaEventElapsedTime(&milliseconds, start.get(), end.get()), "timing a convolution");
  return milliseconds;
}

}  // namespace outboard::resampled_conv
