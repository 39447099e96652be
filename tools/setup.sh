# shellcheck shell=bash
# What ./run and the scripts beside this file share. Source it from the repository's root.

source tools/packages.sh

cache=${LATHE_CACHE:-${XDG_CACHE_HOME:-${HOME:-$PWD/build}/.cache}/lathe}
[[ $cache == /* ]] || cache=$PWD/$cache

say() { echo "run: $*" >&2; }
die() { say "$*" && exit 1; }
usage_error() { say "$*" && exit 2; }

# quietly COMMAND...: shows the command's output only if it fails.
quietly() {
  local output
  output=$("$@" 2>&1) || { echo "$output" >&2 && return 1; }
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

# probe_kokkos [CMAKE_OPTION...]: sets kokkos_dir and kokkos_include, or fails and sets kokkos_problem.
probe_kokkos() {
  local work status=0
  work=$(mktemp -d)
  if kokkos_problem=$(cmake -S tools/find-kokkos -B "$work" -G Ninja "$@" 2>&1 >/dev/null); then
    # shellcheck disable=SC2034  # check-cuda reads kokkos_include
    { read -r kokkos_dir && read -r kokkos_include; } <"$work/found.txt"
  else
    status=1
  fi
  rm -rf "$work"
  return $status
}

# Takes the Kokkos that CMake finds by itself if that will do, and otherwise a private copy of Debian's.
use_kokkos() {
  probe_kokkos && return
  [[ -z ${Kokkos_ROOT:-} ]] || die "Kokkos_ROOT is $Kokkos_ROOT, which will not do:"$'\n'"$kokkos_problem"
  if [[ ! -d $cache/kokkos ]]; then
    say "found no Kokkos 4.5 or later with OpenMP: unpacking Debian's into $cache/kokkos"
    tools/unpack-kokkos "$cache/kokkos" ||
      die "please install Kokkos 4.5 or later with OpenMP, and set Kokkos_ROOT to its prefix"
  fi
  probe_kokkos "-DKokkos_ROOT=$cache/kokkos/usr" ||
    die "$kokkos_problem"$'\n'"The Kokkos in $cache/kokkos will not do. Remove it to get a new one."
}

# configure PRESET [tests] [benchmarks]
configure() {
  local tests=OFF benchmarks=OFF
  local packages=(g++ cmake ninja-build pkg-config ca-certificates libboost-dev librange-v3-dev libthrust-dev
    libcurl4-openssl-dev libpcre2-dev libutf8proc-dev nlohmann-json3-dev libcli11-dev)
  if [[ $* == *tests* ]]; then tests=ON packages+=(libgtest-dev libgmock-dev); fi
  if [[ $* == *benchmarks* ]]; then benchmarks=ON packages+=(libbenchmark-dev); fi
  require "${packages[@]}"
  use_kokkos
  quietly cmake --preset "$1" "-DKokkos_DIR=$kokkos_dir" "-DLATHE_BUILD_TESTS=$tests" \
    "-DLATHE_BUILD_BENCHMARKS=$benchmarks" "-DLATHE_WARNINGS_AS_ERRORS=${LATHE_WARNINGS_AS_ERRORS:-OFF}" ||
    die "CMake could not configure the preset $1"
}

# build PRESET TARGET...
build() { cmake --build --preset "$1" --parallel "$(job_count)" --target "${@:2}" >&2; }

# use_venv NAME REQUIREMENTS: sets `python` to that of a cached environment which meets the requirements.
use_venv() {
  local venv=$cache/venv-$1
  python=$venv/bin/python
  if ! "$python" -m pip --version &>/dev/null; then
    require python3-venv ca-certificates
    say "installing $2 into $venv"
    python3 -m venv --clear "$venv"
  fi
  "$python" -m pip install --quiet --disable-pip-version-check --requirement "$2" >&2 ||
    die "could not install $2 into $venv"
}

# use_python NAME REQUIREMENTS: the same, unless LATHE_PYTHON names an interpreter to take as it is.
use_python() {
  python=${LATHE_PYTHON:-}
  [[ -n $python ]] || use_venv "$@"
}
