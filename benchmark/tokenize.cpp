// Times Tokenizer::encode_batch, for tokenize_peer.py. OMP_NUM_THREADS sets the threads.
// Usage: lathe_tokenize TOKENIZER_JSON TEXTS_JSON, where the second file holds a list of strings.
#include <chrono>
#include <cstdint>
#include <ctime>
#include <exception>
#include <iostream>
#include <string>
#include <vector>

#include <lathe/io/json.hpp>
#include <lathe/text/tokenizer.hpp>

int main(int argc, char** argv) try {
  if (argc != 3) throw lathe::InputError("usage: lathe_tokenize TOKENIZER_JSON TEXTS_JSON");
  const auto tokenizer = lathe::Tokenizer::open(argv[1]);
  const auto texts = lathe::read_json(argv[2]).get<std::vector<std::string>>();

  const auto start = std::chrono::steady_clock::now();
  const std::clock_t cpu_start = std::clock();
  const auto rows = tokenizer.encode_batch(texts);
  const double cpu_seconds = static_cast<double>(std::clock() - cpu_start) / CLOCKS_PER_SEC;
  const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;

  std::uint32_t checksum = 0;
  for (const auto& row : rows) {
    for (const lathe::TokenId id : row) checksum = checksum * 1'000'003 + static_cast<std::uint32_t>(id);
  }
  std::cout << lathe::Json{{"seconds", seconds.count()}, {"cpu_seconds", cpu_seconds}, {"checksum", checksum}}
            << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
