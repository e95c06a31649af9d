# libweft-cuda.so, which the programs load from the lib/ beside their bin/. It exports one function.
file(GLOB kernels CONFIGURE_DEPENDS *.cu ops/*.cu)
add_library(weft-cuda MODULE ${kernels} attentions.cpp capture.cpp cuda_device.cpp grouped.cpp matmul.cpp module.cpp
            products.cpp)
target_link_libraries(weft-cuda PRIVATE weft_compiler CUDA::cudart CUDA::cublasLt ${CMAKE_DL_LIBS})
target_link_options(weft-cuda PRIVATE LINKER:--no-undefined LINKER:--exclude-libs,ALL)
target_compile_definitions(weft-cuda PRIVATE WEFT_VERSION="${PROJECT_VERSION}")
set_target_properties(weft-cuda PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib CUDA_RUNTIME_LIBRARY None
                      CXX_VISIBILITY_PRESET hidden CUDA_VISIBILITY_PRESET hidden)

# fmt 9 turns constexpr off for nvcc, and then does not compile as C++20.
set(nvcc_flags -DFMT_USE_CONSTEXPR=1 -lineinfo -Xfatbin=-compress-all -Xptxas=-warn-spills)
if(WEFT_WERROR)
  list(APPEND nvcc_flags -Werror=all-warnings)
endif()
target_compile_options(weft-cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${nvcc_flags}>")

if(WEFT_HAS_NCCL)
  target_sources(weft-cuda PRIVATE nccl_settings.cpp nccl_transport.cpp nccl_watchdog.cpp)
  target_compile_definitions(weft-cuda PRIVATE WEFT_WITH_NCCL)
  target_include_directories(weft-cuda SYSTEM PRIVATE ${WEFT_NCCL_INCLUDE_DIR})
  target_link_libraries(weft-cuda PRIVATE ${WEFT_NCCL_LIBRARY})
endif()

if(WEFT_HAS_CUDNN)
  target_sources(weft-cuda PRIVATE cudnn_graphs.cpp)
  target_compile_definitions(weft-cuda PRIVATE WEFT_WITH_CUDNN CUDNN_FRONTEND_SKIP_JSON_LIB)
  target_include_directories(weft-cuda SYSTEM PRIVATE ${WEFT_CUDNN_INCLUDE_DIR} ${WEFT_CUDNN_FRONTEND_DIR})
  target_link_libraries(weft-cuda PRIVATE ${WEFT_CUDNN_LIBRARY} CUDA::nvrtc)
  set_source_files_properties(cudnn_graphs.cpp PROPERTIES COMPILE_OPTIONS -O1) # its headers are slow to optimise
endif()

if(WEFT_HAS_CUTLASS)
  target_compile_definitions(weft-cuda PRIVATE WEFT_WITH_CUTLASS)
  foreach(card ampere hopper)
    add_library(weft-cutlass-${card} OBJECT cutlass/${card}.cu)
    target_link_libraries(weft-cutlass-${card} PRIVATE weft_compiler)
    target_include_directories(weft-cutlass-${card} SYSTEM PRIVATE ${WEFT_CUTLASS_DIR})
    target_compile_options(weft-cutlass-${card} PRIVATE -DFMT_USE_CONSTEXPR=1 -Xfatbin=-compress-all --expt-relaxed-constexpr)
    set_target_properties(weft-cutlass-${card} PROPERTIES CUDA_VISIBILITY_PRESET hidden)
    target_sources(weft-cuda PRIVATE $<TARGET_OBJECTS:weft-cutlass-${card}>)
  endforeach()
  set_target_properties(weft-cutlass-hopper PROPERTIES CUDA_ARCHITECTURES OFF) # CMake 3.25 does not know 90a
  target_compile_options(weft-cutlass-hopper PRIVATE -gencode=arch=compute_90a,code=sm_90a)
endif()
