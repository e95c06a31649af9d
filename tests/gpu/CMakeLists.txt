# The scripts that are meant for a GPU, on the emulated one. Of the programs in bin/, only weft-train uses a GPU.
set(bin ${CMAKE_CURRENT_BINARY_DIR}/bin)
file(MAKE_DIRECTORY ${bin})
get_target_property(emulated emulated-train RUNTIME_OUTPUT_DIRECTORY)
file(CREATE_LINK ${emulated}/weft-train ${bin}/weft-train SYMBOLIC)
foreach(program weft-ckpt weft-data weft-sample)
  file(CREATE_LINK ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/${program} ${bin}/${program} SYMBOLIC)
endforeach()

foreach(topic main_job over_nccl quickstart speed)
  weft_program_test(cuda-emulated.${topic} gpu -m unittest -v test_${topic}.py)
  weft_emulate(cuda-emulated.${topic} late)
endforeach()
