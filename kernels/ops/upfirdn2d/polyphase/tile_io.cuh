// Which tile a block has, and how its samples come from global memory and go back.
//
// The stored type and the layout are known only at run time. Shared memory always holds planes of
// the computing type, with zeros outside the image, so the passes know of neither.
#pragma once

#include "kernels/ops/upfirdn2d/polyphase/passes.cuh"

namespace outboard::upfirdn2d {

extern __shared__ __align__(kPackBytes) std::byte polyphase_storage[];

template <class A>
__device__ __forceinline__ A* TileStorage() {
#ifdef __CUDACC__
  // Keeps the address in a register. From Hopper on, the compiler would read a special register for
  // it before each conditional access.
  auto address = static_cast<uint32_t>(__cvta_generic_to_shared(polyphase_storage));
  asm volatile("" : "+r"(address));
  return static_cast<A*>(__cvta_shared_to_generic(address));
#else
  return reinterpret_cast<A*>(polyphase_storage);
#endif
}

// Calls `visit(data)` with a pointer of the stored type, which is one of those computed in F.
template <class F, class Visit>
__device__ __forceinline__ void VisitStored(void* data, DType dtype, Visit visit) {
  if constexpr (std::is_same_v<F, float>) {
    if (dtype == DType::kFloat16) return visit(static_cast<Half*>(data));
    if (dtype == DType::kBFloat16) return visit(static_cast<BFloat16*>(data));
  }
  visit(static_cast<F*>(data));
}

struct Place {
  int image, lane;  // Of the tile's first plane.
  int planes;       // Of those that exist.
  int y, x;         // In tiles.
};

// Tiles are numbered so that neighbours in memory run at the same time.
struct Places {
  TileShape tile;
  int images, lanes;
  Divisor<int> lane_groups, tiles_x, tiles_y;

  Places(const Plan& plan, const TileShape& tile)
      : tile(tile),
        images(static_cast<int>(plan.images)),
        lanes(static_cast<int>(plan.lanes)),
        lane_groups(CeilDiv(lanes, tile.planes)),
        tiles_x(static_cast<int>(CeilDiv(plan.x.out, tile.width))),
        tiles_y(static_cast<int>(CeilDiv(plan.y.out, tile.height))) {}

  __device__ __forceinline__ Place Own() const { return (*this)[static_cast<int>(blockIdx.x)]; }

  __device__ __forceinline__ Place operator[](int index) const {
    const auto [pixel, lane_group] = lane_groups.Divide(index);
    const auto [band, x] = tiles_x.Divide(pixel);
    const auto [group, y] = tiles_y.Divide(band);
    const int image = lanes > 1 ? group : group * tile.planes;
    const int lane = lane_group * tile.planes;
    return {image, lane, min(tile.planes, lanes > 1 ? lanes - lane : images - image), y, x};
  }
};

// [images, height, width, lanes] in global memory.
template <class F>
struct Images {
  void* data;
  DType dtype;
  int height, width, lanes;
  int64_t row_stride, image_stride, plane_stride;

  Images(void* data, DType dtype, int64_t height, int64_t width, int64_t lanes)
      : data(data),
        dtype(dtype),
        height(static_cast<int>(height)),
        width(static_cast<int>(width)),
        lanes(static_cast<int>(lanes)),
        row_stride(width * lanes),
        image_stride(height * width * lanes),
        plane_stride(lanes > 1 ? 1 : image_stride) {}

  // Of a tile's first pixel, which may lie outside the image.
  __device__ __forceinline__ int64_t Corner(const Place& place, int top, int left) const {
    return place.image * image_stride + place.lane + top * row_stride + int64_t{left} * lanes;
  }
  __device__ __forceinline__ int64_t Offset(int plane, int row, int column) const {
    return plane * plane_stride + row * row_stride + int64_t{column} * lanes;
  }
};

template <class F>
class TileLoader {
 public:
  // Where the input of the tile at 0 starts along an axis, and how far each next one moves.
  struct Path {
    int origin, advance;
  };

  // Reads the area's rows. Items start every kLoadItem rows, and there are `bands` in a column.
  TileLoader(const Images<F>& images, const Area& area, int planes, int bands, int columns, Path y,
             Path x)
      : images_(images),
        area_(area),
        y_(y),
        x_(x),
        items_(planes, bands, columns, images.lanes > 1) {}

  // Adds `bias(plane)` to the samples inside the image.
  template <class A, class Bias>
  __device__ __forceinline__ void Load(const Place& place, A* input, Bias bias) const {
    ForEachColumn<kLoadItem>(place, 0, bias, [&](const Item& item, const auto& values) {
      const int first = item.band * kLoadItem;
      A* target = input + (item.plane * area_.rows + first) * area_.pitch + item.column;
      ForEachBelow<kLoadItem>(1, area_.rows - first,
                              [&](int r) { target[r * area_.pitch] = values[r]; });
    });
  }

  // Calls `take(item, values)` with kRows samples, from `skipped` rows below the item's start.
  template <int kRows, class Bias, class Take>
  __device__ __forceinline__ void ForEachColumn(const Place& place, int skipped, Bias bias,
                                                Take take) const {
    const int top = y_.origin + place.y * y_.advance;
    const int left = x_.origin + place.x * x_.advance;
    const int64_t corner = images_.Corner(place, top, left);
    const int end = min(images_.height - top, area_.rows);
    items_.ForEach([&](const Item& item) {
      const int first = item.band * kLoadItem + skipped;
      F values[kRows] = {};
      if (item.plane < place.planes && Within(left + item.column, images_.width)) {
        const int64_t offset = corner + images_.Offset(item.plane, first, item.column);
        const F addend = bias(item.plane);
        VisitStored<F>(images_.data, images_.dtype, [&](const auto* data) {
          LoadColumn(values, data + offset, -top - first, end - first, addend);
        });
      }
      take(item, values);
    });
  }

 private:
  // Only the rows from `begin` to before `end`.
  template <int kRows, class T>
  __device__ __forceinline__ void LoadColumn(F (&values)[kRows], const T* source, int begin,
                                             int end, F bias) const {
    const auto load_if = [&](auto is_inside) {
      T stored[kRows] = {};
#pragma unroll
      for (int r = 0; r < kRows; ++r, source += images_.row_stride) {
        if (is_inside(r)) stored[r] = __ldg(source);
      }
#pragma unroll
      for (int r = 0; r < kRows; ++r) values[r] = Widen(stored[r]) + (is_inside(r) ? bias : -F{0});
    };
    if (begin <= 0 && end >= kRows) {
      load_if([](int) { return true; });
    } else {
      load_if([&](int r) { return Within(r - begin, max(end - begin, 0)); });
    }
  }

  Images<F> images_;
  Area area_;
  Path y_, x_;
  Items items_;
};

// Takes the sums of the last pass, as far as they lie in the image.
template <class F>
class TileWriter {
 public:
  __device__ __forceinline__ TileWriter(const Images<F>& images, const TileShape& tile, int phases,
                                        const Place& place)
      : images_(images),
        phases_(phases),
        planes_(place.planes),
        rows_(min(tile.height, images.height - place.y * tile.height)),
        columns_(images.width - place.x * tile.width),
        step_(phases * images.row_stride),
        corner_(images.Corner(place, place.y * tile.height, place.x * tile.width)) {}

  // Those of its column of the tile that lie in the image.
  __device__ int RowsOf(const Item& item) const {
    return item.plane < planes_ && item.column < columns_ ? rows_ : 0;
  }

  __device__ __forceinline__ auto operator()(const Item& item) const {
    const int64_t top = corner_ + images_.Offset(item.plane, 0, item.column);
    return [this, top, rows = RowsOf(item)]<class A, int kItem>(int row, const A(&sums)[kItem]) {
      VisitStored<F>(images_.data, images_.dtype, [&]<class T>(T* data) {
        T* target = data + top + row * images_.row_stride;
        ForEachBelow<kItem>(phases_, rows - row, [&](int o) {
          *target = static_cast<T>(static_cast<F>(sums[o]));
          target += step_;
        });
      });
    };
  }

 private:
  const Images<F>& images_;
  int phases_, planes_, rows_, columns_;
  int64_t step_, corner_;
};

}  // namespace outboard::upfirdn2d
