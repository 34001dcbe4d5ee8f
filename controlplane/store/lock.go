package store

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"xdplimit/internal/access"
	"xdplimit/internal/doorbell"
)

const (
	changeLock = "change.lock"
	daemonLock = "daemon.lock"
	lockPoll   = 2 * time.Millisecond
)

var errHeld = errors.New("held")

// Lock creates the directory and waits to be its only writer. Closing the result unlocks, and so does exiting.
func (d Dir) Lock(patience time.Duration) (io.Closer, error) {
	lock, err := d.lock(changeLock, patience)
	if errors.Is(err, errHeld) {
		return nil, fmt.Errorf("another xdplimit command has been changing %s for %v: let it finish, or end it", d, patience)
	}
	return lock, err
}

// Unlocks signals when a writer may have finished, until the context ends. It is only a hint,
// and never signals if the kernel has no watch to spare.
func (d Dir) Unlocks(ctx context.Context) <-chan struct{} {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return nil
	}
	_, _ = unix.InotifyAddWatch(fd, filepath.Join(string(d), changeLock), unix.IN_CLOSE_WRITE)
	return doorbell.From(ctx, fd)
}

// LockDaemon makes the caller the instance's only daemon.
func (d Dir) LockDaemon() (io.Closer, error) {
	lock, err := d.lock(daemonLock, 0)
	if errors.Is(err, errHeld) {
		return nil, fmt.Errorf("a daemon is already running for %s: stop it first, or choose another --state-dir", d)
	}
	return lock, err
}

// DaemonRunning reports whether a process holds LockDaemon.
func (d Dir) DaemonRunning() bool {
	file, err := os.OpenFile(filepath.Join(string(d), daemonLock), os.O_RDWR, 0)
	if err != nil {
		return false
	}
	defer file.Close()
	probe := unix.Flock_t{Type: unix.F_WRLCK}
	return unix.FcntlFlock(file.Fd(), unix.F_OFD_GETLK, &probe) == nil && probe.Type != unix.F_UNLCK
}

func (d Dir) lock(name string, patience time.Duration) (io.Closer, error) {
	file, err := d.openLock(name)
	if err != nil {
		return nil, fmt.Errorf("lock the state directory: %w", err)
	}
	for deadline := time.Now().Add(patience); ; time.Sleep(lockPoll) {
		err := unix.FcntlFlock(file.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_WRLCK})
		switch {
		case err == nil:
			return file, nil
		case !errors.Is(err, unix.EAGAIN):
			file.Close()
			return nil, fmt.Errorf("lock %s: %w", file.Name(), err)
		case time.Now().After(deadline):
			file.Close()
			return nil, errHeld
		}
	}
}

func (d Dir) openLock(name string) (*os.File, error) {
	path := filepath.Join(string(d), name)
	file, err := os.OpenFile(path, os.O_RDWR|unix.O_NOFOLLOW, 0)
	if !errors.Is(err, fs.ErrNotExist) {
		return file, err
	}
	if err := os.MkdirAll(string(d), 0o700); err != nil {
		return nil, err
	}
	if file, err = os.OpenFile(path, os.O_RDWR|os.O_CREATE|unix.O_NOFOLLOW, 0o600); err != nil {
		return nil, err
	}
	// The directory may be new, and the state in it is only as durable as its own entry.
	if err := errors.Join(access.Inherit(path), syncDir(filepath.Join(string(d), ".."))); err != nil && !errors.Is(err, fs.ErrPermission) {
		file.Close()
		return nil, err
	}
	return file, nil
}
