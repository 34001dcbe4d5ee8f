package testenv

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	isolatedVariable = "XDPLIMIT_TEST_ISOLATED"
	binaryVariable   = "XDPLIMIT_TEST_BINARY"

	scratchDir = "/run/scratch"
	bpffsDir   = "/run/bpf"
)

// Isolate runs the program again in mount, network and PID namespaces of its own, and returns only
// there. Nothing that it does can then reach the machine's interfaces, and however it ends, the
// kernel removes its hosts, pins, scratch files and child processes.
func Isolate() {
	var err error
	if os.Getenv(isolatedVariable) == "" {
		err = runIsolated()
		if exit, exited := errors.AsType[*exec.ExitError](err); exited {
			os.Exit(max(exit.ExitCode(), 1))
		} else if err == nil {
			os.Exit(0)
		}
	} else {
		err = mountScratch()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "cannot make test hosts:", err)
		os.Exit(1)
	}
}

func runIsolated() error {
	if os.Geteuid() != 0 {
		return errors.New("this needs root")
	}
	if os.Getenv(binaryVariable) == "" {
		dir, err := os.MkdirTemp("", "xdplimit")
		if err != nil {
			return err
		}
		defer os.RemoveAll(dir)
		binary := filepath.Join(dir, "xdplimit")
		if err := cmp.Or(Go(nil, "build", "-o", binary, "xdplimit/cmd/xdplimit"), os.Setenv(binaryVariable, binary)); err != nil {
			return err
		}
	}

	self := exec.Command("/proc/self/exe", os.Args[1:]...)
	self.Env = append(os.Environ(), isolatedVariable+"=1")
	self.Stdout, self.Stderr = os.Stdout, os.Stderr
	self.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNS | unix.CLONE_NEWNET | unix.CLONE_NEWPID, Pdeathsig: unix.SIGKILL}
	return self.Run()
}

func mountScratch() error {
	if os.Getpid() != 1 {
		return errors.New(isolatedVariable + " is set, but this process has no namespaces of its own")
	}
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return fmt.Errorf("make mounts private: %w", err)
	}
	for _, mount := range []struct{ kind, dir, options string }{
		{"proc", "/proc", ""}, {"tmpfs", "/run", ""}, {"tmpfs", scratchDir, ""}, {"bpf", bpffsDir, "mode=755"},
	} {
		if err := cmp.Or(os.MkdirAll(mount.dir, 0o755), unix.Mount(mount.kind, mount.dir, mount.kind, 0, mount.options)); err != nil {
			return fmt.Errorf("mount %s: %w", mount.dir, err)
		}
	}
	// A copy, since an unprivileged user may be unable to reach the original.
	binary, err := os.ReadFile(os.Getenv(binaryVariable))
	if err != nil {
		return err
	}
	return cmp.Or(os.WriteFile(Binary, binary, 0o755), os.Setenv("TMPDIR", scratchDir))
}

// Binary is the xdplimit under test, once Isolate has returned.
const Binary = "/run/xdplimit"

// Go runs the go command without cgo, and with these additions to its environment.
func Go(env []string, args ...string) error {
	command := exec.Command("go", args...)
	command.Env = append(append(os.Environ(), "CGO_ENABLED=0"), env...)
	if output, err := command.CombinedOutput(); err != nil {
		return fmt.Errorf("%v: %s", command, output)
	}
	return nil
}

// TempDir returns a new directory that any user can enter.
func TempDir(t T) string {
	t.Helper()
	dir, err := os.MkdirTemp(scratchDir, "dir")
	Check(t, cmp.Or(err, os.Chmod(dir, 0o755)))
	t.Cleanup(func() { os.RemoveAll(dir) })
	return dir
}

// WriteFile returns the path of a new file with that content.
func WriteFile(t T, name, content string) string {
	t.Helper()
	path := filepath.Join(TempDir(t), name)
	Check(t, os.WriteFile(path, []byte(content), 0o644))
	return path
}
