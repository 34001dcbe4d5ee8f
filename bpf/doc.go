// Package bpf holds the kernel programs and their generated bindings.
package bpf

import "crypto/sha256"

// Digest identifies the compiled programs.
func Digest() []byte {
	sum := sha256.Sum256(_KernelBytes)
	return sum[:]
}
