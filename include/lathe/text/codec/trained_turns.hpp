// Which turns of a chat count in the loss.
#pragma once

#include <algorithm>
#include <cstddef>
#include <vector>

#include <lathe/io/json.hpp>
#include <lathe/text/codec/conversation.hpp>
#include <lathe/text/train_on.hpp>

namespace lathe::detail {

struct TrainedTurns {
  std::size_t prompt_turns = 0;  ///< leading turns that are context, even the assistant's
  TrainOn train_on = TrainOn::assistant;
  /// InstructLab's: with `TrainOn::assistant`, also the text of every turn but the system's. A turn with the
  /// role "pretraining" implies it.
  bool unmask = false;
};

/// For each of the standard `messages`, whether it is trained.
inline std::vector<bool> choose_turns(const Json& messages, const TrainedTurns& turns) {
  std::vector<bool> chosen(messages.size(), turns.train_on == TrainOn::all);
  if (turns.train_on == TrainOn::all) return chosen;
  const bool unmask =
      turns.train_on == TrainOn::assistant && (turns.unmask || has_pretraining_turn(messages));
  for (std::size_t i = messages.size(); i-- > (unmask ? 0 : turns.prompt_turns);) {
    const Json& message = messages[i];
    if (const Json* weight = find_field(message, "weight"); weight != nullptr && *weight == 0) continue;
    chosen[i] = unmask ? message["role"] != "system" : is_assistant(message) || is_pretraining(message);
    if (chosen[i] && turns.train_on == TrainOn::last) break;
  }
  return chosen;
}

/// `chat` holds standard "messages". A template may still leave that turn out.
inline bool has_trained_turn(const Json& chat, const TrainedTurns& turns) {
  const std::vector<bool> chosen = choose_turns(chat["messages"], turns);
  return std::find(chosen.begin(), chosen.end(), true) != chosen.end();
}

}  // namespace lathe::detail
