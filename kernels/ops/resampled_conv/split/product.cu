// A block makes 128 × 128 results, and each of its eight warps 64 × 32. A step takes 32 of the
// depth, for which each operand has a tile of 128 lines in shared memory. Two more steps are on
// their way.
//
//   left · right = high · high + (high · low + low · high) / 2^11
//
// Tensor cores add towards zero, so over a long sum their error would outgrow float32's. They
// therefore sum only one step, and ordinary additions the rest (Ootomo and Yokota, 2022).
//
// For an image, a line is a row or column of the product. For the kernel, the depth runs across the
// lines: a tile is four times 32 pixels, and its blocks are transposed as they are loaded.

#include "kernels/cuda/warp_tiles.cuh"
#include "kernels/ops/resampled_conv/split/product.h"

namespace outboard::resampled_conv::split {
namespace {

constexpr int kThreads = 256, kStages = 3, kOldestCapability = 80;
constexpr int kTileBytes = kTileSide * kLineBytes, kSharedBytes = kStages * 2 * kTileBytes;
constexpr int kLinePacks = kLineBytes / kPackBytes;
// A thread copies one pack of each kLinesAtOnce-th line.
constexpr int kLinesAtOnce = kThreads / kLinePacks, kOwnLines = kTileSide / kLinesAtOnce;
constexpr int kWarpRows = 64, kWarpColumns = 32, kDown = kWarpRows / 16, kAcross = kWarpColumns / 8;
static_assert(kLinesAtOnce == kLineChannels);

// Eight lines in a row have the same pack in different banks.
__device__ __forceinline__ int PlaceOf(int line, int pack) {
  return line * kLineBytes + (pack ^ (line % kLinePacks)) * kPackBytes;
}

__device__ __forceinline__ int FirstOwnLine() { return static_cast<int>(threadIdx.x / kLinePacks); }

template <bool kAgain>
__device__ __forceinline__ void CopyLine(std::byte* tile, int own, const Halves& halves, int line,
                                         bool exists) {
  const int pack = static_cast<int>(threadIdx.x % kLinePacks);
  StartCopy<kAgain>(tile + PlaceOf(FirstOwnLine(), pack) + own * kLinesAtOnce * kLineBytes,
                    halves.lines + int64_t{exists ? line : 0} * kLineBytes + pack * kPackBytes,
                    exists);
}

struct Pixel {
  int image, i, j;
};

__device__ __forceinline__ Pixel PixelOf(const Phase& phase, int number) {
  const int row = number / phase.x.outputs;
  return {row / phase.y.outputs, row % phase.y.outputs, number % phase.x.outputs};
}

// Where a row of the product goes, and the shift that it has had.
struct Destination {
  int offset, shift;
};

// Taps vary fastest, so that most of the image's lines come from the L1 cache.
class ForImage {
 public:
  static constexpr bool kTransposed = false;

  __device__ __forceinline__ static const Phase& PhaseOf(const Work& work) {
    return work.phases[blockIdx.z];
  }
  __device__ __forceinline__ static int Rows(const Work& work) {
    return work.Pixels(PhaseOf(work));
  }

  __device__ __forceinline__ ForImage(const Work& work, int first_row, int first_column, int step)
      : work_(work), phase_(PhaseOf(work)), column_(first_column + FirstOwnLine()) {
    const int taps = max(phase_.y.taps * phase_.x.taps, 1);
    line_ = step / taps;
    down_ = step % taps / max(phase_.x.taps, 1);
    across_ = step % taps - down_ * phase_.x.taps;
#pragma unroll
    for (int own = 0; own < kOwnLines; ++own) {
      const int row = min(first_row + FirstOwnLine() + own * kLinesAtOnce, Rows(work) - 1);
      const Pixel pixel = PixelOf(phase_, row);
      y_[own] = phase_.y.origin + pixel.i * work.stride;
      x_[own] = phase_.x.origin + pixel.j * work.stride;
      pixel_[own] = (pixel.image * work.height + y_[own]) * work.width + x_[own];
    }
  }

  __device__ __forceinline__ void CopyStep(std::byte* tiles, bool exists) {
    const int lines = work_.left.row_lines();
    const int dy = down_ * work_.direction;
    const int dx = across_ * work_.direction;
    const int tap = (phase_.y.first_tap + down_ * work_.spacing) * work_.kernel_width +
                    phase_.x.first_tap + across_ * work_.spacing;
#pragma unroll
    for (int own = 0; own < kOwnLines; ++own) {
      CopyLine<true>(
          tiles, own, work_.left, (pixel_[own] + dy * work_.width + dx) * lines + line_,
          exists && Within(y_[own] + dy, work_.height) && Within(x_[own] + dx, work_.width));
      const int column = column_ + own * kLinesAtOnce;
      CopyLine<false>(tiles + kTileBytes, own, work_.right,
                      (column * work_.column_rows + tap * work_.tap_rows) * lines + line_,
                      exists && column < work_.columns);
    }
    across_ = across_ + 1 < phase_.x.taps ? across_ + 1 : 0;
    down_ += across_ == 0 ? 1 : 0;
    line_ += down_ == phase_.y.taps ? 1 : 0;
    down_ = down_ == phase_.y.taps ? 0 : down_;
  }

  __device__ __forceinline__ Destination DestinationOf(int row) const {
    const Pixel pixel = PixelOf(phase_, row);
    return {pixel.image * work_.result_strides[0] +
                (phase_.y.place + pixel.i * work_.spacing) * work_.result_strides[2] +
                (phase_.x.place + pixel.j * work_.spacing) * work_.result_strides[3],
            work_.left.Shift(pixel.image) + work_.right.Shift(0)};
  }

 private:
  const Work& work_;
  const Phase& phase_;
  int column_;
  int line_, down_, across_;  // Of the next step.
  int y_[kOwnLines], x_[kOwnLines], pixel_[kOwnLines];
};

class ForKernel {
 public:
  static constexpr bool kTransposed = true;

  __device__ __forceinline__ static const Phase& PhaseOf(const Work& work) {
    return work.phases[0];
  }
  __device__ __forceinline__ static int Rows(const Work& work) { return work.left.channels; }

  __device__ __forceinline__ ForKernel(const Work& work, int first_row, int first_column, int step)
      : work_(work),
        down_(static_cast<int>(blockIdx.z) / work.kernel_width),
        across_(static_cast<int>(blockIdx.z) % work.kernel_width),
        left_line_(first_row / kLineChannels),
        right_line_(first_column / kLineChannels),
        number_(step * kLinesAtOnce + FirstOwnLine()) {}

  __device__ __forceinline__ void CopyStep(std::byte* tiles, bool exists) {
    const Phase& phase = PhaseOf(work_);
    const Pixel pixel = PixelOf(phase, number_);
    const int y = phase.y.origin + pixel.i * work_.stride + down_;
    const int x = phase.x.origin + pixel.j * work_.stride + across_;
    const bool meets =
        exists && pixel.image < work_.batch && Within(y, work_.height) && Within(x, work_.width);
    const int met = meets ? (pixel.image * work_.height + y) * work_.width + x : 0;
    const auto copy = [&](std::byte* tile, int own, const Halves& halves, int row, int line) {
      CopyLine<false>(tile, own, halves, row * halves.row_lines() + line,
                      meets && line < halves.row_lines());
    };
#pragma unroll
    for (int own = 0; own < kOwnLines; ++own) {
      copy(tiles, own, work_.left, number_, left_line_ + own);
      copy(tiles + kTileBytes, own, work_.right, met, right_line_ + own);
    }
    number_ += kLinesAtOnce;
  }

  __device__ __forceinline__ Destination DestinationOf(int row) const {
    return {row * work_.result_strides[0] + down_ * work_.result_strides[2] +
                across_ * work_.result_strides[3],
            work_.left.Shift(0) + work_.right.Shift(0)};
  }

 private:
  const Work& work_;
  int down_, across_, left_line_, right_line_;
  int number_;  // Of this thread's narrow pixel in the next step.
};

// The four blocks of 16 rows or columns from `first` on, by 16 of the depth from `depth` on. A left
// operand's blocks go down first. Two right operands' go along the depth first.
template <bool kTransposed, bool kIsLeft>
__device__ __forceinline__ Left LoadSixteen(const std::byte* tile, int first, int depth, int half) {
  const int lane = static_cast<int>(threadIdx.x % kWarpSize);
  const int side = first + 8 * (kIsLeft ? lane / 8 % 2 : lane / 16);
  const int deep = depth + 8 * (kIsLeft ? lane / 16 : lane / 8 % 2);
  const int line = kTransposed ? side / kLineChannels * kLinesAtOnce + deep : side;
  const int channel = kTransposed ? side % kLineChannels : deep;
  return LoadBlocks<kTransposed>(tile + PlaceOf(line + lane % 8, half * 4 + channel / 8));
}

template <bool kTransposed>
__device__ __forceinline__ void AddStep(Product (&sums)[kDown][kAcross], const std::byte* tiles,
                                        int warp_row, int warp_column) {
  constexpr int kHigh = 0;
  constexpr int kLow = 1;
  Right right[2][2][kAcross];  // By sixteen of the depth, and by half.
#pragma unroll
  for (int k = 0; k < 2; ++k) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
#pragma unroll
      for (int j = 0; j < kAcross; j += 2) {
        const Left two =
            LoadSixteen<kTransposed, false>(tiles + kTileBytes, warp_column + 8 * j, 16 * k, half);
        right[k][half][j] = {{two.at[0], two.at[1]}};
        right[k][half][j + 1] = {{two.at[2], two.at[3]}};
      }
    }
  }
#pragma unroll
  for (int i = 0; i < kDown; ++i) {
    Product large[kAcross];
    Product small[kAcross];
#pragma unroll
    for (int k = 0; k < 2; ++k) {
      const Left high = LoadSixteen<kTransposed, true>(tiles, warp_row + 16 * i, 16 * k, kHigh);
      const Left low = LoadSixteen<kTransposed, true>(tiles, warp_row + 16 * i, 16 * k, kLow);
#pragma unroll
      for (int j = 0; j < kAcross; ++j) AddProduct<Half>(small[j], high, right[k][kLow][j]);
#pragma unroll
      for (int j = 0; j < kAcross; ++j) AddProduct<Half>(large[j], high, right[k][kHigh][j]);
#pragma unroll
      for (int j = 0; j < kAcross; ++j) AddProduct<Half>(small[j], low, right[k][kHigh][j]);
    }
#pragma unroll
    for (int j = 0; j < kAcross; ++j) {
#pragma unroll
      for (int e = 0; e < 4; ++e)
        sums[i][j].at[e] += fmaf(small[j].at[e], 1 / kLowScale, large[j].at[e]);
    }
  }
}

template <class Operands>
__device__ __forceinline__ void StoreSums(const Work& work, const Operands& operands,
                                          const Product (&sums)[kDown][kAcross], int first_row,
                                          int first_column) {
  const int lane = static_cast<int>(threadIdx.x % kWarpSize);
  float* result = work.results + int64_t{work.result_elements} * blockIdx.y;
#pragma unroll
  for (int eighth = 0; eighth < 2 * kDown; ++eighth) {
    const int row = first_row + 8 * eighth + lane / 4;
    if (row >= Operands::Rows(work)) break;
    const Destination to = operands.DestinationOf(row);
    // In float64 the scale cannot overflow.
    const double scale = ldexp(1.0, -to.shift);
#pragma unroll
    for (int pair = 0; pair < 2 * kAcross; ++pair) {
      const int column = first_column + pair / 2 * 8 + lane % 4 * 2 + pair % 2;
      if (column >= work.columns) break;
      result[to.offset + column * work.result_strides[1]] =
          static_cast<float>(sums[eighth / 2][pair / 2].at[eighth % 2 * 2 + pair % 2] * scale);
    }
  }
}

// The grid is tiles by slices by products.
template <class Operands>
__global__ void __launch_bounds__(kThreads) MultiplyTile(const __grid_constant__ Work work) {
  if constexpr (kCompiledCapability >= kOldestCapability) {
    const int tiles_across = CeilDiv(work.columns, kTileSide);
    const int first_row = static_cast<int>(blockIdx.x) / tiles_across * kTileSide;
    const int first_column = static_cast<int>(blockIdx.x) % tiles_across * kTileSide;
    if (first_row >= Operands::Rows(work)) return;
    const int all_steps = work.Steps(Operands::PhaseOf(work));
    const int slice_steps = CeilDiv(all_steps, work.slices);
    const int first_step = slice_steps * static_cast<int>(blockIdx.y);
    const int steps = min(slice_steps, all_steps - first_step);
    const int warp = static_cast<int>(threadIdx.x / kWarpSize);
    const int warp_row = warp % 2 * kWarpRows;
    const int warp_column = warp / 2 * kWarpColumns;

    Operands operands(work, first_row, first_column, first_step);
    const auto tiles_of = [](int step) {
      return DynamicShared() + step % kStages * 2 * kTileBytes;
    };
    // Without branches, so that the compiler can work out the addresses among the products.
    const auto fetch = [&](int step) {
      operands.CopyStep(tiles_of(step), step < steps);
      GroupCopies();
    };
    for (int step = 0; step < kStages - 1; ++step) fetch(step);
    Product sums[kDown][kAcross];
    for (int step = 0; step < steps; ++step) {
      AwaitCopies<kStages - 2>();
      __syncthreads();  // This step has arrived, and nobody reads the last one any more.
      AddStep<Operands::kTransposed>(sums, tiles_of(step), warp_row, warp_column);
      fetch(step + kStages - 1);
    }
    AwaitCopies<0>();
    StoreSums(work, operands, sums, first_row + warp_row, first_column + warp_column);
  }
}

__global__ void __launch_bounds__(kThreads)
    AddSlicesOf(const float* slices, int count, int elements, Divisor<int> columns,
                Divisor<int> taps, float* result) {
  const int index = static_cast<int>(GridIndex());
  if (index >= elements) return;
  const auto [pair, tap] = taps.Divide(index);
  const auto [row, column] = columns.Divide(pair);
  slices += (row * taps.value() + tap) * columns.value() + column;
  float sum = 0;
#pragma unroll 4
  for (int slice = 0; slice < count; ++slice) sum += __ldg(slices + int64_t{slice} * elements);
  result[index] = sum;
}

}  // namespace

bool EnableProducts() {
  return Enable<MultiplyTile<ForImage>>(kSharedBytes, kOldestCapability) &&
         Enable<MultiplyTile<ForKernel>>(kSharedBytes, kOldestCapability);
}

void Multiply(const Work& work, cudaStream_t stream) {
  Launch(work.makes_kernel ? MultiplyTile<ForKernel> : MultiplyTile<ForImage>,
         {dim3(work.tiles(), work.slices, work.products()), kThreads, kSharedBytes}, stream, work);
}

void AddSlices(const Work& work, int taps, float* result, cudaStream_t stream) {
  Launch(AddSlicesOf, {BlocksFor(work.result_elements, kThreads), kThreads}, stream, work.results,
         work.slices, work.result_elements, Divisor(work.columns), Divisor(taps), result);
}

}  // namespace outboard::resampled_conv::split
