#include <cub/block/block_reduce.cuh>

// A thread keeps one point. Its block passes the other cloud through shared memory, tile by tile.
template <bool kFromP>
__global__ void find_nearest(Args a) {
  extern __shared__ T tile[];
  const int64_t item = blockIdx.y, i = blockIdx.x * int64_t{blockDim.x} + threadIdx.x;
  const int64_t points = kFromP ? a.n : a.m, others = kFromP ? a.m : a.n;
  const T* own = (kFromP ? a.p : a.q) + item * points * 3;
  const T* other = (kFromP ? a.q : a.p) + item * others * 3;
  T least = INFINITY;
  int64_t nearest = -1;
  for (int64_t first = 0; first < others; first += blockDim.x) {
    const int size = min(others - first, int64_t{blockDim.x});
    for (int k = threadIdx.x; k < size * 3; k += blockDim.x) tile[k] = other[first * 3 + k];
    __syncthreads();
    for (int j = 0; j < size && i < points; ++j) {
      T square = 0;
      for (int c = 0; c < 3; ++c) {
        const T gap = own[i * 3 + c] - tile[j * 3 + c];
        square += T(a.weights[c]) * gap * gap;
      }
      if (square < least) least = square, nearest = first + j;
    }
    __syncthreads();
  }
  if (i >= points) return;  // Not earlier: spare threads help to fill the tile.
  (kFromP ? a.nearest_q : a.nearest_p)[item * points + i] = nearest;
  a.squares[item * (a.n + a.m) + (kFromP ? 0 : a.n) + i] = least / points;
}

// A block for each item of the batch.
__global__ void average(Args a) {
  using Reduce = cub::BlockReduce<T, 128>;
  __shared__ Reduce::TempStorage storage;
  const T* squares = a.squares + blockIdx.x * (a.n + a.m);
  T sum = 0;
  for (int64_t i = threadIdx.x; i < a.n + a.m; i += blockDim.x) sum += squares[i];
  sum = Reduce(storage).Sum(sum);
  if (threadIdx.x == 0) a.distance[blockIdx.x] = sum;
}
