// Chooses the cheapest of a call's candidates. Every operator's plan goes through `choose`.
#pragma once

#include <c10/util/FunctionRef.h>

#include <optional>
#include <unordered_map>

#include "runtime/candidate.h"
#include "runtime/hooks.h"
#include "runtime/key.h"
#include "runtime/trace.h"

namespace gems::runtime {

// The comparison, apart from what each candidate stands for.
class Ranking {
 public:
  Ranking(const Target& target, bool described);

  // One that does nothing yet.
  Candidate candidate() const { return {target_, described_}; }

  // Scratch is free up to the size of L2, or to this if it is more.
  void allow_scratch(double bytes) { free_bytes_ = std::max(free_bytes_, bytes); }
  // None is, for a call whose purpose is to spare it.
  void charge_all_scratch() { free_bytes_ = 0; }

  // False if no candidate that starts as this one does could win, so that none need be priced.
  bool is_worth_extending(const Candidate& start) const {
    return is_worth_extending(start.microseconds());
  }
  bool is_worth_extending(double microseconds) const;

  // Whether PyTorch's own kernels are worth pricing.
  bool wants_aten() const { return target_.may_hand_over || described_; }
  void offer_aten(Candidate candidate);
  bool is_aten_cheaper() const { return atens_ && atens_->order < ours_.value().order; }

  // PyTorch's only where the target `may_hand_over`.
  const Candidate& best() const;
  const Target& target() const { return target_; }

  // Gives `explain` and the tuner all that were offered, if they are listening.
  void report() const;

 protected:
  // True if it is the best of gems' own so far.
  bool rank(const Candidate& candidate);

 private:
  // Lowest first.
  struct Order {
    bool unforced;
    double scratch_bytes;  // 0, unless it is forced or memory is short
    double price;

    auto operator<=>(const Order&) const = default;
  };

  struct Ranked {
    Order order;
    Candidate candidate;
  };

  Order order_of(const Candidate& candidate, double price) const;

  const Target& target_;
  bool described_;
  double free_bytes_;
  std::optional<Ranked> ours_, atens_;
  ChoiceRecord offered_;
};

// A Pick is what an operator needs in order to run a candidate. It refers to no tensor.
template <class Pick>
class Choice : public Ranking {
 public:
  using Ranking::Ranking;

  void offer(const Candidate& candidate, const Pick& pick) {
    if (rank(candidate)) {
      pick_ = pick;
    }
  }

  // Of gems' own.
  const Pick& pick() const { return pick_; }

 private:
  Pick pick_{};
};

// The cheapest of what `offer_all` offers, or nothing if that is PyTorch's and the target
// `may_hand_over`. `key` must hold all that it reads but the target, since each thread remembers
// its recent choices. So a call that gems::enable has priced beside PyTorch's is not priced again
// to run.
template <class Pick>
std::optional<Pick> choose(const Target& target, Key& key,
                           c10::function_ref<void(Choice<Pick>&)> offer_all) {
  struct Outcome {
    Pick pick;
    bool has_priced_aten, is_aten_cheaper;
  };
  constexpr size_t kMostRemembered = 2048;
  thread_local std::unordered_map<Key, Outcome, Key::Hash> remembered;
  key.add(target.device.index(), target.is_a_step, target.short_of_memory, hooks_generation());
  const bool is_listed = wants_candidates();
  auto found = remembered.find(key);
  if (found == remembered.end() || is_listed ||
      (target.may_hand_over && !found->second.has_priced_aten)) {
    Choice<Pick> choice(target, is_listed || !forced_label().empty());
    offer_all(choice);
    choice.report();
    if (remembered.size() == kMostRemembered) {
      remembered.clear();
    }
    const Outcome outcome{choice.pick(), choice.wants_aten(), choice.is_aten_cheaper()};
    found = remembered.insert_or_assign(key, outcome).first;
  }
  const Outcome& outcome = found->second;
  return target.may_hand_over && outcome.is_aten_cheaper ? std::nullopt
                                                         : std::optional(outcome.pick);
}

// Calls `run(target)`, which chooses and then allocates all its scratch before it writes a result.
// If memory runs out, it does so again for the candidate with the least scratch.
template <class Run>
auto within_memory(const Target& target, Run run) {
  try {
    return run(target);
  } catch (const c10::OutOfMemoryError&) {
    Target frugal = target;
    frugal.short_of_memory = true;
    return run(frugal);
  }
}

// The reason that gems::enable gives where PyTorch's candidate has won.
constexpr const char* kAtenIsCheaper = "ATen: gems is not priced lower by a safe margin";

}  // namespace gems::runtime
