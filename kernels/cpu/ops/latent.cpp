#include "kernels/latent.hpp"

#include "kernels/cpu/kernels.hpp"
#include "kernels/cpu/threads.hpp"

namespace weft::cpu {
namespace {

template <template <class> class Element>
void by_channel(const KernelCall& call) {
  const Tensor& out = call.outputs[0];
  const int64_t width = out.size(-1);
  with_storage(out, [&]<class T>(T) {
    const Element<T> element(call);
    parallel_rows(out.type.elements() / width, width, [&](int64_t head) {
      for (int64_t i = 0; i < width; ++i)
        narrow(element(head, i, [](const T* array, int64_t at) { return widen(array[at]); }),
               out.data<T>()[head * width + i]);
    });
  });
}

}  // namespace

KernelList latent_kernels() {
  return {{PartialRope::kName, by_channel<PartialRotation>}, {JoinKeys::kName, by_channel<JoinedKeys>}};
}

}  // namespace weft::cpu
