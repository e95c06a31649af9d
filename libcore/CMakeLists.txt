weft_list_files(families model/families/*.cpp)

# The shipped profiles go into the programs, so that --cluster h100 works wherever those are.
file(GLOB profiles CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/jobs/clusters/*.toml)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${profiles})
set(entries "")
foreach(profile IN LISTS profiles)
  get_filename_component(name ${profile} NAME_WE)
  file(READ ${profile} text)
  string(APPEND entries "{\"${name}\", R\"toml(${text})toml\"},\n")
endforeach()
file(CONFIGURE OUTPUT ${WEFT_GENERATED}/clusters.inc CONTENT "@entries@" @ONLY)

# Plans and compiles. It links neither MPI nor HDF5, so it runs on any login node.
weft_library(weft_compiler base hf mesh graph target objective model program optimizer pipeline memory compile job plan simulate search
             report)
target_link_libraries(weft_compiler PUBLIC fmt::fmt nlohmann_json::nlohmann_json
                      PRIVATE Boost::program_options tomlplusplus::tomlplusplus PkgConfig::CBC PkgConfig::ICU
                              Threads::Threads ${CMAKE_DL_LIBS})
set_source_files_properties(job/command_line.cpp PROPERTIES COMPILE_DEFINITIONS WEFT_VERSION="${PROJECT_VERSION}")

weft_library(weft_tokenizer tokenizer)
target_link_libraries(weft_tokenizer PUBLIC weft_compiler PRIVATE PkgConfig::UNICODE)

weft_library(weft_runtime runtime)
target_link_libraries(weft_runtime PUBLIC weft_compiler PRIVATE OpenMP::OpenMP_CXX ${CMAKE_DL_LIBS})

weft_library(weft_probe probe)
target_link_libraries(weft_probe PUBLIC weft_runtime weft_cpu)

# From here on, MPI.
weft_library(weft_transport transport)
target_link_libraries(weft_transport PUBLIC weft_runtime MPI::MPI_CXX PRIVATE OpenMP::OpenMP_CXX)

weft_library(weft_storage io image data checkpoint)
target_link_libraries(weft_storage PUBLIC weft_transport weft_tokenizer
                      PRIVATE HDF5::HDF5 OpenMP::OpenMP_CXX PkgConfig::UNPACKING PkgConfig::IMAGES)

weft_library(weft_training launch setup supervise train sample cli)
target_link_libraries(weft_training PUBLIC weft_storage weft_probe PRIVATE OpenMP::OpenMP_CXX)

# What users' programs link. It exports only what include/weft declares.
add_library(weft SHARED api/layers.cpp)
add_library(weft::weft ALIAS weft)
target_include_directories(weft PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
target_compile_features(weft PUBLIC cxx_std_17)
target_link_libraries(weft PRIVATE weft_training)
target_link_options(weft PRIVATE LINKER:--exclude-libs,ALL)
set_target_properties(weft PROPERTIES SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
