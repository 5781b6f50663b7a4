__global__ void time_two(Args a) {
  const int64_t i = blockIdx.x * int64_t{blockDim.x} + threadIdx.x;
  if (i < a.count) a.y[i] = 2 * a.x[i];
}
