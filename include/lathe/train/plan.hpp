// A run that is settled but not started: its choices, its planned memory, and its tokenised rows.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <lathe/data/examples.hpp>
#include <lathe/data/questions.hpp>
#include <lathe/data/sampler.hpp>
#include <lathe/policy/table.hpp>
#include <lathe/train/choices.hpp>
#include <lathe/train/detail/model_files.hpp>

namespace lathe {

namespace detail {

struct ModelSource {
  ModelFiles files;
  std::optional<Lora> new_lora{};
};

struct TokenizedRows {
  Examples trained{}, evaluated{};
  Index max_length = 0;              // that they were cut to
  std::optional<Sampler> sampler{};  // of the trained ones; packing them is too slow to do twice
};

template <class Meta>
class BasicPlanner;
template <class B>
class BasicTrainer;

}  // namespace detail

/// Comes from a Planner, and goes to a Trainer with the same options. It is cheap to copy.
class Plan : public Choices {
 public:
  /// For `with_policies`.
  PolicyNames policies() const { return {device.value, precision.value, parallel.value}; }

  /// If it does not fit: flags that were checked to make it fit, each with the peak that they give.
  const std::vector<std::string>& remedies() const { return remedies_; }

  /// The prompts of a plan from `Planner::answering`, with their answers.
  const std::vector<Question>& questions() const { return *questions_; }

  /// Throws an InputError that names the remedies.
  void require_fit() const {
    if (fits) return;
    throw InputError(detail::cat(
        "not enough memory: this needs ", memory_text(memory.peak_bytes()), " and a small margin, but has ",
        memory_text(max_memory.value), " (", max_memory.reason, "); ",
        remedies_.empty() ? "no setting makes it fit, so take a smaller model"
                          : "it would fit with " + detail::join(remedies_, ", or ")));
  }

 private:
  template <class>
  friend class detail::BasicPlanner;
  template <class>
  friend class detail::BasicTrainer;

  explicit Plan(Choices choices) : Choices(std::move(choices)) {}

  std::vector<std::string> remedies_;
  std::shared_ptr<const detail::ModelSource> source_;
  std::shared_ptr<const detail::TokenizedRows> rows_;
  std::shared_ptr<const std::vector<Question>> questions_ = std::make_shared<const std::vector<Question>>();
};

}  // namespace lathe
