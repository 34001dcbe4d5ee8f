package loader

import (
	"errors"
	"fmt"
	"io/fs"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"github.com/vishvananda/netlink"
)

// hook is one direction of an interface at TC.
type hook struct {
	name    string
	program Pin
	tcx     ebpf.AttachType
	clsact  uint32
}

var hooks = []hook{
	{"ingress", IngressPin, ebpf.AttachTCXIngress, netlink.HANDLE_MIN_INGRESS},
	{"egress", EgressPin, ebpf.AttachTCXEgress, netlink.HANDLE_MIN_EGRESS},
}

func (h hook) pin(l *Link) Pin {
	return Pin(pinPrefix + "tcx_" + h.name + "_" + escape(l.Interface))
}

// Hook makes the link's interface run the TC programs, with no gap if it runs earlier ones.
// If there are none among the programs, it removes the hooks.
func (p Pins) Hook(l *Link, programs Programs) error {
	if programs[IngressPin] == nil {
		return p.unhook(l)
	}
	for _, h := range hooks {
		if err := p.hook(l, h, programs[h.program]); err != nil {
			return fmt.Errorf("watch the %s of %s: %w", h.name, l.Interface, err)
		}
	}
	return nil
}

func (p Pins) hook(l *Link, h hook, program *ebpf.Program) error {
	existing, err := link.LoadPinnedLink(p.path(h.pin(l)), nil)
	switch {
	case err == nil:
		defer existing.Close()
		return existing.Update(program)
	case !errors.Is(err, fs.ErrNotExist):
		return err
	case l.Elsewhere:
		return errors.New("the interface is in another network namespace: run the command there")
	}

	// First in line, so that another program's verdict cannot hide a packet.
	attached, err := link.AttachTCX(link.TCXOptions{Interface: l.Index, Program: program, Attach: h.tcx, Anchor: link.Head()})
	if errors.Is(err, ebpf.ErrNotSupported) {
		return replaceFilter(l.Index, h.clsact, program)
	} else if err != nil {
		return err
	}
	defer attached.Close()
	return p.keep(h.pin(l), attached)
}

func (p Pins) unhook(l *Link) error {
	for _, h := range hooks {
		// Unpinning alone ends a link too, but only a moment later.
		if existing, err := link.LoadPinnedLink(p.path(h.pin(l)), nil); err == nil {
			_ = existing.Detach()
			existing.Close()
		}
		if err := p.remove(h.pin(l)); err != nil {
			return err
		}
	}
	if !l.Live() || l.Elsewhere {
		return nil
	}
	if err := removeFilters(l.Index); err != nil {
		return fmt.Errorf("remove the filters of %s: %w", l.Interface, err)
	}
	return nil
}
