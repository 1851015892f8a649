// The rates at which one GPU does each kernel's Work.
#pragma once

#include <unordered_map>

#include "runtime/kernel.h"
#include "runtime/profile_record.h"

namespace gems::runtime {

class Profile {
 public:
  // The rates in `text`, scaled by the driver's facts if they are another GPU's.
  Profile(std::string_view text, const Facts& gpu, std::string source);

  const ProfileRecord& record() const { return record_; }

  // A name with no entry loses its last `_word` until it has one, so a variant falls back on its
  // kernel.
  Rates rates(std::string_view name) const;
  const Rates& rates(const Program& program) const { return by_program_.at(&program); }

 private:
  ProfileRecord record_;
  std::unordered_map<const Program*, Rates> by_program_;
};

// The profiles below are never destroyed: another thread may be computing as the process exits.

// The built-in one for that GPU, or else for the most like it.
const Profile& built_in_profile(const Facts& gpu);

// The one that GEMS_PROFILE names. If that will not do, it warns and gives the built-in one.
const Profile& profile_for(const Facts& gpu);

// The files in profiles/. The build generates this.
c10::ArrayRef<std::string_view> built_in_profiles();

}  // namespace gems::runtime
