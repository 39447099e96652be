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
    add_train();
    add_eval();
    add_generate();
    add_data();
  }

  void run(std::vector<std::string> words) {
    if (words.empty())
      throw lathe::InputError("name a command: train, eval, generate or data; see lathe --help");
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
      if (adapter_) request_.adapter = lathe::Adapter{*adapter_};
      if (command.get_name() == "train") choose_method(command);
      action(request_);
    });
    return command;
  }

  void add_data_file(CLI::App& command) {
    add_setting(command, "data", request_.data, "Rows as JSON Lines or a JSON array")->required();
  }

  void add_train_options(CLI::App& command, std::initializer_list<std::string_view> only = {}) {
    lathe::for_each_option(request_.options, [&](std::string_view name, auto& value, std::string_view help) {
      if (only.size() == 0 || std::ranges::count(only, name) > 0) add_setting(command, name, value, help);
    });
  }

  void add_hardware(CLI::App& command) {
    add_setting(command, "device", request_.policies.device, "auto or cpu");
    add_setting(command, "precision", request_.policies.precision, "auto or fp32");
    add_setting(command, "parallel", request_.policies.parallelism, "auto or single");
    add_setting(command, "threads", request_.threads, "CPU threads (default: one for each processor)");
  }

  void add_train() {
    CLI::App& command = add_command("train", "Fine-tune a model", train);
    add_data_file(command);
    add_setting(command, "eval-data", request_.eval_data, "Rows to evaluate on, before and after");
    add_setting(command, "method", method_,
                "full or lora (default: lora with an adapter or a LoRA option, else full)");
    add_setting(command, "optim", optimizer_, "The optimizer");
    add_train_options(command);
    command.get_option("--output-dir")->required();
    lathe::for_each_option(lora_, [&](std::string_view name, auto& value, std::string_view help) {
      add_setting(command, name, value, help)->group("LoRA");
    });
    add_hardware(command);
  }

  void choose_method(const CLI::App& command) {
    index_among(std::array{"adamw", "adamw_torch", "adamw_torch_fused"}, "--optim", optimizer_);
    if (method_) index_among(std::array{"full", "lora"}, "--method", *method_);
    if (method_ == "full" && adapter_)
      throw lathe::InputError("--adapter trains on with LoRA, so it cannot go with --method full");

    const auto given = command.get_options(
        [](const CLI::Option* flag) { return flag->get_group() == "LoRA" && flag->count() > 0; });
    for (const CLI::Option* flag : given) {
      if (method_ == "full") throw lathe::InputError(flag->get_name() + " has no effect with --method full");
      if (!adapter_) continue;
      if (flag->get_name() != "--lora-dropout")
        throw lathe::InputError(flag->get_name() + " has no effect with --adapter, which has its own");
      request_.adapter->dropout = lora_.dropout;
    }
    if (!adapter_ && (method_ == "lora" || !given.empty())) request_.lora = lora_;
  }

  void add_eval() {
    CLI::App& command = add_command("eval", "Print a model's loss and perplexity on some rows", eval);
    add_data_file(command);
    add_train_options(command, {"max_length", "skip_bad_rows"});
    add_setting(command, "per-device-eval-batch-size", request_.options.per_device_eval_batch_size,
                "Rows in one pass (default: 8)");
    add_setting(command, "json", request_.json, "Print one JSON object");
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
    add_hardware(command);
  }

  void add_data() {
    CLI::App& command = add_command("data", "Show which tokens are trained", show_data);
    add_data_file(command);
    add_train_options(command, {"max_length", "skip_bad_rows"});
    add_setting(command, "rows", request_.rows, "How many rows to show (default: 3, or all with --jsonl)");
    add_setting(command, "jsonl", request_.json, "Print each row's input_ids and labels");
  }

  CLI::App app_{"Trains and fine-tunes language models. Options may be spelt with dashes or underscores.",
                "lathe"};
  Request request_;
  lathe::Lora lora_;
  std::optional<std::string> adapter_, method_;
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
