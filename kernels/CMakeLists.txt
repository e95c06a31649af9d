weft_list_files(cpu_ops cpu/ops/*.cpp)
weft_list_files(cuda_ops cuda/ops/*.cu)

weft_library(weft_cpu cpu)
set_target_properties(weft_cpu PROPERTIES UNITY_BUILD OFF) # Highway has each file include itself
target_link_libraries(weft_cpu PUBLIC weft_compiler PRIVATE hwy::hwy weft_dnnl OpenMP::OpenMP_CXX)
# AVX-512, AVX2, NEON and a portable fallback. The kernels keep vectors in arrays, which SVE's cannot be.
target_compile_definitions(weft_cpu PRIVATE
  "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4|HWY_AVX3_DL|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128)")

if(WEFT_HAS_CUDA)
  add_subdirectory(cuda)
endif()
