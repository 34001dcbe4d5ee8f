package loader

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/cilium/ebpf"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// Before Linux 6.6 the TC programs are filters on a clsact qdisc. A filter's name is all that
// records that it is ours, and that we added the qdisc.
const (
	filterName      = "xdplimit"
	ownerFilterName = filterName + "+clsact"
	filterHandle    = 0x786c // "xl"
	filterPriority  = 1
)

func clsactOn(index int) netlink.Qdisc {
	return &netlink.Clsact{QdiscAttrs: netlink.QdiscAttrs{
		LinkIndex: index, Handle: netlink.MakeHandle(0xffff, 0), Parent: netlink.HANDLE_CLSACT,
	}}
}

// filtersOn returns our filters in both directions, and how many others there are.
func filtersOn(index int) (ours []*netlink.BpfFilter, others int, err error) {
	for _, h := range hooks {
		filters, err := netlink.FilterList(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: index}}, h.clsact)
		if err != nil {
			return nil, 0, err
		}
		for _, filter := range filters {
			if bpf, ok := filter.(*netlink.BpfFilter); ok && bpf.Handle == filterHandle && strings.HasPrefix(bpf.Name, filterName) {
				ours = append(ours, bpf)
			} else {
				others++
			}
		}
	}
	return ours, others, nil
}

func ownsQdisc(ours []*netlink.BpfFilter) bool {
	return slices.ContainsFunc(ours, func(f *netlink.BpfFilter) bool { return f.Name == ownerFilterName })
}

func replaceFilter(index int, parent uint32, program *ebpf.Program) error {
	ours, _, err := filtersOn(index)
	if err != nil {
		return err
	}
	added, err := ensureClsact(index)
	if err != nil {
		return err
	}
	filter := &netlink.BpfFilter{
		FilterAttrs: netlink.FilterAttrs{LinkIndex: index, Parent: parent, Handle: filterHandle, Priority: filterPriority, Protocol: unix.ETH_P_ALL},
		Fd:          program.FD(), Name: filterName, DirectAction: true,
	}
	if added || ownsQdisc(ours) {
		filter.Name = ownerFilterName
	}
	if err := netlink.FilterReplace(filter); err != nil {
		if added {
			err = errors.Join(err, netlink.QdiscDel(clsactOn(index)))
		}
		return fmt.Errorf("add a filter (%w): the cls_bpf module must be available, and priority %d free or held by BPF filters", err, filterPriority)
	}
	return nil
}

func ensureClsact(index int) (added bool, err error) {
	qdiscs, err := netlink.QdiscList(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: index}})
	if err != nil {
		return false, err
	}
	for _, qdisc := range qdiscs {
		switch qdisc.Type() {
		case "clsact":
			return false, nil
		case "ingress":
			return false, errors.New("it has an ingress qdisc, which leaves no room for an egress hook: replace that with clsact")
		}
	}
	if err := netlink.QdiscAdd(clsactOn(index)); err != nil {
		return false, fmt.Errorf("add a clsact qdisc (%w): the sch_ingress module must be available", err)
	}
	return true, nil
}

func removeFilters(index int) error {
	ours, others, err := filtersOn(index)
	if err != nil {
		return err
	}
	if ownsQdisc(ours) && others == 0 {
		return netlink.QdiscDel(clsactOn(index))
	}
	for _, filter := range ours {
		// With a descriptor the request would not be a deletion.
		filter.Fd = -1
		err = errors.Join(err, netlink.FilterDel(filter))
	}
	return err
}
