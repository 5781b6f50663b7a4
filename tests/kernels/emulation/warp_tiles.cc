#include "tests/kernels/emulation/warp_tiles.h"

#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <cstring>
#include <deque>
#include <vector>

#include "kernels/core/numeric.h"
#include "tests/kernels/emulation/threads.h"

namespace outboard::emulation {
namespace {

constexpr size_t kPackBytes = 16;

struct Copy {
  void* to;
  std::array<std::byte, kPackBytes> bytes;
};

struct Copies {
  std::vector<Copy> loose;
  std::deque<std::vector<Copy>> groups;
};

Copies& OwnCopies() {
  static std::vector<Copies> by_thread(1024);
  return by_thread[position.thread.y * position.threads.x + position.thread.x];
}

void ExpectAligned(const void* address) {
  if (reinterpret_cast<uintptr_t>(address) % kPackBytes != 0) ADD_FAILURE() << "a misaligned pack";
}

float ValueOf(Pair pair, int which, bool is_bfloat16) {
  static const std::vector<float> kHalves = [] {
    std::vector<float> values(1 << 16);
    for (size_t bits = 0; bits < values.size(); ++bits)
      values[bits] = Widen(Half(__half_raw{static_cast<uint16_t>(bits)}));
    return values;
  }();
  const Pair bits = pair >> (16 * which) & 0xffff;
  return is_bfloat16 ? std::bit_cast<float>(bits << 16) : kHalves[bits];
}

float TowardsZero(double value) {
  const auto nearest = static_cast<float>(value);
  return std::abs(nearest) > std::abs(value) ? std::nextafter(nearest, 0.0F) : nearest;
}

// A register holds kValues values, which `value_of` takes out.
template <int kValues, class Value>
void Multiply(Product& sum, const Left& left, const Right& right, Value value_of) {
  constexpr int kBlock = 4 * kValues;
  struct Lane {
    Product& sum;
    const Left& left;
    const Right& right;
  } own{sum, left, right};
  ForWarp(own, [&](auto lane) {
    double rows[16][2 * kBlock];
    double columns[8][2 * kBlock];
    for (int i = 0; i < 16; ++i) {
      for (int k = 0; k < 2 * kBlock; ++k) {
        const Lane& holder = lane(i % 8 * 4 + k % kBlock / kValues);
        rows[i][k] = value_of(holder.left.at[k / kBlock * 2 + i / 8], k % kValues);
        if (i < 8) columns[i][k] = value_of(holder.right.at[k / kBlock], k % kValues);
      }
    }
    for (int i = 0; i < 16; ++i) {
      for (int j = 0; j < 8; ++j) {
        float& element = lane(i % 8 * 4 + j / 2).sum.at[i / 8 * 2 + j % 2];
        double total = element;
        for (int k = 0; k < 2 * kBlock; ++k) total += rows[i][k] * columns[j][k];
        element = TowardsZero(total);
      }
    }
  });
}

}  // namespace

void StartCopy(void* shared, const void* global, bool exists) {
  ExpectAligned(shared);
  ExpectAligned(global);
  Copy copy{shared, {}};
  if (exists) std::memcpy(copy.bytes.data(), global, kPackBytes);
  std::memset(shared, 0xff, kPackBytes);
  OwnCopies().loose.push_back(copy);
}

void GroupCopies() { OwnCopies().groups.push_back(std::exchange(OwnCopies().loose, {})); }

void AwaitCopies(int pending) {
  for (auto& groups = OwnCopies().groups; std::ssize(groups) > pending; groups.pop_front()) {
    for (const Copy& copy : groups.front()) std::memcpy(copy.to, copy.bytes.data(), kPackBytes);
  }
}

Left LoadBlocks(const void* row, bool transposed) {
  ExpectAligned(row);
  struct Lane {
    const uint16_t* row;
    Left left;
  } own{static_cast<const uint16_t*>(row), {}};
  ForWarp(own, [&](auto lane) {
    for (int taker = 0; taker < 32; ++taker) {
      for (int block = 0; block < 4; ++block) {
        const auto at = [&](int i, int j) -> Pair {
          return transposed ? lane(8 * block + j).row[i] : lane(8 * block + i).row[j];
        };
        const int column = taker % 4 * 2;
        lane(taker).left.at[block] = at(taker / 4, column) | at(taker / 4, column + 1) << 16;
      }
    }
  });
  return own.left;
}

void AddProduct(Product& sum, const Left& left, const Right& right, bool is_bfloat16) {
  Multiply<2>(sum, left, right,
              [&](Pair pair, int which) { return ValueOf(pair, which, is_bfloat16); });
}

void AddTf32Product(Product& sum, const Left& left, const Right& right) {
  Multiply<1>(sum, left, right,
              [](Pair bits, int /*which*/) { return std::bit_cast<float>(bits & 0xffffe000); });
}

}  // namespace outboard::emulation
