// What `plan` and `devices` print.
#pragma once

#include <sstream>
#include <string>
#include <vector>

#include <lathe/backend/machine.hpp>
#include <lathe/io/json.hpp>
#include <lathe/train/plan.hpp>

namespace cli {

/// Sets `name`, and its entry in "reasons".
template <class Value>
void add_choice(lathe::Json& json, const char* name, const lathe::Choice<Value>& choice) {
  json[name] = choice.value;
  json["reasons"][name] = choice.reason;
}

inline void add_hardware_choices(lathe::Json& json, const lathe::Choices& choices) {
  add_choice(json, "device", choices.device);
  add_choice(json, "precision", choices.precision);
  add_choice(json, "threads", choices.threads);
  if (choices.interleave_memory) add_choice(json, "interleave_memory", *choices.interleave_memory);
}

inline lathe::Json plan_json(const lathe::Plan& plan) {
  const lathe::MemoryEstimate& memory = plan.memory;
  lathe::Json json{{"fits", plan.fits}, {"peak_memory_bytes", memory.peak_bytes()}};
  json["memory"] = {{"weights", memory.weights},
                    {"gradients", memory.gradients},
                    {"optimizer", memory.optimizer},
                    {"activations", memory.activations},
                    {"process", memory.process}};
  add_hardware_choices(json, plan);
  add_choice(json, "parallel", plan.parallel);
  json["world_size"] = plan.world_size;
  json["shard_ranks"] = plan.shard_ranks;
  json["traffic"] = {{"sent_bytes", plan.traffic.sent_bytes},
                     {"between_machines", plan.traffic.between_machines}};
  add_choice(json, "micro_batch_tokens", plan.micro_batch_tokens);
  const auto& [recompute, reason] = plan.recompute;
  add_choice<std::string_view>(json, "recompute",
                               {value_names(recompute).at(static_cast<std::size_t>(recompute)), reason});
  add_choice(json, "max_memory_bytes", plan.max_memory);
  json["remedies"] = plan.remedies();
  return json;
}

inline lathe::Json device_json(const lathe::DeviceInfo& device) {
  lathe::Json json{{"kind", device.kind},
                   {"name", device.name},
                   {"memory_bytes", device.memory_bytes},
                   {"available_memory_bytes", device.available_bytes},
                   {"computes_bf16", device.computes_bf16}};
  if (device.cuda_capability > 0) json["cuda_capability"] = device.cuda_capability / 10.0;
  if (!device.architecture.empty())
    json.update({{"architecture", device.architecture}, {"driver", device.driver}});
  return json;
}

inline lathe::Json machine_json(const lathe::Machine& machine, const lathe::Choices& choices) {
  lathe::Json cpu = device_json(machine.cpu);
  cpu["instruction_set"] = machine.instruction_set;
  cpu["logical_cores"] = machine.logical_cores;
  cpu["physical_cores"] = machine.physical_cores;
  cpu["cpu_quota"] = machine.cpu_quota ? lathe::Json(*machine.cpu_quota) : lathe::Json();
  cpu["numa_nodes"] = machine.numa_nodes;
  lathe::Json json;
  json["devices"].push_back(cpu);
  for (const lathe::DeviceInfo& device : machine.accelerators) json["devices"].push_back(device_json(device));
  add_hardware_choices(json, choices);
  return json;
}

inline std::string machine_text(const lathe::Machine& machine, const lathe::Choices& choices) {
  std::ostringstream text;
  const auto add_device = [&](const lathe::DeviceInfo& device) {
    text << device.kind << ": " << device.name << "\n  memory           "
         << lathe::memory_text(device.memory_bytes) << ", with " << lathe::memory_text(device.available_bytes)
         << " available (" << device.available_reason << ")\n  computes bf16    "
         << (device.computes_bf16 ? "yes" : "no") << '\n';
    if (!device.architecture.empty())
      text << "  architecture     " << device.architecture << "\n  driver           " << device.driver
           << '\n';
  };
  add_device(machine.cpu);
  text << "  instruction set  " << machine.instruction_set << "\n  cores            "
       << machine.physical_cores << " physical, " << machine.logical_cores << " logical\n";
  if (machine.cpu_quota) text << "  CPU quota        " << *machine.cpu_quota << '\n';
  if (!machine.numa_nodes.empty()) text << "  NUMA nodes       " << machine.numa_nodes.size() << '\n';
  for (const lathe::DeviceInfo& device : machine.accelerators) add_device(device);

  text << "auto takes\n  device " << choices.device.value << "\n  precision " << choices.precision.value
       << ": " << choices.precision.reason << "\n  threads " << choices.threads.value << ": "
       << choices.threads.reason << '\n';
  if (const auto& numa = choices.interleave_memory)
    text << (numa->value ? "  interleaved memory: " : "  no interleaved memory: ") << numa->reason << '\n';
  return text.str();
}

}  // namespace cli
