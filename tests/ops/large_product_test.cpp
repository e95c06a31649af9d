#include <hwy/targets.h>

#include "base/random.hpp"
#include "kernels/cpu/blocked_product.hpp"
#include "kernels/cpu/cpu_device.hpp"
#include "tests/ops/op_runner.hpp"
#include "tests/support.hpp"

namespace weft::test {
namespace {

/// Their products add up exactly, in any order.
Numbers small_integers(uint64_t key, int64_t count) {
  Numbers values(count);
  for (int64_t i = 0; i < count; ++i) values[i] = static_cast<double>(fold(key, i) % 9) - 4;
  return values;
}

/// With an output in fp32.
void expect_exact(const MatrixForm& form, int threads, DType inputs = DType::kF32) {
  const auto device = make_cpu_device(threads);
  const Numbers lhs = small_integers(1, form.k * form.m);
  const Numbers rhs = small_integers(2, form.k * form.n);
  Numbers expected(form.m * form.n);
  for (int64_t k = 0; k < form.k; ++k) {
    for (int64_t m = 0; m < form.m; ++m) {
      const double left = lhs[form.lhs_transposed ? k * form.m + m : m * form.k + k];
      for (int64_t n = 0; n < form.n; ++n)
        expected[m * form.n + n] += left * rhs[form.rhs_transposed ? n * form.k + k : k * form.n + n];
    }
  }
  Tensors tensors(*device, {threads});
  const auto operand = [&](const Numbers& values, int64_t width) {
    return tensors.make({inputs, {std::ssize(values) / width, width}}, values);
  };
  const Tensor out = tensors.make({DType::kF32, {form.m, form.n}});
  KernelCall call{std::make_shared<Product>(form),
                  {operand(lhs, form.row_width(0)), operand(rhs, form.row_width(1))},
                  {out},
                  {{}},
                  {},
                  {}};
  tensors.launch(call);
  EXPECT_TRUE(tensors.read(out) == expected);
  call.addends = {out};
  tensors.launch(call);
  call.outputs = {tensors.make(out.type)};
  tensors.launch(call);
  for (double& sum : expected) sum *= 3;
  EXPECT_TRUE(tensors.read(call.outputs[0]) == expected) << "when added to itself, and then to another";
}

TEST(SharedProduct, IsExactWhenEachThreadHasAPartOfItsOwn) {
  for (const int threads : {2, 3}) {
    for (const MatrixForm& form : {MatrixForm{773, 130, 9, false, true}, MatrixForm{129, 773, 9, false, true},
                                   MatrixForm{773, 130, 9, true, true}, MatrixForm{389, 33, 70, true, false}}) {
      SCOPED_TRACE(fmt::format("{} x {} x {} on {} threads", form.m, form.n, form.k, threads));
      for (const DType inputs : {DType::kF32, DType::kBF16}) expect_exact(form, threads, inputs);
    }
  }
}

TEST(BlockedProduct, IsExactAtEveryEdgeOfItsTilesBlocksAndCells) {
  if ((hwy::SupportedTargets() & HWY_AVX2) == 0) GTEST_SKIP() << "it is used only with AVX2";
  hwy::SetSupportedTargetsForTest(HWY_AVX2);
  for (const auto& [m, n, k, threads] : std::vector<std::array<int, 4>>{{256, 97, 1, 1},
                                                                        {256, 105, 259, 2},
                                                                        {97, 256, 515, 2},
                                                                        {99, 512, 7, 1},
                                                                        {101, 256, 30, 2},
                                                                        {128, 384, 33, 3},
                                                                        {256, 601, 9, 5},
                                                                        {1543, 256, 5, 1},
                                                                        {512, 512, 7, 6}}) {
    SCOPED_TRACE(fmt::format("{} x {} x {} on {} threads", m, n, k, threads));
    expect_exact({m, n, k, true, false}, threads);
    EXPECT_TRUE(cpu::prefers_blocked_product({m, n, k, true, false}));
  }
  hwy::SetSupportedTargetsForTest(0);
}

TEST(BlockedProduct, LeavesOtherProductsToOneDnn) {
  const auto device = make_cpu_device(kTestThreads);
  for (const MatrixForm& form : {MatrixForm{256, 256, 512, false, false}, MatrixForm{256, 256, 512, true, true},
                                 MatrixForm{768, 768, 512, true, false}, MatrixForm{192, 576, 512, true, false},
                                 MatrixForm{64, 256, 512, true, false}}) {
    EXPECT_FALSE(cpu::prefers_blocked_product(form)) << form.m << " x " << form.n;
  }
}

}  // namespace
}  // namespace weft::test
