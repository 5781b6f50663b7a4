#include <cmath>

#include "tests/kernels/cases.h"

namespace outboard::testing {
namespace {

void AddTable(Case& test_case, const std::string& name, const Dims& shape,
              std::vector<double> entries, Random& random) {
  const DType dtype = random.Pick({DType::kInt64, DType::kInt32});
  test_case.signature.inputs[name] = RandomLayout(dtype, shape, random);
  test_case.values[name] = std::move(entries);
}

// Returns the pixels of value. Levels may be empty, overlap, or leave gaps.
int64_t AddLevels(Case& test_case, int64_t levels, Size size, Random& random) {
  std::vector<double> shapes;
  std::vector<double> starts;
  const bool tidy = !random.OneIn(4);
  int64_t pixels = 0;
  for (int64_t l = 0; l < levels; ++l) {
    const int64_t longest = size == Size::kLarge ? 24 >> l : 4;
    int64_t height = random.Int(tidy ? 1 : 0, longest);
    int64_t width = random.Int(tidy ? 1 : 0, longest);
    if (size == Size::kLarge && l == 0 && random.OneIn(6)) {  // Wider than a window of bins.
      height = random.Pick({2, 50});
      width = random.Int(54, 100);
    }
    const int64_t start = tidy ? pixels : random.Int(0, pixels + 2);
    shapes.insert(shapes.end(), {static_cast<double>(height), static_cast<double>(width)});
    starts.push_back(static_cast<double>(start));
    pixels = std::max(pixels, start + height * width);
  }
  AddTable(test_case, "spatial_shapes", {levels, 2}, shapes, random);
  AddTable(test_case, "level_start_index", {levels}, starts, random);
  return pixels + (tidy ? 0 : random.Int(0, 2));
}

}  // namespace

Case MsDeformAttnCase(int order, DType dtype, Size size, Random& random) {
  const auto rarely_none = [&](int64_t most) { return random.OneIn(25) ? 0 : random.Int(1, most); };
  const auto companion = [&] { return random.OneIn(2) ? dtype : ComputeType(dtype); };
  Case test_case;
  const int64_t levels = rarely_none(size == Size::kLarge ? 3 : 4);
  const int64_t pixels = AddLevels(test_case, levels, size, random);
  const int64_t batch = rarely_none(2);
  const int64_t heads = rarely_none(size == Size::kSmall ? 3 : 2);
  int64_t channels = random.OneIn(2) ? random.Pick({4, 8, 16, 32, 32, 36}) : rarely_none(35);
  int64_t points = random.OneIn(2) ? 4 : rarely_none(6);
  int64_t queries = rarely_none(size == Size::kLarge ? 150 : 4);
  if (size == Size::kLong) {
    (random.OneIn(2) ? points : channels) = random.Pick({257, 300, 1100});
  } else if (pixels < 600 && random.OneIn(2)) {
    queries = pixels;
  }

  test_case.AddInput("value", dtype, {batch, pixels, heads, channels}, random);
  test_case.AddInput("attention_weights", companion(), {batch, queries, heads, levels, points},
                     random);
  test_case.AddInput("sampling_locations", companion(), {batch, queries, heads, levels, points, 2},
                     random);
  const bool wild = random.OneIn(3);
  for (double& location : test_case.values["sampling_locations"]) {
    location = static_cast<double>(random.Int(-24, 152)) / 128;
    if (wild && random.OneIn(30))
      location = random.Pick<float>({NAN, INFINITY, -INFINITY, 3e38F, -5e9F, 60000, -1, 2});
  }
  test_case.signature.attributes["deterministic"] = random.OneIn(3);
  if (order == 0) return test_case;

  test_case.AddInput("dy", dtype, {batch, queries, heads * channels}, random);
  for (const char* output : {"dvalue", "dsampling_locations", "dattention_weights"}) {
    if (!random.OneIn(4)) test_case.signature.outputs.emplace_back(output);
  }
  return test_case;
}

}  // namespace outboard::testing
