#include "runtime/choice.h"

namespace gems::runtime {
namespace {

// These are policy, and so are not fitted.

constexpr double kUnmeasuredMargin = 2;  // kMargin, on a GPU with no profile of its own
// The host's time is hidden behind a busy GPU, so only a small share of it counts. That decides the
// smallest calls. These are for each further launch, and for a call of another operator.
constexpr double kLaunchMicroseconds = 0.2, kCallMicroseconds = 0.6;
// Scratch that is not free costs as much as DRAM would take to move it this many times.
constexpr double kScratchPasses = 4;

CandidateRecord record_of(const Candidate& candidate, double price) {
  CandidateRecord record = candidate.record();
  record.microseconds = candidate.microseconds();
  record.price = price;
  record.scratch_bytes = candidate.scratch_bytes();
  return record;
}

}  // namespace

Ranking::Ranking(const Target& target, bool described)
    : target_(target), described_(described), free_bytes_(target.profile->gpu().l2_bytes) {}

bool Ranking::is_worth_extending(double microseconds) const {
  return described_ || forced_program() || target_.short_of_memory || !ours_ ||
         microseconds < ours_->order.price;
}

const Candidate& Ranking::best() const {
  return (target_.may_hand_over && is_aten_cheaper() ? atens_ : ours_).value().candidate;
}

void Ranking::report() const {
  TORCH_INTERNAL_ASSERT(ours_, "gems: no variant accepts these arguments");
  note_choice(offered_);
}

bool Ranking::rank(const Candidate& candidate) {
  const double bytes_per_microsecond = 1e3 * target_.profile->gpu().gigabytes_per_second;
  const double excess = std::max(candidate.scratch_bytes() - free_bytes_, 0.0);
  const double surcharge = kScratchPasses * excess / bytes_per_microsecond +
                           kLaunchMicroseconds * (candidate.launches() - 1) +
                           kCallMicroseconds * candidate.calls();
  const Order order = order_of(candidate, candidate.microseconds() + surcharge);
  if (described_) {
    offered_.ours.push_back(record_of(candidate, order.price));
  }
  const bool is_best = !ours_ || order < ours_->order;
  if (is_best) {
    ours_ = {order, candidate};
  }
  return is_best;
}

void Ranking::offer_aten(Candidate candidate) {
  const double margin = !target_.profile->is_measured() ? kUnmeasuredMargin
                        : target_.is_a_step             ? 1
                                                        : kMargin;
  const double price =
      (candidate.microseconds() + kCallMicroseconds * candidate.launches()) / margin;
  candidate.note(kAtenLabel);
  if (described_) {
    offered_.atens = record_of(candidate, price);
  }
  atens_ = {order_of(candidate, price), candidate};
}

Ranking::Order Ranking::order_of(const Candidate& candidate, double price) const {
  const bool forced =
      candidate.has_forced_variant() || (described_ && candidate.record().label == forced_label());
  const bool is_frugal = forced || target_.short_of_memory;
  return {!forced, is_frugal ? candidate.scratch_bytes() : 0, price};
}

}  // namespace gems::runtime
