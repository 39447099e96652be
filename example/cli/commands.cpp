// Results go to standard output, and everything else to standard error.
#include <algorithm>
#include <iostream>

#include <lathe/lathe.hpp>

#include "commands.hpp"
#include "data_view.hpp"
#include "progress.hpp"
#include "terminal.hpp"

namespace cli {
namespace {

/// Calls `use(trainer, progress)` with the Trainer that the request's device and precision name.
template <class Use>
void with_trainer(Request& request, const Use& use) {
  Progress progress;
  request.options.log = [&](std::string_view message) { progress.say(message); };
  request.options.download_progress = [&](const lathe::DownloadProgress& state) { progress.download(state); };
  lathe::with_policies(request.policies, [&]<class D, class P, class Par>(lathe::Triple<D, P, Par>) {
    const lathe::Runtime runtime({.threads = request.threads});
    lathe::Trainer<D, P, Par> trainer(request.options);
    use(trainer, progress);
  });
}

template <class Trainer>
auto load(const Trainer& trainer, const Request& request) {
  if (request.adapter) return trainer.load(request.model, *request.adapter);
  return request.lora ? trainer.load(request.model, *request.lora) : trainer.load(request.model);
}

lathe::Dataset open_data(const std::string& path, const Request& request) {
  return lathe::Dataset::open(path, {request.options.skip_bad_rows, request.options.log});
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
  with_trainer(request, [&](auto& trainer, Progress& progress) {
    // The data comes first: a bad line is found sooner than a model is downloaded.
    const lathe::Dataset data = open_data(request.data, request);
    std::optional<lathe::Dataset> held_out;
    if (request.eval_data) held_out = open_data(*request.eval_data, request);
    auto model = load(trainer, request);
    trainer.on_step([&](const lathe::StepMetrics& step) { progress.step(step); });
    const lathe::TrainResult result = trainer.fit(model, data, held_out);

    if (result.after)
      std::cout << "held-out loss: " << fixed(result.before->loss, 4) << " -> "
                << fixed(result.after->loss, 4) << '\n';
    std::cout << "saved the " << (model.lora() ? "adapter" : "model") << " in "
              << request.options.output_dir.string() << '\n';
  });
}

void eval(Request request) {
  with_trainer(request, [&](const auto& trainer, Progress& /*progress*/) {
    const lathe::Dataset data = open_data(request.data, request);
    const lathe::Evaluation result = trainer.evaluate(load(trainer, request), data);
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
  with_trainer(request, [&](const auto& trainer, Progress& /*progress*/) {
    const auto model = load(trainer, request);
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
  with_trainer(request, [&](const auto& trainer, Progress& /*progress*/) {
    print_preview(trainer.preview(request.model, open_data(request.data, request), request.adapter), request);
  });
}

}  // namespace cli
