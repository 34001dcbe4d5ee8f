package loader

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"
)

const oldestMajor, oldestMinor = 6, 1

// CheckPrivileges names the capabilities that this process lacks.
func CheckPrivileges() error {
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var sets [2]unix.CapUserData
	if err := unix.Capget(&header, &sets[0]); err != nil {
		return fmt.Errorf("read capabilities: %w", err)
	}
	has := func(capability int) bool { return sets[capability/32].Effective&(1<<(capability%32)) != 0 }

	var missing []string
	for _, needed := range []struct {
		name string
		bit  int
	}{{"CAP_BPF", unix.CAP_BPF}, {"CAP_NET_ADMIN", unix.CAP_NET_ADMIN}, {"CAP_PERFMON", unix.CAP_PERFMON}} {
		if !has(needed.bit) && !has(unix.CAP_SYS_ADMIN) {
			missing = append(missing, needed.name)
		}
	}
	if len(missing) > 0 {
		return fmt.Errorf("this process lacks %s: run it as root, or grant what is missing", strings.Join(missing, ", "))
	}
	return nil
}

// Explain adds the likely cause and its remedy to an error from creating a map or a program.
func Explain(err error) error {
	var name unix.Utsname
	if unix.Uname(&name) != nil {
		return err
	}
	return explain(err, unix.ByteSliceToString(name.Release[:]))
}

// The version is only a diagnosis, never a gate: vendors backport what the program needs.
func explain(err error, release string) error {
	var major, minor int
	_, scanErr := fmt.Sscanf(release, "%d.%d", &major, &minor)
	_, rejected := errors.AsType[*ebpf.VerifierError](err)
	switch {
	case scanErr == nil && (major < oldestMajor || major == oldestMajor && minor < oldestMinor):
		return fmt.Errorf("this is Linux %s, and xdplimit needs %d.%d or later: upgrade the kernel (%w)",
			release, oldestMajor, oldestMinor, err)
	case errors.Is(err, unix.EPERM), errors.Is(err, fs.ErrPermission) && !rejected:
		// Not wrapped: the library's text blames the memlock limit, which no supported kernel applies.
		return errors.New("the kernel does not permit BPF here: run as root on the host, " +
			"outside any user namespace or seccomp profile that blocks the bpf system call")
	case rejected && !errors.Is(err, unix.ENOMEM):
		// Not wrapped: the verifier's EACCES would read as a lack of privilege.
		return fmt.Errorf("kernel %s rejected the program, which is a fault in xdplimit: please report it (%s)", release, err.Error())
	case errors.Is(err, unix.ENOMEM):
		return fmt.Errorf("%w: raise this cgroup's memory limit, or lower the policy's `memory`", err)
	}
	return err
}

// NetworkNamespace identifies the caller's network namespace. No other has the same number before a reboot.
func NetworkNamespace() (uint64, error) {
	socket, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0, fmt.Errorf("identify the network namespace: %w", err)
	}
	defer unix.Close(socket)
	cookie, err := unix.GetsockoptUint64(socket, unix.SOL_SOCKET, unix.SO_NETNS_COOKIE)
	if err != nil {
		return 0, Explain(fmt.Errorf("identify the network namespace: %w", err))
	}
	return cookie, nil
}
