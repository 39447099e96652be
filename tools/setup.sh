# shellcheck shell=bash
# What ./run and the scripts beside this file share. Source it from the repository's root.

source tools/packages.sh

cache=${LATHE_CACHE:-${XDG_CACHE_HOME:-${HOME:-$PWD/build}/.cache}/lathe}
[[ $cache == /* ]] || cache=$PWD/$cache
kokkos_dir='' kokkos_gpu='' onednn_dir='' pyarrow_dir='' runtime_options=()
library_packages=(g++ cmake ninja-build ca-certificates libboost-dev librange-v3-dev
  libcurl4-openssl-dev libpcre2-dev libutf8proc-dev nlohmann-json3-dev zlib1g-dev libxxhash-dev)

say() { echo "run: $*" >&2; }
die() { say "$*" && exit 1; }
usage_error() { say "$*" && exit 2; }

# quietly COMMAND...: shows the command's output only if it fails.
quietly() {
  local output
  output=$("$@" 2>&1) || { echo "$output" >&2 && return 1; }
}

# must_refuse MESSAGE COMMAND...: shows that a compiler's check can fail, on code with a planted fault.
must_refuse() {
  local output
  if output=$("${@:2}" 2>&1); then die "the code planted for '$1' compiled, so this check proves nothing"; fi
  grep -q "$1" <<<"$output" || die "$output"$'\n'"the compiler failed, but not on the planted code"
}

# conda_install PREFIX PACKAGE
conda_install() {
  say "installing conda-forge's $2 into $1"
  quietly micromamba create --yes --prefix "$1" --override-channels --channel conda-forge "$2"
}

# Prints how many compilers to run at once: one for each core and each 2 GiB, within a container's limits.
job_count() {
  local cores bytes quota period limit
  cores=$(nproc 2>/dev/null || getconf _NPROCESSORS_ONLN)
  bytes=$(($(getconf _PHYS_PAGES) * $(getconf PAGESIZE)))
  if read -r quota period 2>/dev/null </sys/fs/cgroup/cpu.max && [[ $quota != max ]]; then
    cores=$((quota / period < cores ? quota / period : cores))
  fi
  for limit in /sys/fs/cgroup/memory.max /sys/fs/cgroup/memory/memory.limit_in_bytes; do
    if read -r limit 2>/dev/null <"$limit" && [[ $limit != max ]]; then
      bytes=$((limit < bytes ? limit : bytes))
    fi
  done
  local jobs=$((bytes >> 31 < cores ? bytes >> 31 : cores))
  echo "${CMAKE_BUILD_PARALLEL_LEVEL:-$((jobs > 1 ? jobs : 1))}"
}

# probe LIBRARY [CMAKE_OPTION...]: sets the array `found` as tools/probe says, or fails and sets `problem`.
probe() {
  local work status=0
  work=$(mktemp -d)
  if problem=$(cmake -S tools/probe -B "$work" -G Ninja "-DLIBRARY=$1" "${@:2}" 2>&1 >/dev/null); then
    mapfile -t found <"$work/found.txt"
  else
    status=1
  fi
  rm -rf "$work"
  return $status
}

# find_or_unpack LIBRARY ROOT_VARIABLE DESCRIPTION [CMAKE_OPTION...]: probes the copy that CMake finds by
# itself, and if that will not do, a private copy of Debian sid's.
find_or_unpack() {
  local library=$1 root=$2 wanted=$3
  shift 3
  probe "$library" "$@" && return
  [[ -z ${!root:-} ]] || die "$root is ${!root}, which will not do:"$'\n'"$problem"
  if [[ ! -d $cache/$library ]]; then
    say "found no $wanted: unpacking Debian's into $cache/$library"
    problem="Please install $wanted, and set $root to its prefix."
    tools/unpack-sid "$library" "$cache/$library" || return
  fi
  probe "$library" "$@" "-D$root=$cache/$library/usr" && return
  problem+=$'\n'"The copy in $cache/$library will not do. Remove it to get a new one, or set $root."
  return 1
}

# Sets kokkos_dir, kokkos_include, and kokkos_gpu to cuda, rocm or nothing.
use_kokkos() {
  [[ -z $kokkos_dir ]] || return 0
  find_or_unpack kokkos Kokkos_ROOT "Kokkos 4.5 or later with OpenMP" || die "$problem"
  # shellcheck disable=SC2034  # matrix and check-arm read kokkos_include
  kokkos_dir=${found[0]} kokkos_include=${found[1]} kokkos_gpu=${found[2]}
  if [[ $kokkos_gpu == rocm ]]; then export CXX=${CXX:-${found[3]}}; fi # Kokkos brings in only nvcc by itself
}

# Sets onednn_dir, or says why not and fails.
use_onednn() {
  [[ -z $onednn_dir ]] || return 0
  use_kokkos
  if find_or_unpack onednn dnnl_ROOT "oneDNN 3 with OpenMP" "-DKokkos_DIR=$kokkos_dir"; then
    onednn_dir=${found[0]}
  else
    say "$problem"
    [[ -z ${LATHE_REQUIRE_ONEDNN:-} ]] || die "oneDNN cannot be had, and LATHE_REQUIRE_ONEDNN is set"
    say "oneDNN cannot be had: going on without it, so AMX and Arm BF16 go unused"
    return 1
  fi
}

# Sets pyarrow_dir, unless Parquet_ROOT names an Arrow for CMake to find. Or says why not and fails.
# Apache's wheel holds Arrow's C++ libraries and headers, and they need nothing but the C++ run time.
use_arrow() {
  [[ -z $pyarrow_dir && -z ${Parquet_ROOT:-} ]] || return 0
  if ! pyarrow_dir=$(use_venv arrow tools/requirements-arrow.txt &&
    "$python" -c 'import pyarrow; print(pyarrow.__path__[0])'); then
    [[ -z ${LATHE_REQUIRE_PARQUET:-} ]] || die "Apache Arrow cannot be had, and LATHE_REQUIRE_PARQUET is set"
    say "Apache Arrow cannot be had: going on without it, so Parquet files are refused"
    return 1
  fi
}

# Sets runtime_options, which turn on Mps, Gaudi and Tpu. Or says why not and fails. Their makers' wheels hold the C++
# libraries and headers. MLX_ROOT, Torch_ROOT and PJRT_ROOT name others.
use_array_runtimes() {
  ((${#runtime_options[@]} == 0)) || return 0
  local packages
  if ! packages=$(use_venv runtimes tools/requirements-runtimes.txt --no-deps &&
    "$python" -c 'import sysconfig; print(sysconfig.get_path("platlib"))'); then
    [[ -z ${LATHE_REQUIRE_RUNTIMES:-} ]] || die "the array runtimes cannot be had, and LATHE_REQUIRE_RUNTIMES is set"
    say "MLX, LibTorch and XLA cannot be had: going on without the devices mps, gaudi and tpu"
    return 1
  fi
  runtime_options=(-UMLX_DIR '-ULATHE_TORCH_*' '-ULATHE_C10_*' '-ULATHE_PJRT_*'
    "-DMLX_ROOT=${MLX_ROOT:-$packages/mlx}" "-DTorch_ROOT=${Torch_ROOT:-$packages/torch}"
    "-DPJRT_ROOT=${PJRT_ROOT:-$packages/xla_plugins/xla_cpu_pjrt}" -DLATHE_WITH_{MPS,GAUDI,TPU}"=ON")
}

# Exports CUDNN_FRONTEND_ROOT, unless it is set. NVIDIA's wheel holds the C++ headers.
use_cudnn_frontend() {
  [[ -z ${CUDNN_FRONTEND_ROOT:-} ]] || return 0
  CUDNN_FRONTEND_ROOT=$(use_venv cudnn tools/requirements-cudnn.txt &&
    "$python" -c 'import sysconfig; print(sysconfig.get_path("platlib"))')
  export CUDNN_FRONTEND_ROOT
}

# Exports LATHE_LLAMA_CPP, unless llama.cpp is on PATH or cannot be had. The tests that need it then say so.
use_llama_cpp() {
  if [[ -n ${LATHE_LLAMA_CPP:-} ]] || has llama-perplexity; then return; fi
  local prefix=$cache/llama.cpp
  if [[ ! -x $prefix/bin/llama-perplexity ]]; then
    has micromamba || return 0
    conda_install "$prefix" 'llama.cpp=9222=cpu*' || return 0
  fi
  export LATHE_LLAMA_CPP=$prefix
}

# Whether the CPU has AMX or Arm BF16, which lathe reaches only through oneDNN.
cpu_gains_from_onednn() { grep -qsE '^(flags.*\<amx_bf16|Features.*\<bf16)\>' /proc/cpuinfo; }

# configure PRESET [tests] [benchmarks] [onednn] [parquet] [mpi] [arrays]
configure() {
  local tests=OFF benchmarks=OFF with_onednn=OFF test_onednn=OFF with_parquet=OFF with_mpi=OFF
  local packages=("${library_packages[@]}" libcli11-dev libyaml-cpp-dev) with_cuda=OFF with_rocm=OFF
  if [[ $* == *tests* ]]; then tests=ON packages+=(libgtest-dev libgmock-dev iproute2); fi
  if [[ $* == *benchmarks* ]]; then benchmarks=ON packages+=(libbenchmark-dev); fi
  if [[ $* == *onednn* ]] || cpu_gains_from_onednn; then with_onednn=ON; fi
  require "${packages[@]}"
  use_kokkos
  [[ -n $kokkos_gpu ]] || require libthrust-dev # a GPU's toolkit has its own
  if [[ $kokkos_gpu == cuda ]]; then with_cuda=ON && use_cudnn_frontend; fi
  if [[ $kokkos_gpu == rocm ]]; then with_rocm=ON; fi
  [[ -z $kokkos_gpu || $tests == OFF || $1 == gpu ]] || die "the tests need a Kokkos with no GPU: for this one, use ./run gpu-check"
  local wants_all=$tests
  if [[ $1 == gpu ]]; then wants_all=OFF with_onednn=OFF; fi # it tests the GPU alone, and may be offline
  if [[ $* == *mpi* || $wants_all == ON ]]; then require libopenmpi-dev openmpi-bin; fi
  if has mpicxx && has mpirun; then with_mpi=ON; fi
  if [[ $with_onednn == ON || $wants_all == ON ]] && use_onednn; then test_onednn=$tests; else with_onednn=OFF; fi
  if [[ $* == *parquet* || $wants_all == ON ]] && use_arrow; then with_parquet=ON; fi
  local arrays=(-DLATHE_WITH_{MPS,GAUDI,TPU}"=OFF")
  if [[ -z $kokkos_gpu && ($* == *arrays* || $wants_all == ON) ]] && use_array_runtimes; then arrays=("${runtime_options[@]}"); fi
  quietly cmake --preset "$1" "${arrays[@]}" "-DKokkos_DIR=$kokkos_dir" ${onednn_dir:+"-Ddnnl_DIR=$onednn_dir"} \
    "-DLATHE_BUILD_TESTS=$tests" "-DLATHE_BUILD_BENCHMARKS=$benchmarks" "-DLATHE_WITH_ONEDNN=$with_onednn" \
    "-DLATHE_TEST_ONEDNN=$test_onednn" "-DLATHE_WITH_PARQUET=$with_parquet" "-DLATHE_PYARROW_DIR=$pyarrow_dir" \
    "-DLATHE_WITH_CUDA=$with_cuda" "-DLATHE_WITH_ROCM=$with_rocm" \
    "-DLATHE_WITH_MPI=$with_mpi" "-DLATHE_WARNINGS_AS_ERRORS=${LATHE_WARNINGS_AS_ERRORS:-OFF}" ||
    die "CMake could not configure the preset $1"
}

# build PRESET TARGET...
build() { cmake --build --preset "$1" --parallel "$(job_count)" --target "${@:2}" >&2; }

# run_ctest PRESET [CTEST_OPTION...]: a few tests at once, as each may start a thread for every core.
run_ctest() {
  local jobs
  jobs=$(job_count)
  CTEST_PARALLEL_LEVEL=${CTEST_PARALLEL_LEVEL:-$((jobs < 4 ? jobs : 4))} ctest --preset "$@"
}

# use_venv NAME REQUIREMENTS [PIP_OPTION...]: sets `python` to that of a cached environment which meets the requirements.
use_venv() {
  local venv=$cache/venv-$1
  python=$venv/bin/python
  if ! "$python" -m pip --version &>/dev/null; then
    require python3-venv ca-certificates
    say "installing $2 into $venv"
    python3 -m venv --clear "$venv"
  fi
  "$python" -m pip install --quiet --disable-pip-version-check --requirement "$2" "${@:3}" >&2 ||
    die "could not install $2 into $venv"
}

# use_python NAME REQUIREMENTS: the same, unless LATHE_PYTHON names an interpreter to take as it is.
use_python() {
  python=${LATHE_PYTHON:-}
  [[ -n $python ]] || use_venv "$@"
}
