package loader

import (
	"context"
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// WatchDevices signals whenever an interface may have come, gone or changed, until the context
// ends. Signals that pile up merge into one.
func WatchDevices(ctx context.Context) (<-chan struct{}, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_ROUTE)
	if err != nil {
		return nil, fmt.Errorf("watch interfaces: %w", err)
	}
	socket := os.NewFile(uintptr(fd), "netlink")
	if err := unix.Bind(fd, &unix.SockaddrNetlink{Family: unix.AF_NETLINK, Groups: unix.RTMGRP_LINK}); err != nil {
		socket.Close()
		return nil, fmt.Errorf("watch interfaces: %w", err)
	}
	context.AfterFunc(ctx, func() { socket.Close() })

	// netlink.LinkSubscribe ends when its socket overflows. Here that is one more event.
	events := make(chan struct{}, 1)
	go func() {
		for discard := make([]byte, 1); ; {
			if _, err := socket.Read(discard); err != nil && !errors.Is(err, unix.ENOBUFS) {
				return
			}
			select {
			case events <- struct{}{}:
			default:
			}
		}
	}()
	return events, nil
}
