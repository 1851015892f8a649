gems-profile 1
gpu NVIDIA H200
arch 90
megahertz 1980
gigabytes_per_second 4814
l2_bytes 62914560
terms launches read_bytes written_bytes missed_bytes programs steps operations l2_bytes cut_bytes requests atomics waves wave_steps collisions
default 1 2.2e-07 2.2e-07 1e-07 0.02 0.02 4e-06 1e-05 3e-06 0.0005 0.0012 0.4 0.25 0.003
end
