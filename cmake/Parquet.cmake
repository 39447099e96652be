# lathe::parquet is lathe with a Parquet reader. It adds one object file to a program, which registers the reader.
# No other source sees Arrow or compiles differently, so only the program itself needs to link it.
set(LATHE_PYARROW_DIR "" CACHE PATH "The folder of a pyarrow wheel, to take Arrow from it and not from find_package")

if(LATHE_PYARROW_DIR)
  # The wheel's libraries have only versioned names.
  file(GLOB arrow_libraries "${LATHE_PYARROW_DIR}/libparquet.so.*" "${LATHE_PYARROW_DIR}/libarrow.so.*"
       "${LATHE_PYARROW_DIR}/libparquet.*.dylib" "${LATHE_PYARROW_DIR}/libarrow.*.dylib")
  if(NOT arrow_libraries)
    message(FATAL_ERROR "LATHE_PYARROW_DIR is ${LATHE_PYARROW_DIR}, which holds no libarrow and libparquet.")
  endif()
  add_library(lathe_arrow INTERFACE)
  target_include_directories(lathe_arrow SYSTEM INTERFACE "${LATHE_PYARROW_DIR}/include")
  target_link_libraries(lathe_arrow INTERFACE ${arrow_libraries})
  set(arrow lathe_arrow)
else()
  find_package(Parquet CONFIG REQUIRED)
  set(arrow Parquet::parquet_shared)
endif()

file(CONFIGURE OUTPUT "${PROJECT_BINARY_DIR}/parquet.cpp" CONTENT "#include <lathe/data/readers/parquet.hpp>\n")
add_library(lathe_parquet_reader OBJECT "${PROJECT_BINARY_DIR}/parquet.cpp")
target_link_libraries(lathe_parquet_reader PRIVATE lathe_program ${arrow})
set_target_properties(lathe_parquet_reader PROPERTIES POSITION_INDEPENDENT_CODE ON)

add_library(lathe_parquet INTERFACE)
add_library(lathe::parquet ALIAS lathe_parquet)
target_link_libraries(lathe_parquet INTERFACE $<TARGET_OBJECTS:lathe_parquet_reader> lathe::lathe
                                              $<LINK_ONLY:${arrow}>)
add_dependencies(lathe_parquet lathe_parquet_reader)
