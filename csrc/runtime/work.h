// What one launch does, in counts that hold on any GPU, and the one function that prices them.
#pragma once

#include <array>
#include <string_view>

namespace gems::runtime {

struct Work {
  double launches = 0;

  // What DRAM does.
  double read_bytes = 0;  // each sector once
  double written_bytes = 0;
  double missed_bytes = 0;  // read again, since L2 could not keep them

  // What the busiest multiprocessor does.
  double programs = 0;
  double steps = 0;       // of the programs' loops
  double operations = 0;  // arithmetic on values or indices, in a thread's instructions
  double l2_bytes = 0;    // that it asks of L2
  double cut_bytes = 0;   // those in runs that start inside a cache line or sector
  double requests = 0;    // the cache lines that its warps' accesses touch
  double atomics = 0;     // the sectors that they add to, or write in part

  // What it waits for, however idle it is.
  double waves = 0;
  double wave_steps = 0;
  double collisions = 0;  // accesses of one address, which take turns
};

// Work's members, in order. They are the columns of a profile.
constexpr std::array<std::string_view, sizeof(Work) / sizeof(double)> kTerms = {
    "launches", "read_bytes", "written_bytes", "missed_bytes", "programs",
    "steps",    "operations", "l2_bytes",      "cut_bytes",    "requests",
    "atomics",  "waves",      "wave_steps",    "collisions"};
using Terms = std::array<double, kTerms.size()>;

// The microseconds that one of each takes.
using Rates = Work;

// The three resources overlap, so the slowest counts most. gems/_tuning/fit.py differentiates this.
double microseconds(const Work& work, const Rates& rates);

// Of `count` launches like this one.
Work repeated(Work work, double count);

// The rates on a GPU whose DRAM and multiprocessors take so many times as long.
Rates slowed(Rates rates, double memory, double clock);

}  // namespace gems::runtime
