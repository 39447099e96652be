// Variables. Loops, macros and captured blocks each open a scope; `if` does not.
#pragma once

#include <string_view>

#include <lathe/text/jinja/arena.hpp>

namespace lathe::detail::jinja {

/// Lives in the Arena, so a macro may outlast the block that defined it.
class Scope {
 public:
  static Scope& open(Arena& arena, const Scope* parent) { return *arena.make(Scope(parent)); }

  /// The innermost value of `name`, or an absent one.
  Value get(Arena& arena, std::string_view name) const {
    for (const Scope* scope = this; scope != nullptr; scope = scope->parent_) {
      const Binding* binding = scope->find(arena, name);
      if (binding != nullptr && !binding->value.is(Kind::absent)) return binding->value;
    }
    return {};
  }

  void set(Arena& arena, std::string_view name, Value value) {
    Binding* binding = find(arena, name);
    if (binding == nullptr) binding = first_ = arena.make(Binding{name, {}, first_});
    binding->value = value;
  }

  /// Forgets every value but keeps its memory, for the next pass of a loop.
  void clear(Arena& arena) {
    for (Binding* binding = first_; binding != nullptr; binding = binding->next) {
      arena.charge();
      binding->value = {};
    }
  }

 private:
  struct Binding {
    std::string_view name;
    Value value;
    Binding* next;
  };

  explicit Scope(const Scope* parent) : parent_(parent) {}

  Binding* find(Arena& arena, std::string_view name) const {
    Binding* binding = first_;
    std::size_t compared = 0;
    for (; binding != nullptr && binding->name != name; binding = binding->next) ++compared;
    arena.charge(compared / 8);
    return binding;
  }

  const Scope* parent_;
  Binding* first_ = nullptr;
};

}  // namespace lathe::detail::jinja
