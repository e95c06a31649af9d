#include "kernels/cpu/amx_product.hpp"

#include <cmath>

#include "base/random.hpp"
#include "kernels/cpu/cpu_device.hpp"
#include "tests/support.hpp"

namespace weft::test {
namespace {

std::vector<float> normals(uint64_t key, int64_t count) {
  std::vector<float> values(count);
  draw_normals(key, 0, count, values.data());
  return values;
}

/// The rows lie further apart than they are long. It compares the errors with those of a plain loop in fp32.
void expect_as_exact_as_fp32(const MatrixForm& form, bool accumulate) {
  const MatrixStrides strides{form.row_width(0) + 3, form.row_width(1) + 5, form.n + 7};
  const std::vector<float> lhs = normals(1, std::max(form.m, form.k) * strides.lhs);
  const std::vector<float> rhs = normals(2, std::max(form.n, form.k) * strides.rhs);
  const std::vector<float> before = normals(3, form.m * strides.out);
  std::vector<std::vector<float>> results;
  for (const int threads : {1, 3}) {
    const auto device = make_cpu_device(threads);
    cpu::amx_product(form, strides, lhs.data(), rhs.data(), accumulate, results.emplace_back(before).data());
  }
  EXPECT_TRUE(results[0] == results[1]);
  double squares = 0;
  double plain_squares = 0;
  for (int64_t at = 0; at < std::ssize(before); ++at) {
    const int64_t row = at / strides.out;
    const int64_t column = at % strides.out;
    float plain = accumulate || column >= form.n ? before[at] : 0;
    double exact = plain;
    for (int64_t k = 0; k < form.k && column < form.n; ++k) {
      const float a = lhs[form.lhs_transposed ? k * strides.lhs + row : row * strides.lhs + k];
      const float b = rhs[form.rhs_transposed ? column * strides.rhs + k : k * strides.rhs + column];
      plain += a * b;
      exact += double{a} * b;
    }
    squares += std::pow(results[0][at] - exact, 2);
    plain_squares += std::pow(plain - exact, 2);
  }
  EXPECT_LT(squares, plain_squares);
}

TEST(AmxProduct, IsAsExactAsFp32AtEveryEdge) {
  if (!cpu::prefers_amx_product({4096, 4096, 4096})) GTEST_SKIP() << "this CPU has no AMX";
  for (const auto& [m, n, k] : std::vector<std::array<int64_t, 3>>{{64, 96, 128}, {33, 801, 65}, {113, 47, 401}}) {
    for (const int kind : {0, 1, 2, 3}) {
      SCOPED_TRACE(fmt::format("{} x {} x {}, of kind {}", m, n, k, kind));
      expect_as_exact_as_fp32({m, n, k, kind % 2 == 1, kind >= 2}, (kind + m) % 2 == 1);
    }
  }
}

}  // namespace
}  // namespace weft::test
