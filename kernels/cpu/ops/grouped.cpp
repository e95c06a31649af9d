#include "kernels/grouped.hpp"

#include <cstring>

#include "kernels/cpu/kernels.hpp"
#include "kernels/cpu/threads.hpp"

namespace weft::cpu {
namespace {

/// Leaves the addend in the rows that the products will add to. Without one, it zeroes the matrices that get no
/// product.
void start_sums(const KernelCall& call, const Grouping& group) {
  const Tensor& out = call.outputs[0];
  const DeviceAddress addend = call.addends[0].address;
  if (addend == out.address) return;
  const int64_t element = size_of(out.type.dtype);
  for (int expert = 0; expert < group.bounds.experts; ++expert) {
    const MatrixForm form = group.form(expert);
    const int64_t start = group.out(expert) * element;
    if (addend.raw != nullptr) {
      std::memcpy((out.address + start).raw, (addend + start).raw, form.m * form.n * element);
    } else if (form.k == 0) {
      std::memset((out.address + start).raw, 0, form.m * form.n * element);
    }
  }
}

/// Some rows of one expert's output.
struct Task {
  int expert;
  int64_t first, count;
  int64_t cost;
};

/// An expert is cut up only if it would keep the other threads waiting. The largest come first.
std::vector<Task> tasks_of(const Grouping& group) {
  constexpr int64_t kLeastRows = 32;
  const int64_t threads = omp_get_max_threads();
  const int64_t most = std::max(kLeastRows, ceil_div(group.bounds.rows(), threads == 1 ? 1 : 3 * threads));
  std::vector<Task> tasks;
  for (int expert = 0; expert < group.bounds.experts; ++expert) {
    const MatrixForm form = group.form(expert);
    if (group.bounds.rows(expert) == 0) continue;
    const int64_t size = round_up(ceil_div(form.m, ceil_div(group.bounds.rows(expert), most)), kLeastRows / 2);
    for (int64_t first = 0; first < form.m; first += size) {
      const int64_t count = std::min(size, form.m - first);
      tasks.push_back({expert, first, count, count * form.k});
    }
  }
  std::ranges::sort(tasks, std::greater(), &Task::cost);
  return tasks;
}

/// Each thread multiplies by itself, so that no product is too small to share. Which thread takes a task changes no
/// bit.
void multiply_floats(const KernelCall& call) {
  const Grouping group(call);
  start_sums(call, group);
  const std::vector<Task> tasks = tasks_of(group);
  int failures = 0;
#pragma omp parallel for schedule(dynamic) reduction(+ : failures) if (tasks.size() > 1)
  for (const Task& task : tasks) {
    MatrixForm form = group.form(task.expert);
    form.m = task.count;
    const float* lhs =
        call.inputs[0].data<float>() + group.lhs(task.expert) + task.first * (group.sums_rows ? 1 : form.k);
    const bool has_worked =
        multiply_in_fp32(form, {group.strides.lhs, group.strides.rhs, form.n}, group.scale, lhs,
                         call.inputs[1].data<float>() + group.rhs(task.expert), call.addends[0].address.raw != nullptr,
                         call.outputs[0].data<float>() + group.out(task.expert) + task.first * form.n);
    failures += has_worked ? 0 : 1;
  }
  if (failures > 0) fail("oneDNN failed on {} of the experts' products", failures);
}

/// oneDNN makes a kernel for each shape in bf16. So an expert's rows go in tiles of few sizes, and the last tile is
/// padded: by a copy with zeros where rows are summed or the buffer ends, and otherwise by the rows that follow it.
class HalfProducts {
 public:
  HalfProducts(const KernelCall& call, Bf16Products& kernels) {
    const Grouping group(call);
    product_.op = std::make_shared<Product>(Product(group.shared).scaled(group.scale));
    product_.inputs.resize(2, {{}, {DType::kBF16, {}}, {}});
    product_.outputs = product_.addends = {{{}, {call.outputs[0].type.dtype, {}}, {}}};
    set_rows(group, kStagedRows);
    kernel_ = prepare_product(product_, kernels);
  }

  void operator()(const KernelCall& call) {
    constexpr int64_t kRowStep = 32;
    const Grouping group(call);
    start_sums(call, group);
    const int64_t lhs_width = call.inputs[0].size(1);
    const int64_t staged = round_up((lhs_width + group.shared.n) * kStagedRows * kHalf, 256);
    const DeviceAddress staged_lhs{workspace_of<std::byte>(call, staged)};
    const DeviceAddress staged_other = staged_lhs + lhs_width * kStagedRows * kHalf;
    product_.workspace = {staged_lhs + staged, {DType::kF32, {call.workspace.type.elements() - staged / 4}}, {}};
    for (int expert = 0; expert < group.bounds.experts; ++expert) {
      for (int64_t first = 0; first < group.bounds.rows(expert); first += kStagedRows) {
        const int64_t rows = std::min(kStagedRows, group.bounds.rows(expert) - first);
        const int64_t padded = round_up(rows, kRowStep);
        const int64_t row = group.bounds.first_row(expert) + first;
        const bool adds = call.addends[0].address.raw != nullptr || (group.sums_rows && first > 0);
        // Later experts write over what a product leaves past its own rows, unless they add to it.
        const bool is_staged = padded > rows && (group.sums_rows || adds || row + padded > group.bounds.rows());
        const auto tile = [&](const Tensor& tensor, DeviceAddress room, bool is_read) {
          const int64_t bytes = tensor.size(1) * kHalf;
          if (!is_staged) return tensor.address + row * bytes;
          if (is_read) std::memcpy(room.raw, (tensor.address + row * bytes).raw, rows * bytes);
          if (is_read) std::memset((room + rows * bytes).raw, 0, (padded - rows) * bytes);
          return room;
        };
        set_rows(group, padded);
        const Tensor& out = call.outputs[0];
        product_.inputs[0].address = tile(call.inputs[0], staged_lhs, true);
        product_.inputs[1].address = group.sums_rows ? tile(call.inputs[1], staged_other, true)
                                                     : call.inputs[1].address + group.rhs(expert) * kHalf;
        product_.outputs[0].address =
            group.sums_rows ? out.address + group.out(expert) * size_of(DType::kF32) : tile(out, staged_other, adds);
        product_.addends[0].address = adds ? product_.outputs[0].address : DeviceAddress{};
        kernel_(product_);
        if (is_staged && !group.sums_rows)
          std::memcpy((out.address + row * out.size(1) * kHalf).raw, staged_other.raw, rows * out.size(1) * kHalf);
      }
    }
  }

 private:
  static constexpr int64_t kHalf = sizeof(BFloat16);

  void set_rows(const Grouping& group, int64_t rows) {
    MatrixForm form = group.shared;
    (group.sums_rows ? form.k : form.m) = rows;
    product_.inputs[0].type.shape = form.lhs_transposed ? Shape{form.k, form.m} : Shape{form.m, form.k};
    product_.inputs[1].type.shape = form.rhs_transposed ? Shape{form.n, form.k} : Shape{form.k, form.n};
    product_.outputs[0].type.shape = product_.addends[0].type.shape = {form.m, form.n};
  }

  KernelCall product_;
  Kernel kernel_;
};

Kernel prepare_grouped(const KernelCall& call, Bf16Products& kernels) {
  return call.inputs[0].type.dtype == DType::kBF16 ? Kernel(HalfProducts(call, kernels)) : multiply_floats;
}

}  // namespace

KernelList grouped_kernels() { return {{GroupedProduct::kName, nullptr, prepare_grouped}}; }

}  // namespace weft::cpu
