#include "kernels/user_ops/arguments.h"

#include <algorithm>
#include <bit>

#include "kernels/core/numeric.h"

namespace outboard::user_ops {
namespace {

constexpr std::array<int64_t, 3> kLargestGrid = {INT32_MAX, 65535, 65535};
constexpr int64_t kScratchAlignment = 256;

// The sizes that names stand for, and the leading axes, as the inputs give them.
class Shapes {
 public:
  void Set(const std::string& name, int64_t value) { values_[name] = value; }
  const ByName<int64_t>& values() const { return values_; }

  void Match(const Manifest::Tensor& declared, const Dims& shape) {
    const auto leading = std::ssize(shape) - std::ssize(declared.sizes);
    if (leading < 0 || (leading > 0 && !declared.has_leading_axes))
      throw Mismatch(declared, shape, "");
    if (declared.has_leading_axes && !leading_)
      leading_ = Dims(shape.begin(), shape.begin() + leading);
    for (size_t i = 0; i < declared.sizes.size(); ++i) {
      if (IsIdentifier(declared.sizes[i].text()))
        values_.try_emplace(declared.sizes[i].text(), shape[leading + i]);
    }
    if (const Dims expected = Of(declared); shape != expected)
      throw Mismatch(declared, shape, ", which here is " + ToString(expected));
  }

  Dims Of(const Manifest::Tensor& declared) const {
    Dims shape = declared.has_leading_axes ? leading_.value_or(Dims()) : Dims();
    for (const Size& size : declared.sizes) shape.push_back(size.Evaluate(declared.name, values_));
    ValidateShape(declared.name, shape);
    return shape;
  }

 private:
  static Error Mismatch(const Manifest::Tensor& declared, const Dims& shape,
                        const std::string& hint) {
    Names sizes(declared.has_leading_axes ? 1 : 0, "...");
    for (const Size& size : declared.sizes) sizes.push_back(size.text());
    return InvalidArgument(declared.name, "has shape ", ToString(shape), "; pass [", Join(sizes),
                           "]", hint);
  }

  ByName<int64_t> values_;
  std::optional<Dims> leading_;
};

DType TypeOfCall(const Manifest& manifest, const Planner& planner) {
  for (int slot = 0; slot < std::ssize(manifest.inputs); ++slot) {
    if (manifest.inputs[slot].dtype) continue;
    const DType type = planner.AnyInput(slot).dtype;
    if (std::ranges::count(manifest.types, type) > 0) return type;
    throw InvalidArgument(manifest.inputs[slot].name, "is ", type, "; convert it to one of ",
                          Join(manifest.types));
  }
  return manifest.types.front();
}

// A single value stands for all of a list's items.
template <class List>
List Fitted(const std::string& name, List given, size_t items) {
  if (given.size() == 1) return List(items, given[0]);
  if (given.size() == items) return given;
  throw InvalidArgument(name, "has ", given.size(), " items; give ", items, ", or one for all");
}

// Appends its words, and tells `shapes` its integers.
void AddAttribute(const std::string& name, const Attribute& fallback, const Planner& planner,
                  Shapes& shapes, std::vector<uint64_t>& words) {
  if (const auto* flag = std::get_if<bool>(&fallback)) {
    words.push_back(planner.Bool(name, *flag) ? 1 : 0);
  } else if (const auto* integer = std::get_if<int64_t>(&fallback)) {
    shapes.Set(name, planner.Int(name, *integer));
    words.push_back(shapes.values().at(name));
  } else if (const auto* integers = std::get_if<Dims>(&fallback)) {
    for (size_t i = 0;
         const int64_t item : Fitted(name, planner.Ints(name, *integers), integers->size())) {
      shapes.Set(NameOfItem(name, i++), item);
      words.push_back(item);
    }
  } else if (const auto* numbers = std::get_if<NumberList>(&fallback)) {
    for (const double item : Fitted(name, planner.Numbers(name, *numbers), numbers->size()))
      words.push_back(std::bit_cast<uint64_t>(item));
  } else {
    words.push_back(
        std::bit_cast<uint64_t>(planner.Number(name).value_or(std::get<double>(fallback))));
  }
}

LaunchShape ShapeOf(const Manifest::Launch& launch, const Shapes& shapes, int64_t usual_threads) {
  const auto evaluated = [&](std::string_view field, const std::vector<Size>& sizes) {
    Dims values;
    for (const Size& size : sizes) values.push_back(size.Evaluate(field, shapes.values()));
    return values;
  };
  LaunchShape shape = {.block = evaluated("block", launch.block), .count = 1};
  const bool by_blocks = !launch.grid.empty();
  const std::string_view field = by_blocks ? "grid" : "threads";
  Dims asked = evaluated(field, by_blocks ? launch.grid : launch.threads);
  if (asked.empty()) asked = {usual_threads};
  // A block that follows a size, as in min(n, 256), is empty just when there is nothing to do.
  if (std::ranges::min(asked) == 0) return {};
  CheckBlock(shape.block, kLargestBlock);
  for (size_t axis = 0; axis < kLargestGrid.size(); ++axis) {
    const int64_t size = axis < asked.size() ? asked[axis] : 1;
    const int64_t block = axis < shape.block.size() ? shape.block[axis] : 1;
    const int64_t most = kLargestGrid[axis] * (by_blocks ? 1 : block);
    if (size < 0 || size > most ||
        __builtin_mul_overflow(shape.count, size * (by_blocks ? block : 1), &shape.count)) {
      throw OutOfRange(field, "would be ", size, " along ", "xyz"[axis], ", where CUDA takes 0 to ",
                       most, "; split the call, or check the attributes");
    }
    shape.grid.push_back(by_blocks ? size : CeilDiv(size, block));
  }
  if (launch.shared_bytes)
    shape.shared_bytes = launch.shared_bytes->Evaluate("shared_bytes", shapes.values());
  return shape;
}

}  // namespace

Arguments::Arguments(const Manifest& manifest, Planner& planner)
    : type(TypeOfCall(manifest, planner)) {
  Shapes shapes;
  shapes.Set(std::string(kSizeOfT), SizeOf(type));
  for (const auto& [name, fallback] : manifest.attributes)
    AddAttribute(name, fallback, planner, shapes, scalars);
  const auto layout_of = [&](const Manifest::Tensor& tensor) {
    return TensorSpec::Contiguous(tensor.dtype.value_or(type), shapes.Of(tensor));
  };
  for (int slot = 0; const Manifest::Tensor& input : manifest.inputs) {
    shapes.Match(input, planner.AnyInput(slot).shape);
    const TensorSpec layout = layout_of(input);
    planner.InputLike(slot, layout);
    input_bytes.push_back(layout.extent_bytes());
    planner.Read(slot++, layout);
  }
  for (int slot = 0; const Manifest::Tensor& output : manifest.outputs) {
    const TensorSpec layout = layout_of(output);
    output_bytes.push_back(layout.extent_bytes());
    planner.Write(slot++, layout);
  }
  for (const Manifest::Tensor& scratch : manifest.scratch) {
    const TensorSpec layout = layout_of(scratch);
    scratch_offsets.push_back(workspace_bytes);
    workspace_bytes += RoundUp(layout.extent_bytes(), kScratchAlignment);
    planner.AddCost({.operations = StepsThrough(layout.shape)});
  }
  planner.ReserveWorkspace(workspace_bytes);
  for (const Manifest::Launch& launch : manifest.launches) {
    launches.push_back(ShapeOf(launch, shapes, layout_of(manifest.outputs[0]).elements()));
    planner.AddCost({.operations = static_cast<double>(launches.back().count)});
  }
  for (const std::string& name : manifest.sizes) scalars.push_back(shapes.values().at(name));
  scalars.push_back(0);
}

std::vector<uint64_t> Arguments::Words(const Buffers& buffers) const {
  std::vector<uint64_t> words;
  words.reserve(input_bytes.size() + output_bytes.size() + scratch_offsets.size() + scalars.size());
  for (size_t slot = 0; slot < input_bytes.size(); ++slot)
    words.push_back(std::bit_cast<uint64_t>(buffers.inputs[slot]));
  for (size_t slot = 0; slot < output_bytes.size(); ++slot)
    words.push_back(std::bit_cast<uint64_t>(buffers.outputs[slot]));
  for (const int64_t offset : scratch_offsets)
    words.push_back(std::bit_cast<uint64_t>(buffers.workspace) + offset);
  words.insert(words.end(), scalars.begin(), scalars.end());
  return words;
}

}  // namespace outboard::user_ops
