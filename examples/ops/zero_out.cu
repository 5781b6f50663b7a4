__global__ void zero_out(Args a) {
  const int64_t i = blockIdx.x * int64_t{blockDim.x} + threadIdx.x;
  if (i < a.count) a.y[i] = i == 0 ? a.x[0] : 0;
}
