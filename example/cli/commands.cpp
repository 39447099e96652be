// Results go to standard output, and everything else to standard error.
#include <algorithm>
#include <iostream>

#include <lathe/lathe.hpp>

#include "commands.hpp"
#include "data_view.hpp"
#include "plan_view.hpp"
#include "progress.hpp"
#include "terminal.hpp"

namespace cli {
namespace {

/// What every command that reads a model starts with. It sends the request's messages to `progress`.
struct Session {
  Progress progress;
  lathe::Runtime runtime;

  explicit Session(Request& request) : runtime({.threads = request.threads}) {
    request.options.log = [this](std::string_view message) { progress.say(message); };
    request.options.download_progress = [this](const lathe::DownloadProgress& state) {
      progress.download(state);
    };
  }
};

/// Calls `use(trainer)` with the Trainer that `policies` name.
template <class Use>
void with_trainer(const lathe::PolicyNames& policies, const Request& request, const Use& use) {
  lathe::with_policies(policies, [&]<class D, class P, class Par>(lathe::Triple<D, P, Par>) {
    lathe::Trainer<D, P, Par> trainer(request.options);
    use(trainer);
  });
}

lathe::Dataset open_data(const std::string& path, const Request& request) {
  return lathe::Dataset::open(path, {request.options.skip_bad_rows, request.options.log});
}

lathe::Plan plan_training(const Request& request) {
  const lathe::Planner planner(request.options, request.policies);
  // The data comes first: a bad line is found sooner than a tokenizer is downloaded.
  const lathe::Dataset data = open_data(request.data, request);
  std::optional<lathe::Dataset> held_out;
  if (request.eval_data) held_out = open_data(*request.eval_data, request);
  return planner.training(request.model, request.method, data, held_out);
}

/// Of the choices for `eval` and `generate`, only this one changes the result.
void report_precision(const lathe::Plan& plan, const Request& request) {
  if (plan.fits && plan.precision.value != lathe::fp32::name)
    request.options.log("precision " + plan.precision.value + ": " + plan.precision.reason);
}

void print(const lathe::Json& line) {
  std::cout << line.dump(-1, ' ', /*ensure_ascii=*/false, lathe::Json::error_handler_t::replace) << '\n';
}

void print_preview(const lathe::Preview& preview, const Request& request) {
  constexpr lathe::Index rows_for_people = 3;
  const auto& [examples, codec] = preview;
  const lathe::Index count = std::ssize(examples);
  for (const lathe::Example& row : std::span(examples).first(
           std::min(count, request.rows.value_or(request.json ? count : rows_for_people)))) {
    if (request.json) {
      print({{"input_ids", row.input_ids}, {"labels", row.labels}});
    } else {
      std::cout << "line " << row.line << ": " << row.input_ids.size() << " tokens, " << row.target_count()
                << " trained\n"
                << marked_text(row, codec, is_terminal(STDOUT_FILENO) && std::getenv("NO_COLOR") == nullptr)
                << "\n\n";
    }
  }
  if (request.json) return;

  lathe::Index tokens = 0, trained = 0, longest = 0;
  for (const lathe::Example& row : examples) {
    tokens += std::ssize(row.input_ids);
    trained += row.target_count();
    longest = std::max<lathe::Index>(longest, std::ssize(row.input_ids));
  }
  std::cout << "rows " << count << ", tokens " << tokens << ", trained " << trained
            << " (between ⟦ and ⟧), longest row " << longest << '\n';
}

}  // namespace

void train(Request request) {
  Session session(request);
  // Any Trainer refuses an output folder that is in use, and that should not wait for the plan.
  with_trainer(request.policies, request, [](const auto& /*trainer*/) {});
  const lathe::Plan planned = plan_training(request);
  with_trainer(planned.policies(), request, [&](auto& trainer) {
    auto model = trainer.load(planned);
    trainer.on_step([&](const lathe::StepMetrics& step) { session.progress.step(step); });
    const lathe::TrainResult result = trainer.fit(model, planned);

    if (result.after)
      std::cout << "held-out loss: " << fixed(result.before->loss, 4) << " -> "
                << fixed(result.after->loss, 4) << '\n';
    std::cout << "saved the " << (model.lora() ? "adapter" : "model") << " in "
              << request.options.output_dir.string() << '\n';
  });
}

void plan(Request request) {
  Session session(request);
  const lathe::Plan planned = plan_training(request);
  if (request.json) {
    print(plan_json(planned));
  } else {
    std::cout << printable(describe(planned)) << '\n';
  }
  planned.require_fit();
}

void eval(Request request) {
  Session session(request);
  const lathe::Planner planner(request.options, request.policies);
  const lathe::Plan planned =
      planner.evaluation(request.model, request.method, open_data(request.data, request));
  report_precision(planned, request);
  with_trainer(planned.policies(), request, [&](const auto& trainer) {
    const lathe::Evaluation result = trainer.evaluate(trainer.load(planned), planned);
    if (request.json)
      return print({{"loss", result.loss}, {"perplexity", result.perplexity()}, {"tokens", result.tokens}});
    std::cout << "loss " << fixed(result.loss, 6) << "\nperplexity " << fixed(result.perplexity(), 4)
              << "\ntokens " << result.tokens << '\n';
  });
}

void generate(Request request) {
  lathe::GenerateOptions options{.raw = request.raw};
  options.max_new_tokens = request.max_new_tokens.value_or(options.max_new_tokens);
  if (!request.json) {
    options.on_text = [guards = isatty(STDOUT_FILENO) != 0](std::string_view piece) {
      std::cout << (guards ? printable(piece) : std::string(piece)) << std::flush;
    };
  }
  Session session(request);
  const std::string longest =
      request.system.value_or("") +
      std::ranges::max(request.prompts, {}, [](const std::string& text) { return text.size(); });
  const lathe::Plan planned = lathe::Planner(request.options, request.policies)
                                  .generation(request.model, request.method, longest, options);
  report_precision(planned, request);
  with_trainer(planned.policies(), request, [&](const auto& trainer) {
    const auto model = trainer.load(planned);
    for (const std::string& prompt : request.prompts) {
      const auto turn = [](const char* role, const std::string& text) {
        return lathe::Json{{"role", role}, {"content", text}};
      };
      const lathe::Generation result =
          request.system
              ? model.reply(lathe::Json::array({turn("system", *request.system), turn("user", prompt)}),
                            options)
              : model.generation(prompt, options);
      if (request.json) {
        print({{"text", result.text},
               {"prompt_ids", result.prompt_ids},
               {"ids", result.ids},
               {"stopped", result.stopped}});
      } else {
        std::cout << '\n';
      }
    }
  });
}

void show_data(Request request) {
  if (request.rows && *request.rows < 0) throw lathe::InputError("--rows must be at least 0");
  Session session(request);
  std::optional<lathe::Adapter> adapter;
  if (const auto* given = std::get_if<lathe::Adapter>(&request.method)) adapter = *given;
  with_trainer(request.policies, request, [&](const auto& trainer) {
    print_preview(trainer.preview(request.model, open_data(request.data, request), adapter), request);
  });
}

void devices(Request request) {
  Session session(request);
  const lathe::Machine machine = lathe::this_machine();
  const lathe::Choices choices = lathe::default_choices(machine);
  if (request.json) return print(machine_json(machine, choices));
  std::cout << printable(machine_text(machine, choices));
}

}  // namespace cli
