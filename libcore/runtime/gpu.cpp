#include "runtime/gpu.hpp"

#include <dlfcn.h>

#include <cstdlib>

#include "base/error.hpp"
#include "base/file.hpp"
#include "base/module.hpp"
#include "job/command_line.hpp"

namespace weft {
namespace {

/// Libraries are never unloaded, since CUDA's have threads and exit handlers.
void* load(const std::string& library) { return dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL); }

Path cuda_module_path() {
  if (const char* named = std::getenv("WEFT_CUDA_MODULE"); named != nullptr && *named != '\0') return named;
  // The driver comes first: without one, loading CUDA's large libraries would only waste time.
  if (load("libcuda.so.1") == nullptr) fail("this node has no NVIDIA driver (libcuda.so.1)");
  Path path = module_path("libweft-cuda.so");
  if (!is_present(path)) refuse("this weft was built without CUDA (it has no {})", path.string());
  return path;
}

}  // namespace

std::unique_ptr<Gpu> open_gpu(int local_rank) {
  const Path path = cuda_module_path();
  void* module = load(path.string());
  if (module == nullptr) fail("the CUDA module does not load ({})", dlerror());
  auto* entry = reinterpret_cast<GpuEntry*>(dlsym(module, kGpuEntryName));
  if (entry == nullptr) fail("{} is not weft's CUDA module", path.string());
  return std::unique_ptr<Gpu>(entry(std::string(version()).c_str(), local_rank));
}

}  // namespace weft
