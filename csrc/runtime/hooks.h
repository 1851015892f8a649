// How tests and sweeps steer the runtime, for the whole process. All are off by default.
#pragma once

#include <c10/util/FunctionRef.h>

#include <optional>

#include "runtime/kernel.h"
#include "runtime/launch_record.h"
#include "runtime/profile_record.h"
#include "runtime/target.h"

namespace gems::runtime {

// Shows `hook` every launch, on any thread. With `multiprocessors` above 0, CPU tensors take the
// GPU path of the device described, and running their launches is the hook's job. An empty hook
// ends both. `warps` and `programs` are the most that one multiprocessor holds. Its clocks and
// cache are an H200's.
void set_hook(Hook hook, int multiprocessors, int arch, int shared_bytes, int warps, int programs);

// The device that CPU tensors stand for.
std::optional<Target> emulated_target();

// Shows the hook a launch. True if the target is emulated, so that there is no more to do.
bool run_hook(const Target& target, c10::function_ref<Launch()> launch);

// Makes plans take this variant wherever its guards hold; "" for none. `programs_per_sm` above 0
// replaces the figure by which plans divide work among programs.
void force(const std::string& symbol, int programs_per_sm);
const Program* forced_program();
int forced_programs_per_sm();

// Makes every choice that has a candidate of this label take it; "" for none.
void force_candidate(const std::string& label);
const std::string& forced_label();

// Makes every target price by this profile, as if it were the GPU described; "" for none.
void force_profile(const std::string& text, const Facts& gpu);
const Profile* forced_profile();

// It changes whenever a hook does, so that no choice is remembered from before.
Index hooks_generation();

}  // namespace gems::runtime
