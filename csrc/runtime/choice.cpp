#include "runtime/choice.h"

namespace gems::runtime {
namespace {

// These are policy, and so are not fitted.

// gems takes a call from PyTorch only if it is priced this many times lower. The fit also errs low
// on PyTorch's rates, by as much as they are uncertain.
constexpr double kMargin = 1.12, kUnmeasuredMargin = 2;
// The host's time is hidden behind a busy GPU, so only a small share of it counts. That decides the
// smallest calls. These are for each further launch, and for a call of another operator.
constexpr double kLaunchMicroseconds = 0.2, kCallMicroseconds = 0.6;
// Scratch that is not free costs as much as DRAM would take to move it this many times.
constexpr double kScratchPasses = 4;

}  // namespace

Ranking::Ranking(const Target& target, bool described)
    : target_(target), described_(described), free_bytes_(target.profile->record().gpu.l2_bytes) {}

bool Ranking::is_worth_extending(const Candidate& start) const {
  return described_ || forced_program() || target_.short_of_memory ||
         start.microseconds() < least_.price;
}

void Ranking::report() const {
  TORCH_INTERNAL_ASSERT(best_, "gems: no variant accepts these arguments");
  note_candidates(offered_);
}

bool Ranking::rank(const Candidate& candidate) {
  const double bytes_per_microsecond = 1e3 * target_.profile->record().gpu.gigabytes_per_second;
  const double excess = std::max(candidate.scratch_bytes() - free_bytes_, 0.0);
  const double surcharge = kScratchPasses * excess / bytes_per_microsecond +
                           kLaunchMicroseconds * (candidate.launches() - 1) +
                           kCallMicroseconds * candidate.calls();
  return place(candidate, candidate.microseconds() + surcharge, /*eligible=*/true);
}

bool Ranking::rank_aten(Candidate candidate) {
  const double margin = target_.profile->record().measured ? kMargin : kUnmeasuredMargin;
  const double price =
      (candidate.microseconds() + kCallMicroseconds * candidate.launches()) / margin;
  return place(candidate.note(kAtenLabel), price, target_.may_hand_over);
}

bool Ranking::place(const Candidate& candidate, double price, bool eligible) {
  bool forced = candidate.has_forced_variant();
  if (described_) {
    forced |= candidate.record().label == forced_label();
    offered_.push_back(candidate.record());
    offered_.back().microseconds = candidate.microseconds();
    offered_.back().price = price;
    offered_.back().scratch_bytes = candidate.scratch_bytes();
  }
  const bool is_frugal = forced || target_.short_of_memory;
  const Order order{!forced, is_frugal ? candidate.scratch_bytes() : 0, price};
  if (!eligible || !(order < least_)) {
    return false;
  }
  least_ = order;
  best_ = candidate;
  return true;
}

}  // namespace gems::runtime
