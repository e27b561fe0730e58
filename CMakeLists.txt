cmake_minimum_required(VERSION 3.24)
project(ffx LANGUAGES CXX)

set(FFX_CUDA AUTO CACHE STRING "Build the CUDA kernels: AUTO (if nvcc is found), ON or OFF")
option(FFX_EMULATE_CUDA "For tests: also compile the CUDA source to run on the CPU" OFF)
option(FFX_SANITIZE "For tests: build the host code with ASan and UBSan" OFF)
option(FFX_STRICT "Make warnings and register spills errors" OFF)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CUDA_STANDARD 17)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)

include(third_party/dependencies.cmake)

# Each family is a folder of csrc/, with params.h, bind.cpp and kernels.h.
set(FFX_FAMILIES candidates correlation dense frames image lens nerf patches photometric scan scene
                 sgm stages temporal tof volumes)

add_library(ffx_options INTERFACE)
target_include_directories(ffx_options INTERFACE csrc)
# The -fno-*-math flags let the compiler vectorise more. Unlike -ffast-math, they keep NaN working.
set(host_flags -Wall -Wextra -fno-math-errno -fno-trapping-math -fno-strict-aliasing)
if(CMAKE_CXX_COMPILER_ID MATCHES Clang)
  list(APPEND host_flags -Wno-bitwise-conditional-parentheses)  # `a & b ? x : y` on masks
endif()
set(cuda_flags -lineinfo -Xptxas=-warn-spills,-warn-lmem-usage)
if(FFX_STRICT)
  list(APPEND host_flags -Werror)
  list(APPEND cuda_flags -Werror=all-warnings)
endif()
if(FFX_SANITIZE)
  list(APPEND host_flags -g1 -O1 -fsanitize=address,undefined -fno-sanitize-recover=all)
  target_link_options(ffx_options INTERFACE -fsanitize=address,undefined)
endif()
target_compile_options(ffx_options INTERFACE
  "$<$<COMPILE_LANGUAGE:CXX>:${host_flags}>" "$<$<COMPILE_LANGUAGE:CUDA>:${cuda_flags}>")
if(OpenMP_CXX_FOUND)
  target_link_libraries(ffx_options INTERFACE OpenMP::OpenMP_CXX)
endif()

list(TRANSFORM FFX_FAMILIES REPLACE "(.+)" "csrc/\\1/bind.cpp" OUTPUT_VARIABLE bindings)
pybind11_add_module(_native NO_EXTRAS csrc/module.cpp csrc/core/backend.cpp ${bindings})
target_link_libraries(_native PRIVATE ffx_options)
# Most of a binding's compile time goes to pybind11's templates, so several share each compilation.
set_target_properties(_native PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 8)

# Compiles every family's kernels.h once more, into the namespace ffx::<name>.
function(ffx_add_backend name extension)
  string(TOUPPER ${name} upper)
  add_library(ffx_${name} OBJECT)
  foreach(family IN LISTS FFX_FAMILIES)
    set(unit ${CMAKE_CURRENT_BINARY_DIR}/${name}/${family}.${extension})
    file(CONFIGURE OUTPUT ${unit} CONTENT "#include \"${family}/kernels.h\"\n")
    target_sources(ffx_${name} PRIVATE ${unit})
  endforeach()
  target_compile_definitions(ffx_${name} PRIVATE FFX_BACKEND=${name} FFX_BACKEND_${upper})
  target_compile_options(ffx_${name} PRIVATE ${ARGN})
  target_link_libraries(ffx_${name} PRIVATE ffx_options)
  target_link_libraries(_native PRIVATE ffx_${name})
  target_compile_definitions(_native PRIVATE FFX_HAS_${upper})
endfunction()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  ffx_add_backend(baseline cpp -msse4.2 -mpopcnt)
  ffx_add_backend(avx2 cpp -mavx2 -mfma)
  ffx_add_backend(avx512 cpp -mfma -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512vbmi
                  -mavx512bitalg -mavx512vpopcntdq)
else()
  ffx_add_backend(baseline cpp)
endif()

if(FFX_WITH_CUDA)
  ffx_add_backend(cuda cu)
  target_compile_definitions(_native PRIVATE FFX_CUDA_VERSION="${CMAKE_CUDA_COMPILER_VERSION}")
  list(JOIN CMAKE_CUDA_ARCHITECTURES " " architectures)
  target_compile_definitions(_native PRIVATE FFX_CUDA_ARCHITECTURES="${architectures}")
endif()

if(FFX_EMULATE_CUDA)
  ffx_add_backend(emulated cpp)
  set(emulator csrc/emulator/fibers.cpp csrc/emulator/planted_faults.cpp)
  target_sources(_native PRIVATE ${emulator})
  set_source_files_properties(${emulator} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
endif()

install(TARGETS _native LIBRARY DESTINATION ffx)
