package api

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"

	"xdplimit/controlplane/store"
	"xdplimit/internal/access"
)

// NoGroup leaves the socket to those who may write to the state directory.
const NoGroup = -1

// withShortPath gives a path to the socket that fits in a socket address, however deep its directory.
func withShortPath(dir store.Dir, use func(path string) error) error {
	handle, err := os.OpenFile(string(dir), unix.O_PATH|unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	defer handle.Close()
	return use(fmt.Sprintf("/proc/self/fd/%d/%s", handle.Fd(), filepath.Base(dir.Socket())))
}

// Listen creates the socket. The caller must hold the directory's LockDaemon.
func Listen(dir store.Dir, group int) (listener *net.UnixListener, err error) {
	if err := os.Remove(dir.Socket()); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	// The socket takes its mode from the descriptor, and so is never open to others for a moment.
	config := net.ListenConfig{Control: func(_, _ string, socket syscall.RawConn) (err error) {
		return cmp.Or(socket.Control(func(fd uintptr) { err = unix.Fchmod(int(fd), 0o600) }), err)
	}}
	err = withShortPath(dir, func(path string) error {
		created, err := config.Listen(context.Background(), "unix", path)
		listener, _ = created.(*net.UnixListener)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("create %s: %w", dir.Socket(), err)
	}
	listener.SetUnlinkOnClose(false)
	if err := share(dir, group); err != nil {
		listener.Close()
		return nil, fmt.Errorf("share %s: %w", dir.Socket(), err)
	}
	return listener, nil
}

// share lets the group reach the socket, but not read or write anything else in the directory.
func share(dir store.Dir, group int) error {
	if err := access.Inherit(dir.Socket()); err != nil || group == NoGroup {
		return err
	}
	var stat unix.Stat_t
	if err := cmp.Or(os.Lchown(dir.Socket(), -1, group), os.Chmod(dir.Socket(), 0o660), unix.Stat(string(dir), &stat)); err != nil {
		return err
	}
	switch {
	case stat.Mode&unix.S_IXOTH != 0, int(stat.Gid) == group && stat.Mode&unix.S_IXGRP != 0:
		return nil
	case stat.Mode&(unix.S_IRGRP|unix.S_IWGRP) != 0:
		return fmt.Errorf("%s is shared with another group: run `chmod o+x %[1]s`", dir)
	}
	return cmp.Or(os.Chown(string(dir), -1, group), unix.Chmod(string(dir), stat.Mode&0o7777|unix.S_IXGRP))
}
