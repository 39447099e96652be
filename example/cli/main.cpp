// The `lathe` command: its flags, and its exit status. It uses the library's public API alone.
#include <algorithm>
#include <array>
#include <csignal>
#include <exception>
#include <initializer_list>
#include <iostream>
#include <new>
#include <string>
#include <vector>

#include "commands.hpp"
#include "flags.hpp"
#include "terminal.hpp"

namespace cli {
namespace {

class CommandLine {
 public:
  CommandLine() {
    app_.set_version_flag("--version", "lathe " LATHE_VERSION);
    app_.get_formatter()->column_width(40);
    app_.require_subcommand(1);
    add_training("train", "Fine-tune a model", train).get_option("--output-dir")->required();
    add_json(add_training("plan", "Print what train would choose, and its peak memory", plan));
    add_eval();
    add_generate();
    add_data();
    add_devices();
  }

  void run(std::vector<std::string> words) {
    if (words.empty())
      throw lathe::InputError(
          "name a command: train, plan, eval, generate, data or devices; see lathe --help");
    if (words.front() == "help")
      words = words.size() > 1 ? std::vector<std::string>{words[1], "--help"}
                               : std::vector<std::string>{"--help"};
    words = normalised(words.front().starts_with('-') ? app_ : command_named(words.front()), words);
    std::ranges::reverse(words);  // as CLI11 wants them
    try {
      app_.parse(words);
    } catch (const CLI::Success& help) {
      app_.exit(help);
    } catch (const CLI::ParseError& error) {
      throw lathe::InputError(error.what());
    }
  }

 private:
  const CLI::App& command_named(const std::string& word) const {
    std::vector<std::string> names;
    for (const CLI::App* command : app_.get_subcommands({})) {
      if (command->get_name() == word) return *command;
      names.push_back(command->get_name());
    }
    throw lathe::InputError("unknown command '" + word + "'; did you mean " +
                            lathe::nearest_name(word, names) + "?");
  }

  CLI::App& add_command(const char* name, const char* help, void (*action)(Request)) {
    CLI::App& command = *app_.add_subcommand(name, help);
    add_setting(command, "model", request_.model, "A model's folder, or its name on the Hugging Face Hub")
        ->required();
    add_setting(command, "adapter", adapter_, "A PEFT LoRA adapter's folder or Hub name");
    command.callback([this, action, &command] {
      if (adapter_) {
        request_.method = lathe::Adapter{.name = *adapter_, .quantization = quantization_};
      } else if (quantization_) {
        request_.method = lathe::Quantized{*quantization_};
      }
      if (command.get_option_no_throw("--method") != nullptr) choose_method(command);
      action(request_);
    });
    return command;
  }

  void add_data_file(CLI::App& command) {
    add_setting(command, "data", request_.data, "Rows as JSON Lines or a JSON array")->required();
  }

  void add_train_options(CLI::App& command, std::initializer_list<std::string_view> only = {}) {
    lathe::for_each_option(request_.options, [&](std::string_view name, auto& value, std::string_view help) {
      if (only.size() > 0 && std::ranges::count(only, name) == 0) return;
      lathe::TrainOptions& options = request_.options;
      if (name == "micro_batch_tokens") return add_automatic(command, name, options.micro_batch_tokens, help);
      if (name == "recompute") return add_automatic(command, name, options.recompute, help);
      if (name == "max_memory") return add_size(command, name, options.max_memory, help);
      add_setting(command, name, value, help);
    });
  }

  void add_json(CLI::App& command) { add_setting(command, "json", request_.json, "Print one JSON object"); }

  void add_hardware(CLI::App& command) {
    add_setting(command, "quantization", quantization_, "Hold the frozen linear layers in four bits");
    add_setting(command, "device", request_.policies.device, "auto or cpu");
    add_setting(command, "precision", request_.policies.precision, "auto, fp32, bf16 or fp16");
    add_setting(command, "parallel", request_.policies.parallelism, "auto or single");
    add_automatic(command, "threads", request_.threads, "CPU threads (default: one for each physical core)");
  }

  CLI::App& add_training(const char* command_name, const char* summary, void (*action)(Request)) {
    CLI::App& command = add_command(command_name, summary, action);
    add_data_file(command);
    add_setting(command, "eval-data", request_.eval_data, "Rows to evaluate on, before and after");
    add_setting(
        command, "method", method_,
        "full, lora or qlora (default: qlora with --quantization, lora with an adapter or a LoRA option, "
        "else full)");
    add_setting(command, "optim", optimizer_, "The optimizer");
    add_train_options(command);
    lathe::for_each_option(lora_, [&](std::string_view name, auto& value, std::string_view help) {
      add_setting(command, name, value, help)->group("LoRA");
    });
    add_hardware(command);
    return command;
  }

  void choose_method(const CLI::App& command) {
    index_among(std::array{"adamw", "adamw_torch", "adamw_torch_fused"}, "--optim", optimizer_);
    if (method_) index_among(std::array{"full", "lora", "qlora"}, "--method", *method_);
    if (method_ == "full" && adapter_)
      throw lathe::InputError("--adapter trains on with LoRA, so it cannot go with --method full");
    if (quantization_ && method_ && method_ != "qlora")
      throw lathe::InputError("--quantization has no effect with --method " + *method_ +
                              "; use --method qlora");
    lora_.quantization =
        method_ == "qlora" ? quantization_.value_or(lathe::Quantization::nf4) : quantization_;

    auto* const adapter = std::get_if<lathe::Adapter>(&request_.method);
    if (adapter != nullptr) adapter->quantization = lora_.quantization;
    const auto given = command.get_options(
        [](const CLI::Option* flag) { return flag->get_group() == "LoRA" && flag->count() > 0; });
    for (const CLI::Option* flag : given) {
      if (method_ == "full") throw lathe::InputError(flag->get_name() + " has no effect with --method full");
      if (adapter == nullptr) continue;
      if (flag->get_name() != "--lora-dropout")
        throw lathe::InputError(flag->get_name() + " has no effect with --adapter, which has its own");
      adapter->dropout = lora_.dropout;
    }
    if (adapter == nullptr && (method_ == "lora" || lora_.quantization || !given.empty()))
      request_.method = lora_;
  }

  void add_eval() {
    CLI::App& command = add_command("eval", "Print a model's loss and perplexity on some rows", eval);
    add_data_file(command);
    add_train_options(command, {"max_length", "skip_bad_rows", "micro_batch_tokens", "max_memory"});
    add_setting(command, "per-device-eval-batch-size", request_.options.per_device_eval_batch_size,
                "The most rows in one pass (default: 8)");
    add_json(command);
    add_hardware(command);
  }

  void add_generate() {
    CLI::App& command = add_command("generate", "Stream a model's greedy reply", generate);
    command
        .add_option("--prompt", request_.prompts, "The user's turn, or a text to continue; may be repeated")
        ->required()
        ->allow_extra_args(false);
    add_setting(command, "system", request_.system, "A system turn before the prompt");
    add_setting(command, "max-new-tokens", request_.max_new_tokens, "The longest reply (default: 256)");
    add_setting(command, "raw", request_.raw, "Continue the prompt as it is, with no chat template")
        ->excludes("--system");
    add_setting(command, "json", request_.json,
                "Print a JSON line with the text and the ids for each prompt");
    add_train_options(command, {"max_memory"});
    add_hardware(command);
  }

  void add_data() {
    CLI::App& command = add_command("data", "Show which tokens are trained", show_data);
    add_data_file(command);
    add_train_options(command, {"max_length", "skip_bad_rows"});
    add_setting(command, "rows", request_.rows, "How many rows to show (default: 3, or all with --jsonl)");
    add_setting(command, "jsonl", request_.json, "Print each row's input_ids and labels");
  }

  void add_devices() {
    CLI::App& command = *app_.add_subcommand("devices", "Report the hardware, and what auto would take");
    add_json(command);
    command.callback([this] { devices(request_); });
  }

  CLI::App app_{"Trains and fine-tunes language models. Options may be spelt with dashes or underscores.",
                "lathe"};
  Request request_;
  lathe::Lora lora_;
  std::optional<std::string> adapter_, method_;
  std::optional<lathe::Quantization> quantization_;
  std::string optimizer_ = "adamw";
};

int fail(int status, const char* message) {
  std::cerr << "lathe: " << printable(message) << '\n';
  return status;
}

}  // namespace
}  // namespace cli

int main(int argc, char** argv) try {
  std::signal(SIGXFSZ, SIG_IGN);  // a write past `ulimit -f` then fails with a message
  cli::CommandLine().run({argv + 1, argv + argc});
  return std::cout.flush() ? 0 : cli::fail(1, "cannot write to standard output");
} catch (const lathe::InputError& error) {
  return cli::fail(2, error.what());
} catch (const std::bad_alloc&) {
  return cli::fail(1, "out of memory");
} catch (const std::exception& error) {
  return cli::fail(1, error.what());
}
