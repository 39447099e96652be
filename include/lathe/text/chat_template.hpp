// A model's chat template: Jinja, rendered as transformers renders it. See docs/templates.md.
#pragma once

#include <chrono>
#include <ctime>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <lathe/core/error.hpp>
#include <lathe/io/json.hpp>
#include <lathe/text/jinja/interpreter.hpp>
#include <lathe/text/jinja/parser.hpp>
#include <lathe/text/span.hpp>

namespace lathe {

struct RenderOptions {
  /// What `strftime_now` reports, read as UTC. If unset, it reports the local time.
  std::optional<std::chrono::system_clock::time_point> now{};
};

struct Rendering {
  std::string text{};
  /// The parts of `text` that {% generation %} blocks wrote, in the order of their ends.
  std::vector<ByteSpan> generation_spans{};
  /// The work that it took, in the unit of docs/limits.md.
  std::size_t steps = 0;
};

/// Cheap to copy, and safe to render from several threads at once.
class ChatTemplate {
 public:
  /// Throws InputError, with the name and the line, if the source is not a template that can be run.
  ChatTemplate(std::string source, std::string name_for_errors) {
    auto state = std::make_shared<State>();
    state->source = std::move(source);
    state->name = std::move(name_for_errors);
    int line = 1;
    try {
      state->program = detail::jinja::Parser::parse(state->source, state->arena, line);
    } catch (const InputError& cause) {
      state->refuse(line, cause);
    }
    state_ = std::move(state);
  }

  const std::string& source() const { return state_->source; }

  /// Whether the template has a {% generation %} block.
  bool marks_generation() const { return state_->program.marks_generation; }

  /// `variables` is an object: messages, tools, add_generation_prompt, bos_token and so on.
  /// Throws InputError, with the name and the line, if the template fails or calls `raise_exception`.
  Rendering render(const Json& variables, const RenderOptions& options = {}) const {
    namespace jinja = detail::jinja;
    int line = 1;
    try {
      if (!variables.is_object()) jinja::fail({"the variables must be a JSON object"});
      jinja::Arena arena;
      jinja::Output output(arena);
      jinja::Interpreter(arena, jinja::from_json(arena, variables), calendar_time(options), line)
          .render(*state_->program.root, output);
      return {output.text.release(), std::move(output.spans), arena.steps()};
    } catch (const InputError& cause) {
      state_->refuse(line, cause);
    }
  }

 private:
  struct State {
    std::string source;
    std::string name;
    detail::jinja::Arena arena;  // holds the program
    detail::jinja::Program program;

    [[noreturn]] void refuse(int line, const InputError& cause) const {
      const std::string message = detail::cat(name, ", line ", line, ": ", cause.what());
      if (dynamic_cast<const detail::jinja::LimitError*>(&cause) != nullptr)
        throw detail::jinja::LimitError(message);
      throw InputError(message);
    }
  };

  static std::tm calendar_time(const RenderOptions& options) {
    const std::time_t seconds =
        options.now ? std::chrono::system_clock::to_time_t(*options.now) : std::time(nullptr);
    std::tm calendar{};
    (options.now ? gmtime_r : localtime_r)(&seconds, &calendar);
    return calendar;
  }

  std::shared_ptr<const State> state_;
};

}  // namespace lathe
