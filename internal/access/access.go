// Package access lets root and an unprivileged daemon share an instance's files.
package access

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// Inherit opens a new file to whoever may write to its directory: the owner, and perhaps the group.
func Inherit(path string) error {
	var dir unix.Stat_t
	if err := unix.Stat(filepath.Dir(path), &dir); err != nil {
		return fmt.Errorf("stat the directory of %s: %w", path, err)
	}
	mode := fs.FileMode(0o600)
	if dir.Mode&unix.S_IWGRP != 0 {
		mode = 0o660
	}
	// Only root can give a file away, but a member can hand it to the group.
	for _, err := range []error{
		os.Chmod(path, mode), os.Lchown(path, -1, int(dir.Gid)), os.Lchown(path, int(dir.Uid), -1),
	} {
		if err != nil && !errors.Is(err, fs.ErrPermission) {
			return err
		}
	}
	return nil
}
