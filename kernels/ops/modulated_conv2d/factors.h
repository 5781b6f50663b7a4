// The steps of a layer that work on its small tensors: chores.h, with the tensors that they need.
#pragma once

#include "kernels/ops/modulated_conv2d/chores.h"
#include "kernels/ops/modulated_conv2d/images.h"

namespace outboard::modulated_conv {

// A tensor of jets, part by part. An absent part is 0.
using Parts = std::array<Maybe, kMostParts>;
// The terms of one part of a sum: at most two.
using Terms = std::vector<Tensor>;

// The input that holds a part of `name`.
inline std::string NameOfPart(std::string_view name, int part) {
  return Text(std::array{"", "v", "u", "uv"}[part], name);
}

// Each step is added when its result is first asked for, so that a long pass can go before it.
class Factors {
 public:
  // `parts` is how many the results have: 1, 2 or 4. `backward` says that gradients are wanted.
  Factors(const Arguments& arguments, const Layer& layer, Composer& composer, const Images& images,
          int parts, bool backward);

  // Without styles, neither scale has any part.
  const Parts& input_scale();
  const Parts& output_scale();
  const Parts& kernel();

  // These take and give one `part` of the gradients. The first is given all parts up to that.
  void FindRadicandGradient(const Parts& products, bool scaled);
  void WriteStylesGradient(std::string_view name, int part, const Terms& products);
  void WriteWeightsGradient(std::string_view name, int part, const Terms& kernels);
  // Of `terms`, seen in `shape`, over the axes that are 1 in `kept`. The output is like `input`.
  void WriteSum(std::string_view name, std::string_view input, const Tensor& terms,
                const Dims& shape, const Dims& kept);

 private:
  // The tensors of the Coefficients.
  struct Shared {
    Coefficients At(const Composition::Addresses& at) const;

    Coefficients sizes;
    Parts w, styles, input_gain, alpha, beta, input_scale, output_scale;
    Parts style_squares, energy, energy_transposed, radicand_gradient;
  };

  Parts Read(std::string_view name, const TensorSpec& layout);
  // With the first `parts`, or with those that `like` has.
  Parts New(const TensorSpec& layout, int parts);
  Parts New(const TensorSpec& layout, const Parts& like);
  // `make` is given the Addresses and the Coefficients, and returns a chore.
  template <class Make>
  void Add(double operations, const Make& make);

  const Arguments& arguments_;
  Composer& composer_;
  int parts_;
  TensorSpec w_layout_, kernel_layout_;
  WeightLayout in_kernel_;
  int64_t kernel_outputs_, kernel_inputs_;
  std::shared_ptr<Shared> shared_ = std::make_shared<Shared>();
  Parts kernel_;
  bool has_input_scale_ = false, has_output_scale_ = false;
};

}  // namespace outboard::modulated_conv
