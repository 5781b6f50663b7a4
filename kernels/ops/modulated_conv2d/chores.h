// A layer's work on its small tensors: weights, styles, demodulation and partial sums. Each chore
// is written once, in float64 jets, for the host and the GPU. It has `rows()` of work. A row is
// done by a team, which is one thread on the host and `kTeam` threads on the GPU.
//
// 16-bit data has little range. So each image's styles are multiplied by a power of two, α, and
// each output channel's weights by another, β, which bring x · styles and the convolution near x's
// own magnitude. The output's scales undo that exactly, so α and β count as constants. With ŝ = α ·
// styles and ŵ = β · weight_gain · w:
//
//   input scale     ŝ · input_gain
//   energy[o, i]    Σ ŵ² over the taps
//   output scale ρ  (Σ ŝ² · energy + 1e-8 · α²β²)^(-1/2), or 1 / αβ without demodulation
#pragma once

#include <array>
#include <variant>

#include "kernels/core/operator.h"
#include "kernels/ops/modulated_conv2d/jet.h"

namespace outboard::modulated_conv {

inline constexpr int kAlone = 1, kWarp = 32, kBlock = 256;  // The sizes of teams.

// An array of any floating type, with the parts of jets. A null part reads as 0 and is not written.
struct Numbers {
  void* parts[kMostParts] = {};
  DType dtype = DType::kFloat64;

  OUTBOARD_INLINE explicit operator bool() const {
    return parts[0] != nullptr || parts[1] != nullptr;
  }

  OUTBOARD_INLINE double Value(int64_t index, int m = 0) const {
    const void* data = parts[m];
    if (data == nullptr) return 0;
    if (dtype == DType::kFloat32) return static_cast<const float*>(data)[index];
    if (dtype == DType::kFloat64) return static_cast<const double*>(data)[index];
    if (dtype == DType::kFloat16) return Widen(static_cast<const Half*>(data)[index]);
    return Widen(static_cast<const BFloat16*>(data)[index]);
  }

  OUTBOARD_INLINE void SetValue(int64_t index, double value, int m = 0) const {
    void* data = parts[m];
    if (data == nullptr) return;
    if (dtype == DType::kFloat64) {
      static_cast<double*>(data)[index] = value;
    } else if (dtype == DType::kFloat32) {
      static_cast<float*>(data)[index] = static_cast<float>(value);
    } else if (dtype == DType::kFloat16) {
      static_cast<Half*>(data)[index] = static_cast<Half>(static_cast<float>(value));
    } else {
      static_cast<BFloat16*>(data)[index] = static_cast<BFloat16>(static_cast<float>(value));
    }
  }

  template <int kParts>
  OUTBOARD_INLINE Jet<kParts> Get(int64_t index) const {
    Jet<kParts> jet;
    for (int m = 0; m < kParts; ++m) jet.part[m] = Value(index, m);
    return jet;
  }

  // For the long loops, which should not ask for the type each time. It has to be float64.
  template <int kParts>
  OUTBOARD_INLINE Jet<kParts> GetDouble(int64_t index) const {
    Jet<kParts> jet;
    for (int m = 0; m < kParts; ++m) {
      if (m == 0 || parts[m] != nullptr) jet.part[m] = static_cast<const double*>(parts[m])[index];
    }
    return jet;
  }

  template <int kParts>
  OUTBOARD_INLINE void Set(int64_t index, const Jet<kParts>& jet) const {
    for (int m = 0; m < kParts; ++m) SetValue(index, jet.part[m], m);
  }
};

// Where the taps of output channel o and input channel i lie, in w or in a convolution's kernel.
struct WeightLayout {
  int64_t group_outputs = 1;
  int64_t origin = 0, group = 0, output = 0, input = 0, row = 0, column = 0;

  OUTBOARD_INLINE int64_t FirstTap(int64_t o, int64_t i) const {
    return origin + o / group_outputs * group + o % group_outputs * output + i * input;
  }
};

// What the chores of one call share. Apart from the caller's tensors and the scales, all are
// float64.
struct Coefficients {
  int64_t batch = 0, outputs = 0;
  int64_t inputs = 0;  // Of a group.
  int64_t height = 0, width = 0;
  double weight_gain = 1;
  WeightLayout in_w;
  Numbers w, styles, input_gain;
  Numbers alpha, beta;                // Null without styles.
  Numbers input_scale, output_scale;  // [n, i] and [n, o]
  // The rest is null without demodulation.
  Numbers style_squares;              // ŝ²[n, i]
  Numbers energy, energy_transposed;  // [o, i] and [i, o]
  Numbers radicand_gradient;          // [n, o]: that of what ρ is the inverse root of.

  OUTBOARD_INLINE double InputGain() const { return input_gain ? input_gain.Value(0) : 1; }
  OUTBOARD_INLINE double WeightFactor(int64_t o) const {
    return beta ? weight_gain * beta.Value(o) : weight_gain;
  }

  // Calls `visit` with each tap's place in w and in a kernel.
  template <class Visit>
  OUTBOARD_INLINE void ForTaps(int64_t o, int64_t i, const WeightLayout& in_kernel,
                               Visit visit) const {
    const int64_t first = in_w.FirstTap(o, i);
    const int64_t first_packed = in_kernel.FirstTap(o, i);
    for (int64_t s = 0; s < height; ++s) {
      for (int64_t t = 0; t < width; ++t) {
        visit(first + s * in_w.row + t * in_w.column,
              first_packed + s * in_kernel.row + t * in_kernel.column);
      }
    }
  }
};

// The power of two that brings `magnitude` to between 1/2 and 1, within what float32 can undo.
OUTBOARD_INLINE double Normalizer(double magnitude) {
  int exponent = 0;
  if (magnitude < INFINITY) std::frexp(magnitude, &exponent);
  return std::fmin(std::fmax(std::ldexp(1.0, -exponent), 0x1p-100), 0x1p100);
}

template <class Team, int kParts>
OUTBOARD_INLINE Jet<kParts> SumOver(const Team& team, Jet<kParts> jet) {
  for (int m = 0; m < kParts; ++m) jet.part[m] = team.Sum(jet.part[m]);
  return jet;
}

// The partial sums of up to two passes, as [n, channel, run], which are to be added.
struct Partials {
  Numbers terms[2];
  int64_t runs[2] = {};

  template <int kParts, class Team>
  OUTBOARD_INLINE Jet<kParts> Own(const Team& team, int64_t row) const {
    Jet<kParts> sum;
    for (int term = 0; term < 2; ++term) {
      team.For(runs[term],
               [&](int64_t run) { sum += terms[term].Get<kParts>(row * runs[term] + run); });
    }
    return sum;
  }
};

struct ScaleStyles {
  static constexpr int kTeam = kBlock;
  Coefficients c;

  OUTBOARD_INLINE int64_t rows() const { return c.batch; }
  int64_t cost() const { return c.inputs; }

  template <int kParts, class Team>
  OUTBOARD_INLINE void Do(const Team& team, int64_t n) const {
    double largest = 0;
    team.For(c.inputs, [&](int64_t i) {
      largest = std::fmax(largest, std::abs(c.styles.Value(n * c.inputs + i)));
    });
    const double alpha = Normalizer(team.Max(largest));
    if (team.leads()) c.alpha.SetValue(n, alpha);
    team.For(c.inputs, [&](int64_t i) {
      const Jet<kParts> style = c.styles.Get<kParts>(n * c.inputs + i) * alpha;
      c.input_scale.Set(n * c.inputs + i, style * c.InputGain());
      c.style_squares.Set(n * c.inputs + i, style * style);
    });
  }
};

// Makes a convolution's kernel, which may have more channels than w. Those are zeros.
struct PackWeights {
  static constexpr int kTeam = kBlock;
  Coefficients c;
  Numbers kernel;
  WeightLayout in_kernel;
  int64_t kernel_outputs = 0, kernel_inputs = 0;

  OUTBOARD_INLINE int64_t rows() const { return kernel_outputs; }
  int64_t cost() const { return kernel_inputs * c.height * c.width; }

  template <int kParts, class Team>
  OUTBOARD_INLINE void Do(const Team& team, int64_t o) const {
    const double factor = c.weight_gain * (c.beta && o < c.outputs ? FindBeta(team, o) : 1);
    team.For(kernel_inputs, [&](int64_t i) {
      const bool exists = o < c.outputs && i < c.inputs;
      Jet<kParts> energy;
      c.ForTaps(o, i, in_kernel, [&](int64_t at, int64_t packed_at) {
        const Jet<kParts> tap = exists ? c.w.Get<kParts>(at) * factor : Jet<kParts>();
        kernel.Set(packed_at, tap);
        energy += tap * tap;
      });
      if (!exists) return;
      c.energy.Set(o * c.inputs + i, energy);
      c.energy_transposed.Set(i * c.outputs + o, energy);
    });
  }

  template <class Team>
  OUTBOARD_INLINE double FindBeta(const Team& team, int64_t o) const {
    double largest = 0;
    team.For(c.inputs, [&](int64_t i) {
      c.ForTaps(o, i, in_kernel, [&](int64_t at, int64_t /*packed_at*/) {
        largest = std::fmax(largest, std::abs(c.w.Value(at)));
      });
    });
    const double root_of_count = std::sqrt(static_cast<double>(c.inputs * c.height * c.width));
    const double beta = Normalizer(team.Max(largest) * std::abs(c.weight_gain) * root_of_count);
    if (team.leads()) c.beta.SetValue(o, beta);
    return beta;
  }
};

struct ScaleOutputs {
  static constexpr int kTeam = kWarp;
  Coefficients c;

  OUTBOARD_INLINE int64_t rows() const { return c.batch * c.outputs; }
  int64_t cost() const { return c.inputs; }

  template <int kParts, class Team>
  OUTBOARD_INLINE void Do(const Team& team, int64_t row) const {
    const int64_t o = row / c.batch;  // Neighbours share a row of the energy.
    const int64_t n = row % c.batch;
    const double both = c.alpha.Value(n) * c.beta.Value(o);
    Jet<kParts> scale;
    scale.part[0] = 1 / both;
    if (c.energy) {
      Jet<kParts> sum;
      team.For(c.inputs, [&](int64_t i) {
        sum += c.style_squares.GetDouble<kParts>(n * c.inputs + i) *
               c.energy.GetDouble<kParts>(o * c.inputs + i);
      });
      sum = SumOver(team, sum);
      sum.part[0] += 1e-8 * both * both;
      scale = sum.InverseRoot();
    }
    if (team.leads()) c.output_scale.Set(n * c.outputs + o, scale);
  }
};

// The `products` are those of dz with the convolution's result, which may already be scaled.
struct RadicandGradient {
  static constexpr int kTeam = kWarp;
  Coefficients c;
  Partials products;
  bool scaled = false;

  OUTBOARD_INLINE int64_t rows() const { return c.batch * c.outputs; }
  int64_t cost() const { return products.runs[0] + products.runs[1]; }

  template <int kParts, class Team>
  OUTBOARD_INLINE void Do(const Team& team, int64_t row) const {
    const Jet<kParts> scale = c.output_scale.Get<kParts>(row);
    const Jet<kParts> gradient = SumOver(team, products.Own<kParts>(team, row)) * scale * scale;
    if (team.leads()) c.radicand_gradient.Set(row, (scaled ? gradient : gradient * scale) * -0.5);
  }
};

// The `products` are those of x with the gradient of the scaled x.
struct StylesGradient {
  static constexpr int kTeam = kWarp;
  Coefficients c;
  Partials products;
  Numbers result;

  OUTBOARD_INLINE int64_t rows() const { return c.batch * c.inputs; }
  int64_t cost() const { return c.outputs + products.runs[0] + products.runs[1]; }

  template <int kParts, class Team>
  OUTBOARD_INLINE void Do(const Team& team, int64_t row) const {
    const int64_t i = row / c.batch;
    const int64_t n = row % c.batch;
    const int64_t at = n * c.inputs + i;
    const double alpha = c.alpha.Value(n);
    Jet<kParts> own = products.Own<kParts>(team, at) * c.InputGain();
    if (c.radicand_gradient) {
      Jet<kParts> sum;
      team.For(c.outputs, [&](int64_t o) {
        sum += c.radicand_gradient.GetDouble<kParts>(n * c.outputs + o) *
               c.energy_transposed.GetDouble<kParts>(i * c.outputs + o);
      });
      own += sum * c.styles.Get<kParts>(at) * (2 * alpha);
    }
    own = SumOver(team, own);
    if (team.leads()) result.Set(at, own * alpha);
  }
};

// The `kernels` are gradients of the convolution's kernel, which are to be added.
struct WeightsGradient {
  static constexpr int kTeam = kAlone;
  Coefficients c;
  Numbers kernels[2];
  WeightLayout in_kernel;
  Numbers result;

  OUTBOARD_INLINE int64_t rows() const { return c.outputs * c.inputs; }
  int64_t cost() const { return c.batch + c.height * c.width; }

  template <int kParts, class Team>
  OUTBOARD_INLINE void Do(const Team& team, int64_t row) const {
    const int64_t o = row / c.inputs;
    const int64_t i = row % c.inputs;
    const double factor = c.WeightFactor(o);
    Jet<kParts> of_energy;
    team.For(c.radicand_gradient ? c.batch : 0, [&](int64_t n) {
      of_energy += c.radicand_gradient.GetDouble<kParts>(n * c.outputs + o) *
                   c.style_squares.GetDouble<kParts>(n * c.inputs + i);
    });
    c.ForTaps(o, i, in_kernel, [&](int64_t at, int64_t packed_at) {
      Jet<kParts> gradient = kernels[0].Get<kParts>(packed_at);
      gradient += kernels[1].Get<kParts>(packed_at);
      if (c.radicand_gradient) gradient += of_energy * c.w.Get<kParts>(at) * (2 * factor);
      result.Set(at, gradient * factor);
    });
  }
};

// Sums a row-major tensor over those of its four axes that the result has at size 1.
template <int kTeamSize>
struct Reduce {
  static constexpr int kTeam = kTeamSize;
  static constexpr int kRank = 4;
  Numbers terms, result;
  int64_t kept[kRank] = {}, summed[kRank] = {};  // One of each pair is 1.

  OUTBOARD_INLINE int64_t rows() const { return kept[0] * kept[1] * kept[2] * kept[3]; }
  OUTBOARD_INLINE int64_t cost() const { return summed[0] * summed[1] * summed[2] * summed[3]; }

  template <int kParts, class Team>
  OUTBOARD_INLINE void Do(const Team& team, int64_t row) const {
    const int64_t first = Place(row, kept);
    double sum = 0;
    team.For(cost(), [&](int64_t term) { sum += terms.Value(first + Place(term, summed)); });
    sum = team.Sum(sum);
    if (team.leads()) result.SetValue(row, sum);
  }

  OUTBOARD_INLINE int64_t Place(int64_t index, const int64_t (&sizes)[kRank]) const {
    int64_t place = 0;
    int64_t stride = 1;
    for (int axis = kRank - 1; axis >= 0; --axis) {
      if (sizes[axis] > 1) {
        place += index % sizes[axis] * stride;
        index /= sizes[axis];
      }
      stride *= kept[axis] * summed[axis];
    }
    return place;
  }
};

using Chore = std::variant<ScaleStyles, PackWeights, ScaleOutputs, RadicandGradient, StylesGradient,
                           WeightsGradient, Reduce<kAlone>, Reduce<kBlock>>;

// `with_tangents` says whether any part but the first matters.
void Run(const Chore& chore, bool with_tangents, ThreadPool& pool);
void Run(const Chore& chore, bool with_tangents, cudaStream_t stream);  // Only enqueues.

}  // namespace outboard::modulated_conv
