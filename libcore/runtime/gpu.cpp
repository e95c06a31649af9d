#include "runtime/gpu.hpp"

#include <dlfcn.h>

#include <cstdlib>

#include "base/error.hpp"
#include "base/file.hpp"
#include "job/command_line.hpp"

namespace weft {
namespace {

/// Libraries are never unloaded, since CUDA's have threads and exit handlers.
void* load(const std::string& library) { return dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL); }

Path module_path() {
  if (const char* named = std::getenv("WEFT_CUDA_MODULE"); named != nullptr && *named != '\0') return named;
  // The driver comes first: without one, loading CUDA's large libraries would only waste time.
  if (load("libcuda.so.1") == nullptr) fail("this node has no NVIDIA driver (libcuda.so.1)");
  std::error_code ignored;
  const Path programs = std::filesystem::read_symlink("/proc/self/exe", ignored).parent_path();
  Path path = programs.parent_path() / "lib" / "libweft-cuda.so";
  // A user's program has this code from libweft.so, which lies beside the module.
  if (Dl_info own{}; !is_present(path) && dladdr(reinterpret_cast<void*>(&module_path), &own) != 0 &&
                     std::string_view(own.dli_fname).find("libweft.so") != std::string_view::npos)
    path = Path(own.dli_fname).replace_filename(path.filename());
  if (!is_present(path)) refuse("this weft was built without CUDA (it has no {})", path.string());
  return path;
}

}  // namespace

std::unique_ptr<Gpu> open_gpu(int local_rank) {
  const Path path = module_path();
  void* module = load(path.string());
  if (module == nullptr) fail("the CUDA module does not load ({})", dlerror());
  auto* entry = reinterpret_cast<GpuEntry*>(dlsym(module, kGpuEntryName));
  if (entry == nullptr) fail("{} is not weft's CUDA module", path.string());
  return std::unique_ptr<Gpu>(entry(std::string(version()).c_str(), local_rank));
}

}  // namespace weft
