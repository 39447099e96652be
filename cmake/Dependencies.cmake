# Finds what the headers need, and lists the targets in `lathe_dependencies`.
find_package(Kokkos REQUIRED)
find_package(Boost 1.74 REQUIRED)
find_package(range-v3 REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)
find_package(CURL REQUIRED)
find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(PCRE2 REQUIRED IMPORTED_TARGET libpcre2-8)
pkg_check_modules(UTF8PROC REQUIRED IMPORTED_TARGET libutf8proc)

set(lathe_dependencies
    Kokkos::kokkos Boost::headers range-v3::range-v3 nlohmann_json::nlohmann_json CURL::libcurl
    Threads::Threads PkgConfig::PCRE2 PkgConfig::UTF8PROC)
