// Package vm runs tests on Debian's stock kernels in QEMU.
package vm

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"

	"xdplimit/testenv"
)

// Kernel is an unpacked kernel package.
type Kernel struct {
	Release string
	root    string
}

func run(t testenv.T, dir, program string, args ...string) string {
	t.Helper()
	command := exec.Command(program, args...)
	command.Dir = dir
	output, err := command.CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %v\n%s", command, err, output)
	}
	return string(output)
}

// Fetch unpacks the kernel that a Debian metapackage names into the user's cache. It installs nothing.
func Fetch(t testenv.T, metapackage string) Kernel {
	t.Helper()
	found := regexp.MustCompile(`Depends: linux-image-(\S+)`).FindStringSubmatch(run(t, "", "apt-cache", "depends", metapackage))
	if found == nil {
		t.Fatalf("apt does not know %s: run `apt-get update`", metapackage)
	}
	cache, err := os.UserCacheDir()
	testenv.Check(t, err)
	cache = filepath.Join(cache, "xdplimit")
	kernel := Kernel{Release: found[1], root: filepath.Join(cache, found[1])}
	if _, err := os.Stat(kernel.root); err == nil {
		return kernel
	}

	testenv.Check(t, os.MkdirAll(cache, 0o755))
	partial, err := os.MkdirTemp(cache, "partial")
	testenv.Check(t, err)
	defer os.RemoveAll(partial)
	run(t, partial, "sh", "-ec", fmt.Sprintf("apt-get download linux-image-%s; dpkg-deb -x *.deb root; depmod -b root %[1]s", kernel.Release))
	testenv.Check(t, os.Rename(filepath.Join(partial, "root"), kernel.root))
	return kernel
}

func (k Kernel) image() string {
	return filepath.Join(k.root, "boot", "vmlinuz-"+k.Release)
}

// moduleFiles returns the files of the modules and of all that they need, in loading order.
func (k Kernel) moduleFiles(t testenv.T, modules ...string) (files []string) {
	t.Helper()
	args := append([]string{"-C", os.DevNull, "-d", k.root, "-S", k.Release, "--show-depends", "--all"}, modules...)
	seen := map[string]bool{}
	for line := range strings.Lines(run(t, "", "modprobe", args...)) {
		if fields := strings.Fields(line); fields[0] == "insmod" && !seen[fields[1]] {
			files, seen[fields[1]] = append(files, fields[1]), true
		}
	}
	return files
}
