find_package(GTest CONFIG REQUIRED)
find_package(rapidcheck CONFIG REQUIRED)
find_package(Python3 3.10 REQUIRED COMPONENTS Interpreter)

# weft_test_program(NAME FOLDERS... LIBRARIES ...) builds NAME_tests from the folders' sources.
function(weft_test_program name)
  cmake_parse_arguments(arg "" "" LIBRARIES ${ARGN})
  list(TRANSFORM arg_UNPARSED_ARGUMENTS APPEND /*.cpp OUTPUT_VARIABLE patterns)
  file(GLOB sources CONFIGURE_DEPENDS ${patterns})
  add_executable(${name}_tests ${sources})
  target_link_libraries(${name}_tests PRIVATE ${arg_LIBRARIES} GTest::gmock_main rapidcheck)
  target_compile_options(${name}_tests PRIVATE -O1)
  weft_compile_by_folder(${name}_tests)
  target_compile_definitions(${name}_tests PRIVATE WEFT_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
  set_target_properties(${name}_tests PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
endfunction()

set(test_seconds 600)
if(WEFT_SANITIZE)
  set(test_seconds 1800)
endif()

# Open MPI leaks by design. A larger quarantine would spend a short run's time on fresh pages.
# Some tests preload a mock, which then comes before the sanitizer's library.
set(asan_options detect_leaks=0:quarantine_size_mb=32:verify_asan_link_order=0)

function(weft_unit_tests name)
  weft_test_program(${name} ${ARGN})
  add_test(NAME unit.${name} COMMAND ${name}_tests)
  set_tests_properties(unit.${name} PROPERTIES LABELS unit TIMEOUT ${test_seconds} ENVIRONMENT RC_PARAMS=seed=1)
endfunction()

weft_unit_tests(compiler base hf mesh graph target objective model optimizer pipeline memory compile compile/passes job
  plan simulate search LIBRARIES weft_compiler)
weft_unit_tests(ops ops LIBRARIES weft_training hwy::hwy)
weft_unit_tests(runtime runtime tokenizer io data checkpoint supervise fuzz LIBRARIES weft_training)
add_test(NAME unit.ops.without_bf16_instructions COMMAND ops_tests --gtest_filter=*roduct*:*head_loss*:*convolution*:*attention*)
set_tests_properties(unit.ops.without_bf16_instructions PROPERTIES LABELS unit ENVIRONMENT DNNL_MAX_CPU_ISA=AVX2)
set_tests_properties(unit.ops unit.ops.without_bf16_instructions PROPERTIES PROCESSORS 2)

# weft_mpi_test(NAME FOLDER COMMAND...) runs in that folder of tests/, which is also the test's label.
function(weft_mpi_test name folder)
  add_test(NAME ${name} COMMAND ${ARGN} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}/tests/${folder})
  # Two mpiruns that share a scratch folder race to make and remove it. A GPU stays hidden.
  # Open MPI 5's memory hooks overwrite AddressSanitizer's.
  # Probing for network cards and for hwloc's plug-ins would take half of a small launch.
  set(scratch ${PROJECT_BINARY_DIR}/tests/mpi-scratch/${name})
  file(MAKE_DIRECTORY ${scratch})
  set(environment WEFT_BIN=${CMAKE_RUNTIME_OUTPUT_DIRECTORY} OMPI_MCA_orte_tmpdir_base=${scratch}
    OMPI_MCA_mpi_yield_when_idle=1 OMP_WAIT_POLICY=passive ASAN_OPTIONS=${asan_options} CUDA_VISIBLE_DEVICES=-1
    XDG_CACHE_HOME=${scratch} OMPI_MCA_memory=^patcher OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
    OMPI_MCA_rmaps_base_oversubscribe=1 MPIR_CVAR_CH4_PROGRESS_THROTTLE=1
    MPIR_CVAR_CH4_PROGRESS_THROTTLE_NO_PROGRESS_COUNT=16 PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe
    OMPI_MCA_pml=ob1 HWLOC_PLUGINS_PATH=${scratch})
  set_tests_properties(${name} PROPERTIES LABELS ${folder} TIMEOUT ${test_seconds} ENVIRONMENT "${environment}")
endfunction()

function(weft_program_test name folder)
  weft_mpi_test(${name} ${folder} Python3::Interpreter -B ${ARGN})
endfunction()

function(weft_ranks_test name ranks program)
  weft_mpi_test(${name} sharding ${MPIEXEC_EXECUTABLE} --bind-to none -np ${ranks}
    $<TARGET_FILE:${program}> --gtest_brief=1 ${ARGN})
endfunction()

weft_test_program(sharding sharding LIBRARIES weft_training)
foreach(ranks 4 6 8)
  weft_ranks_test(sharding.${ranks}_ranks ${ranks} sharding_tests)
endforeach()

function(weft_case_test name case dp tp pp)
  math(EXPR ranks "${dp} * ${tp} * ${pp}")
  weft_program_test(${name} reference check_case.py cases/${case} --ranks ${ranks} --parallel.tp ${tp} --parallel.pp ${pp}
    ${ARGN})
endfunction()

function(weft_reference_test case dp tp pp micro_batch)
  weft_case_test(reference.${case}.dp${dp}.tp${tp}.pp${pp}.mb${micro_batch} ${case} ${dp} ${tp} ${pp}
    --train.micro_batch ${micro_batch})
endfunction()

foreach(case gpt2 llama)
  foreach(micro_batch 1 3)
    weft_reference_test(${case} 1 1 1 ${micro_batch})
    weft_reference_test(${case} 3 1 1 ${micro_batch})
    weft_reference_test(${case} 1 2 1 ${micro_batch})
    weft_reference_test(${case} 1 1 3 ${micro_batch})
    weft_reference_test(${case} 2 2 2 ${micro_batch})
  endforeach()
  weft_case_test(reference.${case}.bf16 ${case} 1 1 1 --bf16)
  weft_case_test(reference.${case}.dp2.tp2.pp2.bf16 ${case} 2 2 2 --bf16)
  weft_reference_test(${case} 1 3 1 2) # divides neither the heads nor GPT-2's MLP
  weft_reference_test(${case} 1 1 10 7) # about one layer a stage, and one microbatch
endforeach()
weft_program_test(reference.bf16_can_fail reference -m unittest -v test_check_case.py)
foreach(case gpt2-options llama-options)
  weft_reference_test(${case} 1 1 1 2)
  weft_reference_test(${case} 2 2 2 1)
  weft_reference_test(${case} 1 4 1 3)
endforeach()

# weft_table_tests(TABLE SUFFIX COMMAND...) adds a test for each row of reference/layouts/TABLE.txt. In the suffix of
# its name and in its command, <column> stands for the row's value, and <ranks> for dp * cp * tp * pp.
function(weft_table_tests table suffix)
  set(file ${CMAKE_CURRENT_SOURCE_DIR}/reference/layouts/${table}.txt)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
  file(STRINGS ${file} rows ENCODING UTF-8 REGEX "^ *[^ #:]+ [^:]*$")
  list(POP_FRONT rows header)
  set(row_cp 1)
  separate_arguments(columns UNIX_COMMAND "${header}")
  foreach(row ${rows})
    separate_arguments(values UNIX_COMMAND "${row}")
    set(test reference.<case>.dp<dp>.tp<tp>.pp<pp>.${suffix} reference ${ARGN})
    foreach(column value IN ZIP_LISTS columns values)
      list(TRANSFORM test REPLACE <${column}> "${value}")
      set(row_${column} ${value})
    endforeach()
    math(EXPR ranks "${row_dp} * ${row_cp} * ${row_tp} * ${row_pp}")
    list(TRANSFORM test REPLACE <ranks> ${ranks})
    weft_program_test(${test})
  endforeach()
endfunction()

set(check_case check_case.py cases/<case> --ranks <ranks> --parallel.tp <tp> --parallel.pp <pp>)
weft_table_tests(tensor sequence_<sequence> ${check_case} --parallel.sequence <sequence>)
weft_table_tests(pipeline <schedule>.<partition> check_pipeline.py cases/<case> <dp> <tp> <pp> <schedule> <partition>)
weft_table_tests(memory zero<zero>.<chunk_search> ${check_case} --train.micro_batch 1 --parallel.zero <zero>
  --parallel.schedule <schedule> --memory.chunk_search <chunk_search> --memory.blocks <blocks>
  --memory.recompute <recompute> --memory.offload <offload> --memory.offload_dir ${PROJECT_BINARY_DIR}/tests/offload)
weft_table_tests(solved solved ${check_case} --parallel.policy auto
  --cluster ${PROJECT_SOURCE_DIR}/jobs/clusters/cpu.toml)
weft_program_test(reference.layouts reference -m unittest -v test_layouts.py)

weft_case_test(reference.llama.dp2.tp2.pp2.zero3.bf16 llama 2 2 2 --parallel.zero 3 --memory.offload all --bf16)
weft_table_tests(muon zero<zero>.<offload> ${check_case} --train.micro_batch 2 --parallel.zero <zero>
  --memory.offload <offload> --memory.offload_dir ${PROJECT_BINARY_DIR}/tests/offload)
weft_case_test(reference.muon muon 1 1 1)
weft_case_test(reference.muon.dp2.tp2.pp2.bf16 muon 2 2 2 --bf16)
weft_case_test(reference.muon.zero_groups muon 4 2 1 --parallel.zero 3 --parallel.zero_group 2)
weft_table_tests(fine-tuning <sequence>.zero<zero>.<schedule> ${check_case} --train.micro_batch <micro_batch>
  --parallel.sequence <sequence> --parallel.zero <zero> --parallel.schedule <schedule> --memory.recompute <recompute>
  --memory.offload <offload> --memory.offload_dir ${PROJECT_BINARY_DIR}/tests/offload)
foreach(case lora lora-gpt2 dpo dpo-lora)
  weft_case_test(reference.${case} ${case} 1 1 1)
  weft_case_test(reference.${case}.dp2.tp2.bf16 ${case} 2 2 1 --bf16)
endforeach()
weft_table_tests(experts ep<ep>.<dispatch>.zero<zero> ${check_case} --train.micro_batch 1 --parallel.ep <ep>
  --parallel.dispatch <dispatch> --parallel.sequence <sequence> --parallel.zero <zero> --parallel.schedule <schedule>
  --memory.recompute <recompute> --memory.offload <offload> --memory.offload_dir ${PROJECT_BINARY_DIR}/tests/offload)
weft_table_tests(context cp<cp>.zero<zero> ${check_case} --parallel.cp <cp> --parallel.ep <ep>
  --parallel.sequence <sequence> --parallel.zero <zero> --parallel.schedule <schedule> --memory.recompute <recompute>)
weft_table_tests(families zero<zero>.<schedule> ${check_case} --parallel.sequence <sequence> --parallel.zero <zero>
  --parallel.schedule <schedule> --memory.recompute <recompute>)
foreach(case mixtral qwen2-moe qwen3-moe deepseek-v3 yarn bloom cohere falcon gemma gemma2 gemma3 gpt-neox gptj opt phi3
        roberta distilbert t5 vit resnet)
  weft_case_test(reference.${case} ${case} 1 1 1)
endforeach()
weft_reference_test(bert-untied 1 2 2 3)

set(cases gpt2 llama mistral bert-mlm muon dpo-lora)
set(policies gpt2 llama llama bert llama llama)
foreach(case policy IN ZIP_LISTS cases policies)
  weft_program_test(reference.${case}.2d reference check_case.py cases/${case} --ranks 8 --parallel.tp 2 --parallel.pp 2
    --parallel.policy ${PROJECT_SOURCE_DIR}/jobs/policies/${policy}-2d.toml)
endforeach()

file(GLOB program_tests CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/mpi mpi/test_*.py)
foreach(file ${program_tests})
  string(REGEX REPLACE "test_(.*)\\.py" "\\1" topic ${file})
  weft_program_test(mpi.${topic} mpi -m unittest -v ${file})
endforeach()

add_library(nfs_client MODULE cluster/nfs_client.cpp)
target_compile_options(nfs_client PRIVATE -fno-sanitize=all)
weft_program_test(cluster.storage cluster -m unittest -v test_storage.py)
weft_program_test(cluster.hosts cluster -m unittest -v test_hosts.py)
weft_program_test(slurm slurm -m unittest -v test_slurm.py)
weft_program_test(slurm.nodes slurm -m unittest -v test_nodes.py)
set_tests_properties(cluster.hosts slurm slurm.nodes PROPERTIES SKIP_RETURN_CODE 77 COST 1000)

foreach(topic published peers tuning_peers family_peers)
  weft_program_test(hub.${topic} hub run.py test_${topic})
  set_tests_properties(hub.${topic} PROPERTIES SKIP_RETURN_CODE 77)
endforeach()

add_executable(bench_peak bench/peak.cpp)
target_link_libraries(bench_peak PRIVATE weft_compiler hwy::hwy OpenMP::OpenMP_CXX)
target_compile_definitions(bench_peak PRIVATE $<TARGET_PROPERTY:weft_cpu,COMPILE_DEFINITIONS>)
set_target_properties(bench_peak PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

# tools/dev/fuzz links this with libFuzzer. Other builds only compile it.
add_library(fuzz_entry OBJECT fuzz/driver/main.cpp)
target_link_libraries(fuzz_entry PUBLIC weft_storage)
if(WEFT_FUZZ)
  add_executable(fuzz_readers fuzz/readers.cpp)
  target_link_libraries(fuzz_readers PRIVATE fuzz_entry -fsanitize=fuzzer)
  set_target_properties(fuzz_readers PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
endif()

add_subdirectory(cuda)
add_subdirectory(gpu)
