// The text of a profile. docs/tuning.md describes it, and gems/_tuning/profiles.py writes it.
#pragma once

#include "runtime/profile_record.h"

namespace gems::runtime {

// The entry that prices whatever has none of its own. Every profile has it.
constexpr std::string_view kDefaultRates = "default";

// Both throw c10::ValueError with the cause. The first reads only the head of the text.
Facts parse_facts(std::string_view text);
ProfileRecord parse_profile(std::string_view text);

}  // namespace gems::runtime
