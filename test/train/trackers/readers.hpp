// Reads event files and .wandb files back.
#pragma once

#include <cstdint>
#include <cstring>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <gtest/gtest.h>

#include <lathe/core/shape.hpp>
#include <lathe/io/detail/record_framing.hpp>
#include <lathe/io/json.hpp>

namespace lathe::test::trackers_test {

using Series = std::vector<std::pair<Index, double>>;
using Texts = std::map<std::string, std::string>;

inline std::string take(std::string_view& bytes, std::size_t count) {
  if (count > bytes.size()) throw Error("a record is cut short");
  std::string taken(bytes.substr(0, count));
  bytes.remove_prefix(count);
  return taken;
}

template <class Number>
Number take(std::string_view& bytes) {
  Number number{};
  std::memcpy(&number, take(bytes, sizeof number).data(), sizeof number);
  return number;
}

/// Any message of Protocol Buffers, by field number.
struct Message {
  std::map<std::uint64_t, std::vector<std::string>> texts;
  std::map<std::uint64_t, double> numbers;

  explicit Message(std::string_view bytes) {
    const auto varint = [&] {
      std::uint64_t value = 0;
      for (int shift = 0;; shift += 7) {
        const std::uint64_t byte = take<std::uint8_t>(bytes);
        value |= (byte & 127) << shift;
        if (byte < 128) return value;
      }
    };
    while (!bytes.empty()) {
      const std::uint64_t key = varint(), field = key / 8, type = key % 8;
      if (type == 0) numbers[field] = static_cast<double>(varint());
      if (type == 1) numbers[field] = take<double>(bytes);
      if (type == 2) texts[field].push_back(take(bytes, varint()));
      if (type == 5) numbers[field] = take<float>(bytes);
    }
  }

  std::string text(std::uint64_t field) const { return texts.contains(field) ? texts.at(field).back() : ""; }
  Message message(std::uint64_t field) const { return Message(text(field)); }
};

struct EventFile {
  std::map<std::string, Series> scalars;
  Texts texts;  // the latest

  explicit EventFile(std::string_view bytes) {
    while (!bytes.empty()) {
      const std::uint32_t length_check = detail::masked_crc32c(bytes.substr(0, 8));
      const auto length = take<std::uint64_t>(bytes);
      EXPECT_EQ(take<std::uint32_t>(bytes), length_check);
      const std::string payload = take(bytes, length);
      EXPECT_EQ(take<std::uint32_t>(bytes), detail::masked_crc32c(payload));
      Message event(payload), summary = event.message(5);
      for (const std::string& item : summary.texts[1]) {
        Message value(item);
        if (value.numbers.contains(2)) {
          scalars[value.text(1)].emplace_back(static_cast<Index>(event.numbers[2]), value.numbers[2]);
        } else {
          texts[value.text(1)] = value.message(8).text(8);
        }
      }
    }
  }
};

/// Takes the file a block at a time, as the client does.
inline std::vector<std::string> wandb_records(std::string_view file) {
  std::vector<std::string> records;
  for (std::size_t start = 0; start < file.size(); start += 32768) {
    std::string_view block = file.substr(start, 32768);
    if (start == 0) {
      EXPECT_EQ(take(block, 7), std::string(":W&B\xE1\xBE") + '\0');
    }
    while (block.size() >= 7) {
      const auto check = take<std::uint32_t>(block);
      const std::string chunk = take(block, take<std::uint16_t>(block) + 1);
      EXPECT_EQ(check, crc32_z(0, reinterpret_cast<const Bytef*>(chunk.data()), chunk.size()));
      if (chunk[0] <= 2) records.emplace_back();
      records.back() += chunk.substr(1);
    }
  }
  return records;
}

struct WandbFile {
  std::string name;
  Json config, summary = Json::object();
  std::vector<Json> history;
  std::optional<int> exit_code;

  explicit WandbFile(std::string_view bytes) {
    for (const std::string& text : wandb_records(bytes)) {
      const Message record(text);
      if (record.texts.contains(17)) {
        name = record.message(17).text(8);
        config = values(record.message(17).message(4));
      }
      if (record.texts.contains(2)) history.push_back(values(record.message(2)));
      if (record.texts.contains(3)) summary.update(values(record.message(3)));
      if (record.texts.contains(18)) exit_code = static_cast<int>(record.message(18).numbers.at(1));
    }
  }

  Series series(const std::string& key) const {
    Series found;
    for (const Json& row : history) {
      if (row.contains(key)) found.emplace_back(row["_step"].get<Index>(), row[key].get<double>());
    }
    return found;
  }

  static Json values(const Message& list) {
    Json object = Json::object();
    for (const std::string& text : list.texts.at(1)) {
      const Message item(text);
      object[item.text(1)] = Json::parse(item.text(16));
    }
    return object;
  }
};

}  // namespace lathe::test::trackers_test
