// Python's arithmetic and comparison operators.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include <lathe/text/jinja/format.hpp>
#include <lathe/text/jinja/sequences.hpp>

namespace lathe::detail::jinja {

enum class Arithmetic { add, subtract, multiply, divide, floor_divide, modulo, power };
inline constexpr std::string_view arithmetic_symbols[] = {"+", "-", "*", "/", "//", "%", "**"};

enum class Relation { equal, unequal, less, at_most, greater, at_least, in, not_in };
inline constexpr std::string_view relation_symbols[] = {"==", "!=", "<", "<=", ">", ">=", "in"};

inline std::int64_t integer_power(std::int64_t base, std::int64_t exponent) {
  std::int64_t result = 1;
  for (; exponent > 0; exponent /= 2) {
    if (exponent % 2 == 1 && __builtin_mul_overflow(result, base, &result)) fail_overflow();
    if (exponent > 1 && __builtin_mul_overflow(base, base, &base)) fail_overflow();
  }
  return result;
}

inline std::int64_t compute_integers(Arithmetic op, std::int64_t a, std::int64_t b) {
  if (op == Arithmetic::power) return integer_power(a, b);
  if (op == Arithmetic::modulo || op == Arithmetic::floor_divide) {
    // The most negative integer over -1 would trap.
    if (b == -1) return op == Arithmetic::modulo ? 0 : compute_integers(Arithmetic::subtract, 0, a);
    const bool round_down = a % b != 0 && (a < 0) != (b < 0);
    return op == Arithmetic::modulo ? a % b + (round_down ? b : 0) : a / b - (round_down ? 1 : 0);
  }
  std::int64_t result = 0;
  const bool overflow = op == Arithmetic::add        ? __builtin_add_overflow(a, b, &result)
                        : op == Arithmetic::subtract ? __builtin_sub_overflow(a, b, &result)
                                                     : __builtin_mul_overflow(a, b, &result);
  if (overflow) fail_overflow();
  return result;
}

inline double compute_reals(Arithmetic op, double a, double b) {
  switch (op) {
    case Arithmetic::add:
      return a + b;
    case Arithmetic::subtract:
      return a - b;
    case Arithmetic::multiply:
      return a * b;
    case Arithmetic::divide:
      return a / b;
    case Arithmetic::power:
      return std::pow(a, b);
    default:
      break;
  }
  double remainder = std::fmod(a, b);
  if (remainder != 0 && (remainder < 0) != (b < 0)) remainder += b;
  return op == Arithmetic::modulo ? std::copysign(remainder, b) : std::round((a - remainder) / b);
}

inline Value repeat(Arena& arena, Value sequence, std::int64_t times) {
  if (sequence.is_string()) return TextBuilder(arena).repeat(sequence.text(), times).value();
  ListBuilder items(arena);
  for (; times > 0 && sequence.truthy(); --times) {
    for (const Value item : sequence.items()) items.add(item);
  }
  return items.value(sequence.kind());
}

inline Value compute(Arena& arena, Arithmetic op, Value left, Value right) {
  if (left.is_number() && right.is_number()) {
    const bool divides = op >= Arithmetic::divide && op <= Arithmetic::modulo;
    if (divides && !right.truthy()) fail({"division by zero"});
    const bool fractional = op == Arithmetic::divide || (op == Arithmetic::power && right.real() < 0);
    if (left.is_integer() && right.is_integer() && !fractional) {
      return Value::integer(compute_integers(op, left.integer(), right.integer()));
    }
    if (op > Arithmetic::divide) arena.charge(4 * conversion_steps);  // fmod works a bit at a time
    return Value::real(compute_reals(op, left.real(), right.real()));
  }
  if (op == Arithmetic::add && left.is_string() && right.is_string()) {
    if (left.is(Kind::string) && right.is(Kind::string)) return arena.concatenate(left.text(), right.text());
    return arena.concatenate(escape_html(arena, left).text(), escape_html(arena, right).text())
        .as(Kind::markup);
  }
  if (op == Arithmetic::add && left.is_array() && left.kind() == right.kind()) {
    return arena.concatenate(left.kind(), left.items(), right.items());
  }
  if (op == Arithmetic::multiply && (left.is_integer() || right.is_integer())) {
    const Value sequence = left.is_integer() ? right : left, times = left.is_integer() ? left : right;
    if (sequence.is_string() || sequence.is_array()) return repeat(arena, sequence, times.integer());
  }
  if (op == Arithmetic::modulo && left.is_string()) return format_percent(arena, left.text(), right);
  fail_operands(arithmetic_symbols[static_cast<std::size_t>(op)], left, right);
}

inline Value negate(Arena& arena, Value number) {
  return number.is_integer() ? compute(arena, Arithmetic::subtract, Value::integer(0), number)
                             : Value::real(-number.real());
}

inline bool holds(Arena& arena, Relation relation, Value left, Value right) {
  switch (relation) {
    case Relation::equal:
      return equal(arena, left, right);
    case Relation::unequal:
      return !equal(arena, left, right);
    case Relation::less:
      return less(arena, left, right);
    case Relation::at_most:
      return less(arena, left, right) || equal(arena, left, right);
    case Relation::greater:
      return less(arena, right, left);
    case Relation::at_least:
      return less(arena, right, left) || equal(arena, left, right);
    case Relation::in:
      return contains(arena, right, left);
    case Relation::not_in:
      break;
  }
  return !contains(arena, right, left);
}

}  // namespace lathe::detail::jinja
