package loader

import (
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/cilium/ebpf"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"xdplimit/bpf"
)

// ErrBadDevice means that a name is no interface, or none that xdplimit can serve.
var ErrBadDevice = errors.New("cannot attach")

// Device is a network interface in the caller's namespace.
type Device struct {
	Name  string
	Index int
	// Members are the ifindexes of a bond's members, where native XDP really runs.
	Members  []int
	MTU      int
	Loopback bool
	// Program is the id of its XDP program, or zero.
	Program uint32
}

// Indexes returns the ifindex, then those of the members.
func (d Device) Indexes() []int {
	return append([]int{d.Index}, d.Members...)
}

// FindDevice looks an interface up by its name or an alternative name. If there is none, or it is
// not Ethernet, the error wraps ErrBadDevice.
func FindDevice(name string) (Device, error) {
	found, err := netlink.LinkByName(name)
	if _, missing := errors.AsType[netlink.LinkNotFoundError](err); missing || name == "" || errors.Is(err, unix.ERANGE) {
		return Device{}, fmt.Errorf("%w to %q: there is no such interface; this host has %s", ErrBadDevice, name, deviceNames())
	} else if err != nil {
		return Device{}, fmt.Errorf("look up interface %s: %w", name, err)
	}

	attrs := found.Attrs()
	device := Device{Name: attrs.Name, Index: attrs.Index, MTU: attrs.MTU, Loopback: attrs.EncapType == "loopback"}
	if attrs.Xdp != nil {
		device.Program = attrs.Xdp.ProgId
	}
	if attrs.EncapType != "ether" && !device.Loopback {
		return Device{}, fmt.Errorf("%w to %s: its packets have no Ethernet header; attach to the interface that carries it",
			ErrBadDevice, name)
	}
	if !utf8.ValidString(device.Name) {
		return Device{}, fmt.Errorf("%w to %q: its name is not valid UTF-8; rename it", ErrBadDevice, name)
	}
	if found.Type() == "bond" {
		all, err := netlink.LinkList()
		if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
			return Device{}, fmt.Errorf("list the members of %s: %w", name, err)
		}
		for _, other := range all {
			if other.Attrs().MasterIndex == attrs.Index {
				device.Members = append(device.Members, other.Attrs().Index)
			}
		}
	}
	return device, nil
}

// RunsProgram reports whether the interface runs the XDP program of any xdplimit.
func RunsProgram(name string) bool {
	_, program := programOn(name)
	return program == bpf.KernelProgXdplimit
}

// programOn returns the interface's XDP program, or zero. Only CAP_SYS_ADMIN can learn its name.
func programOn(device string) (id ebpf.ProgramID, name string) {
	found, err := netlink.LinkByName(device)
	if err != nil || found.Attrs().Xdp == nil {
		return 0, ""
	}
	id = ebpf.ProgramID(found.Attrs().Xdp.ProgId)
	if program, err := ebpf.NewProgramFromID(id); err == nil {
		defer program.Close()
		if info, err := program.Info(); err == nil {
			name = info.Name
		}
	}
	return id, name
}

func deviceNames() string {
	const most = 10
	all, _ := netlink.LinkList() // a partial list still helps
	var names []string
	for _, device := range all[:min(len(all), most)] {
		names = append(names, device.Attrs().Name)
	}
	if len(all) > most {
		names = append(names, "and more (see `ip link`)")
	}
	return strings.Join(names, ", ")
}
