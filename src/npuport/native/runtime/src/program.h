// Runs a stage's prologue or epilogue.
#pragma once

#include "manifest.h"
#include "steps.h"

namespace npuport {

// Tensors are in the order of the program's wires.
inline std::vector<Tensor> run_program(const Program& program, const std::vector<Tensor>& inputs) {
  Tensors tensors = program.constants;
  for (size_t at = 0; at < inputs.size(); ++at) tensors.insert_or_assign(program.inputs[at].engine.name, inputs[at]);
  // These chips have little memory, so each tensor is freed after its last use.
  std::map<std::string_view, size_t> uses;
  for (const Step& step : program.steps) {
    for (const std::string& name : step.inputs) ++uses[name];
  }
  for (const Wire& wire : program.outputs) ++uses[wire.engine.name];
  for (const Step& step : program.steps) {
    std::vector<Tensor> operands;
    for (const std::string& name : step.inputs) {
      operands.push_back(tensors.at(name));
      if (--uses[name] == 0) tensors.erase(name);
    }
    tensors.insert_or_assign(step.output, find_kernel(step.op)(step.attributes, operands));
  }
  std::vector<Tensor> results;
  // A result may be a view of a constant, or of memory that the caller refills.
  for (const Wire& wire : program.outputs) results.push_back(tensors.at(wire.engine.name).copy());
  return results;
}

}  // namespace npuport
