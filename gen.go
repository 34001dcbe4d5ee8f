// Package xdplimit holds the go:generate directives that compile the BPF programs.
// Their output is committed, so a build needs only Go.
package xdplimit

//go:generate go tool bpf2go -cc clang-19 -strip llvm-strip-19 -target bpfel -go-package bpf -output-dir bpf -output-stem xdplimit -no-global-types -type bounds -type outcome -type reserve -type scope -type term -type packet_flag -type tag_bit -type range_entry -type config -type rule -type range_node -type interface -type way -type set -type shared_bucket -type cpu_counters -type traffic -type rule_counters -type keying -type meter Kernel bpf/xdplimit.c -- @bpf/compile_flags.txt
//go:generate go tool bpf2go -cc clang-19 -strip llvm-strip-19 -target bpfel -go-package peers -output-dir testenv/peers -output-stem peers Peers testenv/peers/peers.c -- @bpf/compile_flags.txt
