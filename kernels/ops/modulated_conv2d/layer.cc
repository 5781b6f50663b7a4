#include "kernels/ops/modulated_conv2d/layer.h"

#include "kernels/core/numeric.h"

namespace outboard::modulated_conv {
namespace {

// With sizes of up to 2^48, these keep every formula below within 64 bits.
constexpr int64_t kLargestFactor = 1 << 12, kLargestPadding = 1 << 30;

// All that the sizes along one axis depend on.
struct Axis {
  int64_t size, kernel, taps;
  int64_t before, after;  // Padding.
};

class Geometry {
 public:
  explicit Geometry(const Arguments& arguments)
      : up_(ReadFactor(arguments.planner(), "up")),
        down_(ReadFactor(arguments.planner(), "down")),
        has_f_(arguments.Has("f")),
        flip_filter_(arguments.planner().Bool("flip_filter", false)) {
    const Dims& x = arguments.Input("x").shape;
    const Dims& w = arguments.Input("w").shape;
    const Dims f = has_f_ ? arguments.Input("f").shape : Dims{1};
    if (f.empty() || f.size() > 2 || std::ranges::min(f) == 0) {
      throw InvalidArgument("f", "has shape ", ToString(f),
                            "; pass [taps] or [height, width], with at least one tap");
    }
    const Dims pads = ReadPadding(arguments.planner());
    x_ = WithFiltersPadding({x[3], w[3], f.back(), pads[0], pads[1]});
    y_ = WithFiltersPadding({x[2], w[2], f.front(), pads[2], pads[3]});
  }

  // By the definition: upsample and pad, convolve, downsample.
  Plane Result() const { return {ResultAlong(y_, "rows"), ResultAlong(x_, "columns")}; }

  // Leaves to the convolution what it can do, and has it work on as few pixels as it can.
  void Divide(Layer& layer) const {
    const Plane x = {y_.size, x_.size};
    const Plane y = Result();
    const Dims pads = {x_.before, x_.after, y_.before, y_.after};
    const bool is_pointwise = x_.kernel == 1 && y_.kernel == 1;
    layer.in = x;
    layer.out = y;
    if (up_ > 1 && down_ == 1 && is_pointwise) {
      layer.out = x;
      layer.after = Filter(x, y, up_, 1, pads, up_ * up_);
    } else if (up_ > 1 && down_ == 1) {
      layer.transposed = true;
      layer.stride = up_;
      layer.out = Each([&](const Axis& axis) { return (axis.size - 1) * up_ + axis.kernel; });
      const Dims rest = {x_.before - x_.kernel + 1, x_.after - x_.kernel + up_,
                         y_.before - y_.kernel + 1, y_.after - y_.kernel + up_};
      layer.after = Filter(layer.out, y, 1, 1, rest, up_ * up_);
    } else if (up_ > 1) {
      layer.in = Each([&](const Axis& axis) { return Padded(axis) - axis.taps + 1; });
      layer.out = {layer.in.height - y_.kernel + 1, layer.in.width - x_.kernel + 1};
      layer.before = Filter(x, layer.in, up_, 1, pads, up_ * up_);
      layer.after = Filter(layer.out, y, 1, down_, {0}, 1);
    } else if ((down_ == 1 || !has_f_) && IsUsualPadding(x_) && IsUsualPadding(y_)) {
      layer.stride = down_;
      layer.padding = {y_.before, x_.before};
    } else if (down_ > 1 && is_pointwise) {
      layer.in = y;
      layer.before = Filter(x, y, 1, down_, pads, 1);
    } else if (down_ > 1) {
      layer.stride = down_;
      layer.in = Each([&](const Axis& axis) { return Padded(axis) - axis.taps + 1; });
      layer.before = Filter(x, layer.in, 1, 1, pads, 1);
    } else {
      layer.in = Each([&](const Axis& axis) { return Padded(axis); });
      layer.before = Filtering{{{"padding", pads}}, false, x, layer.in};
    }
  }

 private:
  static int64_t ReadFactor(const Planner& planner, std::string_view name) {
    const int64_t factor = planner.Int(name, 1);
    if (factor < 1 || factor > kLargestFactor) {
      throw InvalidArgument(name, "is ", factor, "; give a factor from 1 to ", kLargestFactor);
    }
    return factor;
  }

  static Dims ReadPadding(const Planner& planner) {
    const Dims pads = planner.Ints("padding", {0});
    if (pads.size() != 1 && pads.size() != 2 && pads.size() != 4) {
      throw InvalidArgument("padding", "is ", ToString(pads),
                            "; give one integer, [x, y] or [x_before, x_after, y_before, y_after]");
    }
    if (std::ranges::min(pads) < -kLargestPadding || std::ranges::max(pads) > kLargestPadding) {
      throw OutOfRange("padding", "is ", ToString(pads), "; keep it within 2^30 of zero");
    }
    return pads.size() == 4 ? pads : Dims{pads.front(), pads.front(), pads.back(), pads.back()};
  }

  static bool IsUsualPadding(const Axis& axis) {
    return axis.before == axis.after && axis.before >= 0 && axis.before < axis.kernel;
  }

  Axis WithFiltersPadding(Axis axis) const {
    if (up_ > 1) {
      axis.before += FloorDiv(axis.taps + up_ - 1, 2);
      axis.after += FloorDiv(axis.taps - up_, 2);
    }
    if (down_ > 1) {
      axis.before += FloorDiv(axis.taps - down_ + 1, 2);
      axis.after += FloorDiv(axis.taps - down_, 2);
    }
    return axis;
  }

  int64_t Padded(const Axis& axis) const { return axis.size * up_ + axis.before + axis.after; }

  int64_t ResultAlong(const Axis& axis, std::string_view unit) const {
    const int64_t filters = (up_ > 1 ? 1 : 0) + (down_ > 1 ? 1 : 0);
    const int64_t reach = axis.kernel + filters * (axis.taps - 1);
    if (Padded(axis) < reach) {
      throw InvalidArgument("padding", "leaves ", Padded(axis), " ", unit, " where w and f need ",
                            reach, "; add at least ", reach - Padded(axis), " to the padding");
    }
    return (Padded(axis) - reach) / down_ + 1;
  }

  template <class Size>
  Plane Each(Size size) const {
    return {size(y_), size(x_)};
  }

  Filtering Filter(Plane in, Plane out, int64_t up, int64_t down, const Dims& pads,
                   int64_t gain) const {
    return {{{"up", up},
             {"down", down},
             {"padding", pads},
             {"flip_filter", flip_filter_},
             {"gain", gain}},
            has_f_,
            in,
            out};
  }

  int64_t up_, down_;
  bool has_f_, flip_filter_;
  Axis x_ = {}, y_ = {};
};

void CheckImageAndWeights(const Dims& x, const Dims& w, int64_t groups) {
  if (x.size() != 4 || std::min({x[1], x[2], x[3]}) == 0) {
    throw InvalidArgument("x", "has shape ", ToString(x),
                          "; pass [batch, channels, height, width], with pixels and channels");
  }
  if (groups < 1 || x[1] % groups != 0) {
    throw InvalidArgument("groups", "is ", groups, "; give a divisor of x's ", x[1], " channels");
  }
  if (w.size() != 4 || std::ranges::min(w) == 0 || w[1] != x[1] / groups || w[0] % groups != 0) {
    throw InvalidArgument("w", "has shape ", ToString(w), "; pass [out_channels, ", x[1] / groups,
                          ", height, width], not empty",
                          groups > 1 ? ", with as many out_channels in each group" : "");
  }
}

void CheckShape(const Arguments& arguments, std::string_view name, const Dims& shape) {
  const Dims& given = arguments.Input(name).shape;
  if (given != shape) {
    throw InvalidArgument(name, "has shape ", ToString(given), "; pass ", ToString(shape));
  }
}

void CheckNoise(const Dims& noise, const Dims& y) {
  const Dims whole = {y[0], 1, y[2], y[3]};
  const bool fits = noise.size() <= whole.size() &&
                    std::equal(noise.rbegin(), noise.rend(), whole.rbegin(),
                               [](int64_t size, int64_t to) { return size == 1 || size == to; });
  if (!fits) {
    throw InvalidArgument("noise", "has shape ", ToString(noise), "; pass one that broadcasts to ",
                          ToString(whole));
  }
}

void CheckCompanions(const Arguments& arguments, const Layer& layer) {
  const Planner& planner = arguments.planner();
  for (const char* name : {"w", "styles", "noise", "b", "input_gain"}) {
    if (arguments.Has(name)) planner.CompanionOf(arguments.InputSlot(name), layer.dtype);
  }
  if (arguments.modulates()) CheckShape(arguments, "styles", {layer.x[0], layer.x[1]});
  if (arguments.Has("b")) CheckShape(arguments, "b", {layer.y[1]});
  if (arguments.Has("input_gain")) CheckShape(arguments, "input_gain", {});
  if (arguments.Has("noise")) CheckNoise(arguments.Input("noise").shape, layer.y);
  for (const char* name : {"y", "dy"}) {
    if (arguments.Has(name))
      planner.InputLike(arguments.InputSlot(name), {layer.dtype, layer.y, {}});
  }
  for (const std::string_view name :
       {"vx", "vw", "vstyles", "vnoise", "vb", "ux", "uw", "ustyles"}) {
    if (arguments.Has(name))
      planner.InputLike(arguments.InputSlot(name), arguments.Input(name.substr(1)));
  }
}

}  // namespace

Layer::Layer(const Arguments& arguments)
    : dtype(arguments.Input("x").dtype),
      x(arguments.Input("x").shape),
      w(arguments.Input("w").shape),
      groups(arguments.planner().Int("groups", 1)),
      demodulates(arguments.modulates() && arguments.planner().Bool("demodulate", true)),
      weight_gain(arguments.planner().Finite("weight_gain", 1)),
      activation(bias_act::ReadActivation(arguments.planner(), 0)) {
  CheckImageAndWeights(x, w, groups);
  const Geometry geometry(arguments);
  const Plane result = geometry.Result();
  y = {x[0], w[0], result.height, result.width};
  ValidateShape("y", y);
  CheckCompanions(arguments, *this);
  geometry.Divide(*this);
  reverses_taps = transposed == arguments.planner().Bool("flip_weight", true);
}

}  // namespace outboard::modulated_conv
