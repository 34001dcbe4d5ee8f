package testenv

import (
	"cmp"
	"net/netip"
	"os"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// Host is a network namespace with no route out. Its interfaces send nothing of their own accord.
type Host struct {
	T         T
	namespace *os.File
}

// NewHost returns a host that has only its loopback.
func NewHost(t T) *Host {
	t.Helper()
	h := &Host{T: t}
	Check(t, onOwnThread(func() (err error) {
		if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
			return err
		}
		h.namespace, err = os.Open("/proc/thread-self/ns/net")
		return err
	}))
	t.Cleanup(func() { h.namespace.Close() })
	h.Sysctl("net.ipv6.conf.default.disable_ipv6", "1")
	h.Sysctl("net.ipv6.conf.default.accept_dad", "0")
	h.Sysctl("net.ipv4.conf.all.rp_filter", "0")
	h.Sysctl("net.ipv4.conf.default.rp_filter", "0")
	h.Up("lo")
	return h
}

// Try runs the function inside the host. Sockets that it opens, and processes that it starts, stay there.
func (h *Host) Try(run func() error) error {
	return onOwnThread(func() error {
		if err := unix.Setns(int(h.namespace.Fd()), unix.CLONE_NEWNET); err != nil {
			return err
		}
		return run()
	})
}

// Do is Try that fails on an error.
func (h *Host) Do(run func() error) {
	h.T.Helper()
	Check(h.T, h.Try(run))
}

// Sysctl sets a kernel parameter of the host.
func (h *Host) Sysctl(name, value string) {
	h.T.Helper()
	h.Do(func() error { return os.WriteFile("/proc/sys/"+strings.ReplaceAll(name, ".", "/"), []byte(value), 0) })
}

// Link returns an interface as netlink sees it now.
func (h *Host) Link(name string) (link netlink.Link) {
	h.T.Helper()
	h.Do(func() (err error) {
		link, err = netlink.LinkByName(name)
		return err
	})
	return link
}

// Change applies a netlink call to an interface.
func (h *Host) Change(name string, change func(netlink.Link) error) {
	h.T.Helper()
	link := h.Link(name)
	h.Do(func() error { return change(link) })
}

// Up gives an interface the addresses, which are prefixes, and starts it.
func (h *Host) Up(name string, addresses ...string) {
	h.T.Helper()
	for _, text := range addresses {
		address, err := netlink.ParseAddr(text)
		Check(h.T, err)
		if netip.MustParsePrefix(text).Addr().Is6() {
			h.Sysctl("net.ipv6.conf."+name+".disable_ipv6", "0")
			address.Flags = unix.IFA_F_NODAD
		}
		h.Change(name, func(link netlink.Link) error { return netlink.AddrAdd(link, address) })
	}
	h.Change(name, netlink.LinkSetUp)
}

// Connect joins two hosts with a veth pair that has this name at both ends. An MTU of zero is 1500.
func (h *Host) Connect(peer *Host, name string, mtu int) {
	h.T.Helper()
	attrs := netlink.NewLinkAttrs()
	attrs.Name, attrs.MTU = name, cmp.Or(mtu, 1500)
	veth := netlink.NewVeth(attrs)
	veth.PeerName, veth.PeerNamespace = name, netlink.NsFd(peer.namespace.Fd())
	h.Do(func() error { return netlink.LinkAdd(veth) })
}

// Addresses on the link that NewPair makes.
const (
	ServerAddress = "192.0.2.1"
	FloodAddress  = "192.0.2.66"
	PoliteAddress = "192.0.2.7"
)

// NewPair returns two hosts joined by eth0. The client has both FloodAddress and PoliteAddress.
func NewPair(t T) (server, client *Host) {
	t.Helper()
	server, client = NewHost(t), NewHost(t)
	Wire(server, client)
	return server, client
}

// Wire makes the link of NewPair.
func Wire(server, client *Host) {
	server.T.Helper()
	server.Connect(client, "eth0", 0)
	Address(server, client)
}

// Address gives two hosts that are joined by eth0 the addresses of NewPair.
func Address(server, client *Host) {
	server.T.Helper()
	server.Up("eth0", ServerAddress+"/24")
	client.Up("eth0", FloodAddress+"/24", PoliteAddress+"/24")

	// Fixed neighbours, so that no packet waits for ARP and no count includes it.
	meet := func(h, other *Host, address string) {
		mac := other.Link("eth0").Attrs().HardwareAddr
		h.Change("eth0", func(link netlink.Link) error {
			return netlink.NeighSet(&netlink.Neigh{
				LinkIndex: link.Attrs().Index, State: netlink.NUD_PERMANENT, IP: netip.MustParseAddr(address).AsSlice(), HardwareAddr: mac,
			})
		})
	}
	meet(client, server, ServerAddress)
	meet(server, client, FloodAddress)
	meet(server, client, PoliteAddress)
	for _, h := range []*Host{server, client} {
		Eventually(h.T, "eth0 is up", func() bool {
			state := h.Link("eth0").Attrs().OperState
			return state == netlink.OperUp || state == netlink.OperUnknown
		})
	}
}

// ProgramOn returns the id of the XDP program on an interface, or zero.
func (h *Host) ProgramOn(name string) uint32 {
	h.T.Helper()
	if xdp := h.Link(name).Attrs().Xdp; xdp != nil {
		return xdp.ProgId
	}
	return 0
}

// Adopt moves an interface of a virtual machine into the host, and renames it.
func (h *Host) Adopt(name, newName string) {
	h.T.Helper()
	link, err := netlink.LinkByName(name)
	Check(h.T, err)
	Check(h.T, netlink.LinkSetNsFd(link, int(h.namespace.Fd())))
	h.Change(name, func(link netlink.Link) error { return netlink.LinkSetName(link, newName) })
}

// Qdiscs returns the kinds of an interface's qdiscs.
func (h *Host) Qdiscs(name string) (kinds []string) {
	h.T.Helper()
	h.Change(name, func(link netlink.Link) error {
		qdiscs, err := netlink.QdiscList(link)
		for _, qdisc := range qdiscs {
			kinds = append(kinds, qdisc.Type())
		}
		return err
	})
	return kinds
}
