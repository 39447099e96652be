// A Python object as a template sees it. A Value owns nothing: it points into the template, the
// caller's JSON or the Arena of one rendering, so copies are free and cycles cannot leak.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include <lathe/text/jinja/limits.hpp>

namespace lathe::detail::jinja {

enum class Kind : std::uint8_t {
  absent,     // an argument not passed, a variable not set; never seen by a template
  undefined,  // text(): the name that was missing
  none,
  boolean,
  integer,
  huge_integer,  // from JSON, 2^63 or more: prints exactly, computes as a float
  real,
  string,
  markup,  // a string marked safe: text added to it is HTML-escaped
  list,
  tuple,
  dict,  // items(): key, value, key, value, ...
  dict_keys,
  dict_values,
  dict_items,
  generator,
  attributes,  // namespace()
  loop,
  macro,
  function,
};

class Value;
using Values = std::span<const Value>;

class Value {
 public:
  constexpr Value() = default;

  static Value undefined(std::string_view name) { return {Kind::undefined, name.data(), name.size()}; }
  static Value none() { return {Kind::none, 0}; }
  static Value boolean(bool truth) { return {Kind::boolean, truth ? 1 : 0}; }
  static Value integer(std::int64_t number) { return {Kind::integer, number}; }
  static Value huge_integer(std::uint64_t number) {
    return {Kind::huge_integer, static_cast<std::int64_t>(number)};
  }
  static Value real(double number) {
    Value value(Kind::real, 0);
    value.real_ = number;
    return value;
  }
  static Value string(std::string_view text) { return {Kind::string, text.data(), text.size()}; }
  static Value sequence(Kind kind, Values items) { return {kind, items.data(), items.size()}; }
  static Value object(Kind kind, void* object) { return {kind, object, 0}; }

  Kind kind() const { return kind_; }
  bool is(Kind kind) const { return kind_ == kind; }
  bool is_integer() const { return is(Kind::integer) || is(Kind::boolean); }
  bool is_number() const { return kind_ >= Kind::boolean && kind_ <= Kind::real; }
  bool is_string() const { return is(Kind::string) || is(Kind::markup); }
  bool is_array() const { return is(Kind::list) || is(Kind::tuple); }
  bool has_items() const { return kind_ >= Kind::list && kind_ <= Kind::dict_items; }
  /// Neither left out nor None: how Python marks an optional argument as given.
  bool is_given() const { return !is(Kind::absent) && !is(Kind::none); }

  /// The same contents as another kind with the same layout.
  Value as(Kind kind) const {
    Value value = *this;
    value.kind_ = kind;
    return value;
  }

  std::int64_t integer() const {
    if (!is_integer()) fail_type("an integer");
    return integer_;
  }

  std::uint64_t huge_integer() const { return static_cast<std::uint64_t>(integer_); }

  double real() const {
    if (!is_number()) fail_type("a number");
    if (is(Kind::huge_integer)) return static_cast<double>(huge_integer());
    return is(Kind::real) ? real_ : static_cast<double>(integer_);
  }

  std::string_view text() const {
    if (!is_string()) fail_type("a string");
    return characters();
  }

  Values items() const {
    if (!has_items()) fail_type("a list");
    return {static_cast<const Value*>(pointer_), size_};
  }

  template <class Object>
  Object& object() const {
    return *static_cast<Object*>(const_cast<void*>(pointer_));
  }

  bool truthy() const {
    if (kind_ <= Kind::none) return false;
    if (is_number()) return real() != 0;
    return kind_ >= Kind::generator || size_ != 0;
  }

  std::string_view type_name() const {
    static constexpr const char* names[] = {
        "nothing",    "Undefined", "NoneType",  "bool",        "int",   "int",       "float",
        "str",        "Markup",    "list",      "tuple",       "dict",  "dict_keys", "dict_values",
        "dict_items", "generator", "Namespace", "LoopContext", "Macro", "function"};
    return names[static_cast<std::size_t>(kind_)];
  }

  void require_defined() const {
    if (is(Kind::undefined)) fail_type("");
  }

  [[noreturn]] void fail_type(std::string_view wanted) const {
    if (is(Kind::undefined)) fail({"'", characters().substr(0, max_name_bytes), "' is undefined"});
    fail({"expected ", wanted, ", got ", type_name()});
  }

 private:
  Value(Kind kind, std::int64_t number) : kind_(kind), integer_(number) {}
  Value(Kind kind, const void* pointer, std::size_t size)
      : kind_(kind), size_(static_cast<std::uint32_t>(size)), pointer_(pointer) {}

  std::string_view characters() const { return {static_cast<const char*>(pointer_), size_}; }

  Kind kind_ = Kind::absent;
  std::uint32_t size_ = 0;
  union {
    std::int64_t integer_ = 0;
    double real_;
    const void* pointer_;
  };
};

/// What `map`, `select` and their like return: always true, and good for one pass.
struct Generator {
  Values rest;
};

}  // namespace lathe::detail::jinja
