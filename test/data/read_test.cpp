// Formats, encodings, folders, row shapes and limits, with no tokenizer.
#include "data/read_csv_tests.hpp"
#include "data/read_file_tests.hpp"
#include "data/read_json_tests.hpp"
#include "data/read_shape_tests.hpp"
