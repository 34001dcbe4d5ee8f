package loader

import (
	"context"
	"fmt"

	"golang.org/x/sys/unix"

	"xdplimit/internal/doorbell"
)

// WatchDevices signals whenever an interface may have come, gone or changed, until the context ends.
// netlink.LinkSubscribe would end when its socket overflows.
func WatchDevices(ctx context.Context) (<-chan struct{}, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_ROUTE)
	if err != nil {
		return nil, fmt.Errorf("watch interfaces: %w", err)
	}
	if err := unix.Bind(fd, &unix.SockaddrNetlink{Family: unix.AF_NETLINK, Groups: unix.RTMGRP_LINK}); err != nil {
		unix.Close(fd)
		return nil, fmt.Errorf("watch interfaces: %w", err)
	}
	return doorbell.From(ctx, fd), nil
}
