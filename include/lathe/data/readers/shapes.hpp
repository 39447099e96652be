// Finds a row's shape from the names of its columns, and from the names that the user maps to them.
#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <lathe/core/error.hpp>
#include <lathe/core/suggest.hpp>
#include <lathe/data/read_options.hpp>
#include <lathe/data/readers/pair_shapes.hpp>
#include <lathe/data/readers/row.hpp>
#include <lathe/io/detail/ascii.hpp>
#include <lathe/io/json.hpp>
#include <lathe/text/codec/conversation.hpp>
#include <lathe/text/utf8.hpp>

namespace lathe::detail {

/// In quotes, short, and in its own script, so that it can be copied into --columns.
inline std::string describe_column(std::string_view name) {
  constexpr std::size_t longest = 60;
  const Json text =
      name.size() > longest ? cat(name.substr(0, character_start(name, longest)), "...") : std::string(name);
  return text.dump(-1, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace);
}

/// Every column that some shape reads.
inline const std::vector<std::string_view>& standard_columns() {
  static const auto names = [] {
    std::vector<std::string_view> all;
    const auto add = [&](std::string_view name) {
      if (!name.empty() && std::ranges::find(all, name) == all.end()) all.push_back(name);
    };
    const auto add_all = [&](const shapes::Shape& shape) {
      add(shape.key);
      add(shape.second_key);
      std::ranges::for_each(shape.optional, add);
    };
    std::ranges::for_each(shapes::table, add_all);
    std::ranges::for_each(shapes::pairs, add_all);
    return all;
  }();
  return names;
}

/// Whether a row may lack its answer. It is then a chat with no assistant turn, or has an empty completion.
/// With `pairs` it has two, and is read as two rows.
enum class Answers { required, optional, pairs };

/// All InputErrors of this class hold the cause alone.
class RowShapes {
 public:
  using Names = std::vector<std::string>;

  /// Takes the items of `ReadOptions::columns`. A mapping leaves only the shapes that use all of it.
  explicit RowShapes(const std::vector<std::string>& mapping = {}, Answers answers = Answers::required)
      : wants_pairs_(answers == Answers::pairs) {
    for (const std::string& item : mapping) mapping_.push_back(parse_mapping(item));
    const auto allow = [&](const shapes::Shape& shape) {
      if (std::ranges::all_of(mapping_, [&](const Mapping& item) { return shape.uses(item.standard); }))
        shapes_.push_back(&shape);
    };
    if (wants_pairs_) {
      std::ranges::for_each(shapes::pairs, allow);
    } else {
      std::ranges::for_each(shapes::table, allow);
    }
    if (answers == Answers::optional) std::ranges::for_each(shapes::unanswered, allow);
    if (shapes_.empty())
      throw InputError(
          cat("--columns ", join(mapping, ","), ": no row shape has all of these; ", known_shapes()));
  }

  std::vector<RowContent> read(const Json& row) const {
    if (!row.is_object()) refuse_field("a row", "a JSON object", row);
    if (mapping_.empty()) {
      if (const shapes::Shape* shape = shape_of_row(row)) return shape->read(row);
    }
    const auto& members = row.get_ref<const Json::object_t&>();
    Names names;
    std::vector<bool> nulls;
    for (const auto& [name, value] : members) {
      names.push_back(name);
      nulls.push_back(value.is_null());
    }
    if (!mapping_.empty() && missing_from(names) == nullptr) {
      Json renamed = Json::object();
      auto member = members.begin();
      for (const std::string_view standard : standard_names(names)) {
        if (!standard.empty() && !member->second.is_null()) renamed[std::string(standard)] = member->second;
        ++member;
      }
      if (const shapes::Shape* shape = shape_of_row(renamed)) return shape->read(renamed);
    }
    throw InputError(why_unknown(names, "keys", nulls));
  }

  /// Reads a row of a table, whose columns have been given their `standard_names`.
  std::vector<RowContent> read_standard(const Json& row) const {
    if (const shapes::Shape* shape = shape_of_row(row)) return shape->read(row);
    Names nulls;
    for (const auto& [name, value] : row.get_ref<const Json::object_t&>())
      if (value.is_null()) nulls.push_back(describe_column(name));
    throw InputError(cat("the row has no value for ", join(nulls)));
  }

  /// What each column is read as. Empty for one that no shape reads.
  std::vector<std::string_view> standard_names(const Names& names) const {
    std::vector<std::string_view> standard(names.size());
    for (std::size_t i = 0; i < names.size(); ++i) {
      for (const std::string_view known : standard_columns())
        if (is_name(names[i], known) && !is_mapped(known)) standard[i] = known;
      for (const Mapping& item : mapping_)
        if (item.matches(names[i])) standard[i] = item.standard;
    }
    return standard;
  }

  /// The first shape that rows with these columns can have, or null.
  const shapes::Shape* shape_of(const Names& names) const {
    if (missing_from(names) != nullptr) return nullptr;
    const auto standard = standard_names(names);
    const auto has = [&](std::string_view key) {
      return key.empty() || std::ranges::find(standard, key) != standard.end();
    };
    for (const shapes::Shape* shape : shapes_)
      if (has(shape->key) && has(shape->second_key)) return shape;
    return nullptr;
  }

  /// The `standard_names` of a table's columns, which must give a shape and leave no doubt.
  std::vector<std::string_view> table_names(const Names& names) const {
    if (shape_of(names) == nullptr) throw InputError(why_unknown(names, "columns"));
    auto standard = standard_names(names);
    for (const std::string_view known : standard_columns())
      if (std::ranges::count(standard, known) > 1)
        throw InputError(cat("more than one column would be read as \"", known, "\"; rename the others"));
    return standard;
  }

 private:
  struct Mapping {
    std::string_view standard;
    std::string source, lower_case_source;

    bool matches(std::string_view name) const { return is_name(name, lower_case_source); }
  };

  Mapping parse_mapping(const std::string& item) const {
    const auto refusal = [&](const auto&... cause) {
      return InputError(cat("--columns ", item, ": ", cause...));
    };
    const std::size_t equals = item.find('=');
    const std::string name = trim_blanks(item.substr(0, equals));
    const std::string source = equals == std::string::npos ? "" : trim_blanks(item.substr(equals + 1));
    if (name.empty() || source.empty()) throw refusal("write it as NAME=COLUMN, such as question=Frage");
    const auto& known = standard_columns();
    const auto standard = std::ranges::find(known, ascii_lower_case(name));
    if (standard == known.end()) {
      if (std::ranges::find(known, ascii_lower_case(source)) != known.end())
        throw refusal("the file's name for the column comes second; did you mean ", source, "=", name, "?");
      throw refusal("no row shape has a column ", describe_column(name), "; did you mean ",
                    nearest_name(name, known), "?");
    }
    if (is_mapped(*standard)) throw refusal("\"", *standard, "\" is mapped twice");
    if (std::ranges::any_of(mapping_, [&](const Mapping& other) { return other.matches(source); }))
      throw refusal(describe_column(source), " is mapped twice");
    return {*standard, source, ascii_lower_case(source)};
  }

  bool is_mapped(std::string_view standard) const {
    return std::ranges::find(mapping_, standard, &Mapping::standard) != mapping_.end();
  }

  const Mapping* missing_from(const Names& names) const {
    for (const Mapping& item : mapping_)
      if (std::ranges::none_of(names, [&](const std::string& name) { return item.matches(name); }))
        return &item;
    return nullptr;
  }

  /// A table with several shapes leaves the cells of the others blank, so a shape with text goes first.
  const shapes::Shape* shape_of_row(const Json& row) const {
    const shapes::Shape* blank = nullptr;
    for (const shapes::Shape* shape : shapes_) {
      const Json* first = find_field(row, shape->key);
      if (first == nullptr) continue;
      const Json* second = shape->second_key.empty() ? first : find_field(row, shape->second_key);
      if (second == nullptr) continue;
      if (is_filled(first) || is_filled(second)) return shape;
      if (blank == nullptr) blank = shape;
    }
    return blank;
  }

  std::string known_shapes() const {
    if (wants_pairs_) return "this objective needs chosen + rejected, beside any prompt";
    Names known;
    for (const shapes::Shape& shape : shapes::table)
      known.push_back(cat(shape.key, shape.second_key.empty() ? "" : " + ", shape.second_key));
    return "the known shapes are " + join(known);
  }

  /// A mapping that would give these columns a shape.
  std::string example_mapping(const Names& names) const {
    const auto standard = standard_names(names);
    Names unused;
    for (std::size_t i = 0; i < names.size() && unused.size() < 2; ++i) {
      const bool needs_escapes = describe_column(names[i]).size() != names[i].size() + 2;
      const bool fits_option = !names[i].empty() && !needs_escapes && names[i].find(',') == std::string::npos;
      if (standard[i].empty() && fits_option && !is_name(names[i], "id")) unused.push_back(names[i]);
    }
    if (unused.empty()) unused.emplace_back("NAME");
    const auto has = [&](std::string_view key) { return std::ranges::find(standard, key) != standard.end(); };
    std::string example =
        unused.size() == 1 ? "text=" + unused[0] : cat("question=", unused[0], ",answer=", unused[1]);
    if (wants_pairs_) example = "chosen=NAME,rejected=NAME";
    for (const shapes::Shape* shape : shapes_) {
      if (shape->second_key.empty() || has(shape->key) == has(shape->second_key)) continue;
      example = cat(has(shape->key) ? shape->second_key : shape->key, "=", unused[0]);
      for (const Mapping& item : mapping_) example += cat(",", item.standard, "=", item.source);
      break;
    }
    return example.find(' ') == std::string::npos ? example : cat("'", example, "'");
  }

  std::string why_unknown(const Names& names, std::string_view noun,
                          const std::vector<bool>& nulls = {}) const {
    constexpr std::size_t most_shown = 24;
    const Names first(names.begin(),
                      names.begin() + static_cast<std::ptrdiff_t>(std::min(names.size(), most_shown)));
    Names shown;
    for (std::size_t i = 0; i < first.size(); ++i)
      shown.push_back(describe_column(first[i]) + (!nulls.empty() && nulls[i] ? " (null)" : ""));
    if (names.size() > most_shown) shown.emplace_back("...");
    const std::string found = shown.empty() ? cat("no ", noun) : cat("the ", noun, " ", join(shown));
    if (const Mapping* missing = missing_from(names)) {
      Names short_names;
      for (const std::string& name : first) short_names.push_back(name.substr(0, 100));
      return cat("--columns names ", describe_column(missing->source), ", but the row has ", found,
                 first.empty() ? ""
                               : cat("; did you mean --columns ", missing->standard, "=",
                                     describe_column(nearest_name(missing->source, short_names)), "?"));
    }
    const auto is_named = [&](std::string_view key) {
      return std::ranges::any_of(names, [&](const std::string& name) { return is_name(name, key); });
    };
    if (!wants_pairs_ && is_named("chosen") && is_named("rejected"))
      return "it has a chosen and a rejected answer; train on both with --objective dpo, or name the one to "
             "imitate, as in --columns completion=chosen";
    return cat("unknown row shape, with ", found, "; ", known_shapes(), "; map other names as in --columns ",
               example_mapping(first));
  }

  bool wants_pairs_;
  std::vector<Mapping> mapping_;
  std::vector<const shapes::Shape*> shapes_;
};

}  // namespace lathe::detail
