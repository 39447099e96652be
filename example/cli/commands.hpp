// What the command line asks for, and the commands that do it.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include <lathe/policy/table.hpp>
#include <lathe/train/options.hpp>

namespace cli {

struct Request {
  std::string model;
  lathe::Method method;
  std::string data;
  std::optional<std::string> eval_data;
  lathe::TrainOptions options;

  lathe::PolicyNames policies;
  std::optional<int> threads;

  std::vector<std::string> prompts;
  std::optional<std::string> system;
  std::optional<lathe::Index> max_new_tokens;
  bool raw = false;

  std::optional<lathe::Index> rows;
  bool json = false;
};

void train(Request request);
void plan(Request request);
void eval(Request request);
void generate(Request request);
void show_data(Request request);
void devices(Request request);

}  // namespace cli
