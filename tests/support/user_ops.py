"""Operators as users would write them, beyond the tutorial's."""

INDEX = "const int64_t i = blockIdx.x * int64_t{blockDim.x} + threadIdx.x;"

# y[..., n] = scale · x[..., n] · w[n], in half precision too, with its gradient.
SCALED = {
    "scaled.toml": """
        inputs = ["x[..., n]", "w: float32[n]"]
        outputs = ["y[..., n]"]
        types = ["float32", "float16", "bfloat16"]
        attributes = { scale = 1.0, negate = false }
        gradient = "scaled_grad"
    """,
    "factor.cuh": "template <class A> float Factor(A a) { return a.negate ? -a.scale : a.scale; }",
    "scaled.cu": f"""
        #include <cuda_fp16.h>
        #include <cstdint>
        #include "factor.cuh"
        __global__ void scaled(Args a) {{
          {INDEX}
          if (i < a.count) a.y[i] = T(Factor(a) * float(a.x[i]) * a.w[i % a.n]);
        }}
    """,
    "scaled_grad.toml": """
        inputs = ["dy[..., n]", "x[..., n]", "w: float32[n]"]
        outputs = ["dx[..., n]", "dw: float32[n]"]
        types = ["float32", "float16", "bfloat16"]
        attributes = { scale = 1.0, negate = false }
        zero_outputs = true
    """,
    "scaled_grad.cu": f"""
        #include "factor.cuh"
        __global__ void scaled_grad(Args a) {{
          {INDEX}
          if (i >= a.count) return;
          const float dy = Factor(a) * float(a.dy[i]);
          a.dx[i] = T(dy * a.w[i % a.n]);
          atomicAdd(a.dw + i % a.n, dy * float(a.x[i]));
        }}
    """,
}

# Sums runs of `width` elements, the last of which may be short.
SUMS = {
    "sums.toml": """
        inputs = ["x[n]"]
        outputs = ["y[(n + width - 1) / width]"]
        threads = "n"
        block = 64
        zero_outputs = true

        [attributes]
        width = 2
    """,
    "sums.cu": f"""
        __global__ void sums(Args a) {{
          {INDEX}
          if (i < a.count) atomicAdd(a.y + i / a.width, a.x[i]);
        }}
    """,
}

MISSPELT = {
    "bad.toml": 'inputs = ["x"]\noutputs = ["y"]',
    "bad.cu": "__global__ void bad(Args a) {\n\n  a.z[0] = 1;\n}",
}


def wide(count):
    """y_k = (k + 1) · x_k + x_(count - 1 - k): no two tensors can change places unnoticed."""
    inputs, outputs = ([f"{letter}{k}[n]" for k in range(count)] for letter in "xy")
    body = "".join(
        f"a.y{k}[i] = {k + 1} * a.x{k}[i] + a.x{count - 1 - k}[i];" for k in range(count)
    )
    return {
        "wide.toml": f"inputs = {inputs}\noutputs = {outputs}",
        "wide.cu": f"__global__ void wide(Args a) {{ {INDEX} if (i < a.count) {{ {body} }} }}",
    }


def affine(formula="2 * a.x[i]", shape="n", attributes=""):
    """An operator to edit."""
    return {
        "affine.toml": f'inputs = ["x[n]"]\noutputs = ["y[{shape}]"]\n{attributes}',
        "affine.cu": f"""
            __global__ void affine(Args a) {{
              {INDEX}
              if (i < a.count) a.y[i] = {formula};
            }}
        """,
    }


# Uses each header that the manual promises, beyond those of half precision.
LIBRARIES = {
    "libraries.toml": """
        inputs = ["x[128]", "ids: int64[128]"]
        outputs = ["y[4, 128]", "ends: int64[2]"]
        threads = 128
        block = 128
    """,
    "libraries.cu": """
        #include <cfloat>
        #include <climits>
        #include <cstdint>
        #include <cmath>
        #include <cuda_fp16.h>
        #include <cub/cub.cuh>
        #include <cooperative_groups.h>
        #include <cooperative_groups/reduce.h>
        #include <cooperative_groups/scan.h>
        namespace cg = cooperative_groups;
        static_assert(FLT_MAX > 3.4e38f && 1 + DBL_EPSILON > 1 && INT_MAX == INT32_MAX && M_PI > 3);
        __global__ void libraries(Args a) {
          const int i = cg::this_grid().thread_rank();
          __shared__ cub::BlockScan<int64_t, 128>::TempStorage scan;
          __shared__ cub::WarpReduce<float>::TempStorage warps[4];
          int64_t before;
          cub::BlockScan<int64_t, 128>(scan).ExclusiveSum(a.ids[i], before);
          const auto tile = cg::tiled_partition<32>(cg::this_thread_block());
          const float sum = cub::WarpReduce<float>(warps[i / 32]).Sum(a.x[i]);
          a.y[i] = before;
          a.y[128 + i] = tile.shfl(sum, 0);
          a.y[256 + i] = cg::reduce(tile, a.x[i], cg::greater<float>());
          a.y[384 + i] = cg::inclusive_scan(tile, a.x[i]);
          if (i < 2) a.ends[i] = i == 0 ? INT64_MIN : INT64_MAX;
        }
    """,
}


def write(folder, files):
    for name, text in files.items():
        (folder / name).write_text(text)
