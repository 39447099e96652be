// Reads Parquet with Apache Arrow. One source of a program includes this, and then all of it reads Parquet.
// The CMake target lathe::parquet brings such a source.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <numeric>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <arrow/array.h>
#include <arrow/extension_type.h>
#include <arrow/io/file.h>
#include <arrow/memory_pool.h>
#include <arrow/record_batch.h>
#include <arrow/scalar.h>
#include <fcntl.h>
#include <parquet/arrow/reader.h>
#include <parquet/arrow/schema.h>
#include <parquet/exception.h>
#include <parquet/properties.h>

#include <lathe/core/error.hpp>
#include <lathe/data/readers/json_text.hpp>
#include <lathe/data/readers/parquet_hook.hpp>
#include <lathe/data/readers/record.hpp>
#include <lathe/data/readers/shapes.hpp>
#include <lathe/io/detail/descriptor.hpp>
#include <lathe/io/json.hpp>

namespace lathe::detail {

/// Writes Arrow's values as JSON. It stops soon after a row's limit, which the caller checks.
class ArrowJson {
 public:
  std::string text;

  void key(std::string_view name) {
    separate();
    string(name);
    text += ':';
  }

  void value(const arrow::Array& array, std::int64_t i) {
    using arrow::Type;
    if (array.IsNull(i)) return literal("null");
    switch (array.type_id()) {
      case Type::STRING:
      case Type::BINARY:
        return string(as<arrow::BinaryArray>(array).GetView(i));
      case Type::LARGE_STRING:
      case Type::LARGE_BINARY:
        return string(as<arrow::LargeBinaryArray>(array).GetView(i));
      case Type::STRING_VIEW:
      case Type::BINARY_VIEW:
        return string(as<arrow::BinaryViewArray>(array).GetView(i));
      case Type::BOOL:
        return literal(as<arrow::BooleanArray>(array).Value(i) ? "true" : "false");
      case Type::INT8:
        return integer<arrow::Int8Array>(array, i);
      case Type::INT16:
        return integer<arrow::Int16Array>(array, i);
      case Type::INT32:
        return integer<arrow::Int32Array>(array, i);
      case Type::INT64:
        return integer<arrow::Int64Array>(array, i);
      case Type::UINT8:
        return integer<arrow::UInt8Array>(array, i);
      case Type::UINT16:
        return integer<arrow::UInt16Array>(array, i);
      case Type::UINT32:
        return integer<arrow::UInt32Array>(array, i);
      case Type::UINT64:
        return integer<arrow::UInt64Array>(array, i);
      case Type::FLOAT:
        return literal(Json(as<arrow::FloatArray>(array).Value(i)).dump());
      case Type::DOUBLE:
        return literal(Json(as<arrow::DoubleArray>(array).Value(i)).dump());
      case Type::LIST:
        return list(as<arrow::ListArray>(array), i);
      case Type::LARGE_LIST:
        return list(as<arrow::LargeListArray>(array), i);
      case Type::FIXED_SIZE_LIST:
        return list(as<arrow::FixedSizeListArray>(array), i);
      case Type::LIST_VIEW:
        return list(as<arrow::ListViewArray>(array), i);
      case Type::LARGE_LIST_VIEW:
        return list(as<arrow::LargeListViewArray>(array), i);
      case Type::STRUCT:
        return object(as<arrow::StructArray>(array), i);
      case Type::MAP:
        return map(as<arrow::MapArray>(array), i);
      case Type::DICTIONARY: {
        const auto& coded = as<arrow::DictionaryArray>(array);
        const std::int64_t index = coded.GetValueIndex(i);
        if (index < 0 || index >= coded.dictionary()->length())
          throw InputError("a dictionary lacks its value");
        return value(*coded.dictionary(), index);
      }
      case Type::EXTENSION:
        return value(*as<arrow::ExtensionArray>(array).storage(), i);
      default:  // dates and decimals
        return string(spelling(array, i));
    }
  }

 private:
  template <class Array>
  static const Array& as(const arrow::Array& array) {
    return static_cast<const Array&>(array);
  }

  static std::string spelling(const arrow::Array& array, std::int64_t i) {
    const auto scalar = array.GetScalar(i);
    if (!scalar.ok()) throw InputError(scalar.status().message());
    return (*scalar)->ToString();
  }

  bool is_full() const { return text.size() > max_row_bytes; }

  void literal(std::string_view spelled) { text += spelled; }

  void separate() {
    if (text.back() != '{' && text.back() != '[') text += ',';
  }

  template <class Array>
  void integer(const arrow::Array& array, std::int64_t i) {
    text += std::to_string(as<Array>(array).Value(i));
  }

  /// Invalid UTF-8 passes through, for the parser to name.
  void string(std::string_view bytes) {
    constexpr std::string_view digits = "0123456789abcdef";
    text += '"';
    std::size_t written = 0;
    for (std::size_t at = 0; at < bytes.size() && !is_full(); ++at) {
      const auto byte = static_cast<unsigned char>(bytes[at]);
      if (byte >= ' ' && byte != '"' && byte != '\\') continue;
      text.append(bytes.substr(written, at - written)).append("\\u00");
      text += {digits[byte >> 4], digits[byte & 15]};
      written = at + 1;
    }
    if (!is_full()) text += bytes.substr(written, max_row_bytes);
    text += '"';
  }

  template <class List>
  void list(const List& lists, std::int64_t i) {
    text += '[';
    const arrow::Array& items = *lists.values();
    for (std::int64_t j = 0; j < lists.value_length(i) && !is_full(); ++j) {
      separate();
      value(items, lists.value_offset(i) + j);
    }
    text += ']';
  }

  /// A column's type has the fields of all its rows, so a null field is one that this row does not have.
  void object(const arrow::StructArray& structs, std::int64_t i) {
    text += '{';
    for (int j = 0; j < structs.num_fields(); ++j) {
      if (structs.field(j)->IsNull(i)) continue;
      key(structs.type()->field(j)->name());
      value(*structs.field(j), i);
    }
    text += '}';
  }

  void map(const arrow::MapArray& maps, std::int64_t i) {
    text += '{';
    for (std::int64_t j = maps.value_offset(i); j < maps.value_offset(i + 1) && !is_full(); ++j) {
      key(spelling(*maps.keys(), j));
      value(*maps.items(), j);
    }
    text += '}';
  }
};

/// Decodes only the columns that a shape reads, so images and embeddings beside them cost nothing.
class ParquetReader final : public RecordReader {
 public:
  static constexpr std::int64_t batch_rows = 64, max_batch_bytes = std::int64_t{1} << 30;

  ParquetReader(const Descriptor& file, std::string name, RowShapes shapes)
      : name_(std::move(name)), shapes_(std::move(shapes)) {
    guarded([&] {
      open(file);
      select_columns();
    });
  }

  std::optional<Record> next() override {
    std::optional<Record> record;
    guarded([&] {
      while (batches_ != nullptr && (batch_ == nullptr || in_batch_ == batch_->num_rows())) {
        batch_ = nullptr;
        check(batches_->ReadNext(&batch_));
        in_batch_ = 0;
        if (batch_ == nullptr) batches_ = nullptr;
      }
      if (batch_ != nullptr) record = take_row();
    });
    return record;
  }

  std::vector<RowContent> rows_of(const Record& record) const override {
    return shapes_.read_standard(json_text::parse(record, ""));
  }

 private:
  static void check(const arrow::Status& status) {
    if (status.IsOutOfMemory())
      throw InputError(cat("a page or ", batch_rows, " rows take more than the limit of ",
                           max_batch_bytes >> 20, " MiB; write the file with smaller row groups"));
    if (!status.ok()) throw InputError("cannot be read as Parquet: " + status.message());
  }

  template <class T>
  static T checked(arrow::Result<T> result) {
    check(result.status());
    return std::move(result).ValueUnsafe();
  }

  /// Arrow reports some faults by status and some by exception, and neither names the file.
  template <class Work>
  void guarded(Work work) const {
    try {
      work();
    } catch (const InputError& error) {
      throw InputError(cat(name_, ": ", error.what()));
    } catch (const parquet::ParquetException& error) {
      throw InputError(cat(name_, ": cannot be read as Parquet: ", error.what()));
    }
  }

  void open(const Descriptor& file) {
    const int copy = ::fcntl(file.number(), F_DUPFD_CLOEXEC, 0);  // Arrow closes it
    if (copy < 0) throw Error(system_failure(name_, "open"));
    parquet::ReaderProperties pages(&pool_);
    pages.enable_buffered_stream();  // a page at a time, where the default is a row group
    pages.set_page_checksum_verification(true);
    parquet::ArrowReaderProperties batches(/*use_threads=*/false);
    batches.set_pre_buffer(false);
    batches.set_batch_size(batch_rows);
    parquet::arrow::FileReaderBuilder builder;
    check(builder.Open(checked(arrow::io::ReadableFile::Open(copy, &pool_)), pages));
    file_ = checked(builder.memory_pool(&pool_)->properties(batches)->Build());
  }

  static void add_leaves(const parquet::arrow::SchemaField& field, std::vector<int>& leaves) {
    if (field.is_leaf()) leaves.push_back(field.column_index);
    for (const auto& child : field.children) add_leaves(child, leaves);
  }

  void select_columns() {
    const auto& fields = file_->manifest().schema_fields;
    if (fields.size() > max_columns)
      throw InputError(cat("has ", fields.size(), " columns, and the limit is ", max_columns));
    RowShapes::Names names;
    for (const auto& field : fields) names.push_back(field.field->name());
    const auto standard = shapes_.table_names(names);
    std::vector<int> leaves, groups;
    for (std::size_t i = 0; i < fields.size(); ++i) {
      if (standard[i].empty()) continue;
      names_.push_back(standard[i]);
      add_leaves(fields[i], leaves);
    }
    groups.resize(static_cast<std::size_t>(file_->num_row_groups()));
    std::iota(groups.begin(), groups.end(), 0);
    batches_ = checked(file_->GetRecordBatchReader(groups, leaves));
    if (std::ssize(names_) != batches_->schema()->num_fields())
      throw InputError("has a column with no fields");
  }

  Record take_row() {
    ArrowJson row{"{"};
    for (int i = 0; i < batch_->num_columns(); ++i) {
      row.key(names_[static_cast<std::size_t>(i)]);
      row.value(*batch_->columns()[static_cast<std::size_t>(i)], in_batch_);
    }
    row.text += '}';
    ++in_batch_;
    ++row_;
    if (row.text.size() > max_row_bytes)
      throw InputError(
          cat("row ", row_, ": the row is longer than the limit of ", max_row_bytes >> 20, " MiB"));
    return {std::move(row.text), {.row = row_}};
  }

  std::string name_;
  RowShapes shapes_;
  arrow::CappedMemoryPool pool_{arrow::system_memory_pool(), max_batch_bytes};  // outlives what follows
  std::unique_ptr<parquet::arrow::FileReader> file_;
  std::unique_ptr<arrow::RecordBatchReader> batches_;  // null after the last
  std::shared_ptr<arrow::RecordBatch> batch_;
  std::vector<std::string_view> names_;  // standard ones, of the batch's columns
  std::int64_t in_batch_ = 0, row_ = 0;
};

inline const bool has_parquet_reader = [] {
  parquet_opener = [](const Descriptor& file, const std::string& name,
                      const RowShapes& shapes) -> std::unique_ptr<RecordReader> {
    return std::make_unique<ParquetReader>(file, name, shapes);
  };
  return true;
}();

}  // namespace lathe::detail
