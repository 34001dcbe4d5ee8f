package loader

import (
	"errors"
	"fmt"
	"strings"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/link"
	"github.com/safchain/ethtool"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// Mode is where XDP runs.
type Mode string

// The modes.
const (
	// Auto is Native where the driver offers it, else Generic.
	Auto Mode = "auto"
	// Native runs in the driver, before the kernel has spent anything on the packet.
	Native Mode = "native"
	// Generic runs in the network stack, on any device, at several times the cost.
	Generic Mode = "generic"
)

// driver is what a NIC's driver decides, apart so that tests can stand in for real hardware.
type driver interface {
	attach(device Device, program *ebpf.Program, flags link.XDPAttachFlags) (link.Link, error)
	// reason is the driver's own words for refusing native mode, if it has any.
	reason(device Device) string
	canDisableLRO(device Device) bool
}

// Attach returns a link that ends with the process unless Pins.Keep pins it. When Auto falls back
// to Generic, the warning says why.
func Attach(device Device, mode Mode, program *ebpf.Program) (l *Link, warning string, err error) {
	return attach(kernelDriver{}, device, mode, program)
}

func attach(nic driver, device Device, mode Mode, program *ebpf.Program) (*Link, string, error) {
	l := &Link{Interface: device.Name, Index: device.Index, Mode: Native}
	var warning string
	var err error
	if mode != Generic {
		if l.handle, err = nic.attach(device, program, link.XDPDriverMode); err == nil {
			return l, "", nil
		}
		if isOccupied(err) {
			return nil, "", occupied(device)
		}
		cause, remedy := diagnose(nic, device, err)
		if mode == Native || !errors.Is(err, unix.EOPNOTSUPP) {
			return nil, "", fmt.Errorf("%s refuses native XDP: %s: %suse --mode generic, which is slower", device.Name, cause, remedy)
		}
		warning = fmt.Sprintf("%s runs in generic mode, which is slower than native: %s", device.Name, cause)
		if device.Loopback {
			warning = device.Name + " runs in generic mode; pools apply to it, but rules only if they name it under `interfaces`"
		}
	}

	l.Mode = Generic
	if l.handle, err = nic.attach(device, program, link.XDPGenericMode); isOccupied(err) {
		return nil, "", occupied(device)
	} else if err != nil {
		return nil, "", fmt.Errorf("attach to %s: %w", device.Name, err)
	}
	return l, warning, nil
}

func isOccupied(err error) bool {
	return errors.Is(err, unix.EBUSY) || errors.Is(err, unix.EEXIST)
}

func occupied(device Device) error {
	id, name := programOn(device.Name)
	if id == 0 {
		return fmt.Errorf("%s, or a device above or below it, already has an XDP program: find it with `bpftool net` and remove it first",
			device.Name)
	}
	occupant := fmt.Sprintf("id %d", id)
	if name != "" {
		occupant = fmt.Sprintf("%q (id %d)", name, id)
	}
	return fmt.Errorf("%s already has the XDP program %s, and a device runs only one: remove it with the tool that attached it",
		device.Name, occupant)
}

// diagnose returns why native mode was refused, and a remedy that ends in ", or ", if one can work.
func diagnose(nic driver, device Device, err error) (cause, remedy string) {
	reason := nic.reason(device)
	mentions := func(word string) bool { return strings.Contains(strings.ToLower(reason), word) }
	errno, _ := errors.AsType[unix.Errno](err)

	cause = fmt.Sprintf("the driver gives no reason but %q (see `dmesg`)", errno.Error())
	if reason != "" {
		cause = fmt.Sprintf("the kernel says %q", reason)
	} else if errno == unix.EOPNOTSUPP {
		cause = "its driver does not support it"
	}

	const usualMTU = 1500
	switch {
	case mentions("lro"):
		if nic.canDisableLRO(device) {
			remedy = fmt.Sprintf("run `ethtool -K %s lro off`, or ", device.Name)
		}
	case mentions("queue") || mentions("ring") || mentions("channel"):
		remedy = fmt.Sprintf("change the number of queues with `ethtool -L %s`, or ", device.Name)
	case mentions("mtu") || reason == "" && device.MTU > usualMTU && !device.Loopback:
		cause += fmt.Sprintf(", and its MTU is %d", device.MTU)
		remedy = fmt.Sprintf("lower the MTU with `ip link set %s mtu %d`, or ", device.Name, usualMTU)
	case reason == "" && errno != unix.EOPNOTSUPP:
		remedy = fmt.Sprintf("leave half of the queues free for XDP with `ethtool -L %s`, or ", device.Name)
	}
	return cause, remedy
}

type kernelDriver struct{}

func (kernelDriver) attach(device Device, program *ebpf.Program, flags link.XDPAttachFlags) (link.Link, error) {
	return link.AttachXDP(link.XDPOptions{Program: program, Interface: device.Index, Flags: flags})
}

func init() {
	nl.EnableErrorMessageReporting = true
}

// Only netlink carries a driver's message, so reason repeats the refused attempt there,
// with a program that passes everything.
func (kernelDriver) reason(device Device) string {
	probe, err := ebpf.NewProgram(&ebpf.ProgramSpec{
		Name: "xdplimit_probe", Type: ebpf.XDP, AttachType: ebpf.AttachXDP, Flags: unix.BPF_F_XDP_HAS_FRAGS, License: "MIT",
		Instructions: asm.Instructions{asm.Mov.Imm(asm.R0, xdpPass), asm.Return()},
	})
	if err != nil {
		return ""
	}
	defer probe.Close()

	target := &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: device.Index}}
	err = netlink.LinkSetXdpFdWithFlags(target, probe.FD(), unix.XDP_FLAGS_DRV_MODE|unix.XDP_FLAGS_UPDATE_IF_NOEXIST)
	if err == nil {
		_ = netlink.LinkSetXdpFdWithFlags(target, -1, unix.XDP_FLAGS_DRV_MODE)
		return ""
	}
	_, message, _ := strings.Cut(err.Error(), ": ")
	return strings.TrimRight(message, "\x00")
}

func (kernelDriver) canDisableLRO(device Device) bool {
	handle, err := ethtool.NewEthtool()
	if err != nil {
		return false
	}
	defer handle.Close()
	features, err := handle.FeaturesWithState(device.Name)
	return err == nil && features["rx-lro"].Available && features["rx-lro"].Active
}
