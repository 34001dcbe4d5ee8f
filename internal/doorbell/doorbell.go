// Package doorbell turns a descriptor that the kernel sends notices on into a channel.
package doorbell

import (
	"context"
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// From signals whenever a notice arrives on the non-blocking descriptor, and closes that when the
// context ends. Signals that pile up merge into one, and an overflow in the kernel is one more.
func From(ctx context.Context, fd int) <-chan struct{} {
	notices := os.NewFile(uintptr(fd), "notices")
	context.AfterFunc(ctx, func() { notices.Close() })
	rings := make(chan struct{}, 1)
	go func() {
		for discard := make([]byte, 4096); ; {
			if _, err := notices.Read(discard); err != nil && !errors.Is(err, unix.ENOBUFS) {
				return
			}
			select {
			case rings <- struct{}{}:
			default:
			}
		}
	}()
	return rings
}
