// Package bpf holds the kernel programs and their generated bindings.
package bpf

import "crypto/sha256"

// Digest identifies the compiled programs.
func Digest() []byte {
	hash := sha256.New()
	hash.Write(_KernelBytes)
	hash.Write(_WatchBytes)
	return hash.Sum(nil)
}
