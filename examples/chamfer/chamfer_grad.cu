// A thread for each point of either cloud. It pulls that point and its nearest one together.
__global__ void chamfer_grad(Args a) {
  const int64_t item = blockIdx.y, k = blockIdx.x * int64_t{blockDim.x} + threadIdx.x;
  if (k >= a.n + a.m) return;
  const bool from_p = k < a.n;
  const int64_t i = from_p ? k : a.nearest_p[item * a.m + k - a.n];
  const int64_t j = from_p ? a.nearest_q[item * a.n + k] : k - a.n;
  if (i < 0 || i >= a.n || j < 0 || j >= a.m) return;
  const T factor = 2 * a.ddistance[item] / (from_p ? a.n : a.m);
  for (int c = 0; c < 3; ++c) {
    const int64_t in_p = (item * a.n + i) * 3 + c, in_q = (item * a.m + j) * 3 + c;
    const T pull = factor * T(a.weights[c]) * (a.p[in_p] - a.q[in_q]);
    atomicAdd(a.dp + in_p, pull);
    atomicAdd(a.dq + in_q, -pull);
  }
}
