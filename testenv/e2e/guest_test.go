//go:build guest

package e2e

import (
	"testing"

	"github.com/vishvananda/netlink"

	"xdplimit/testenv"
)

// These tests need drivers that only the virtual machine has.

func expectOnlyFloodLimited(t *testing.T, server, client *testenv.Host) {
	t.Helper()
	sink := server.NewSink()
	client.Send(testenv.FloodAddress, 200, 50).Wait()
	client.Send(testenv.PoliteAddress, 200, 5).Wait()
	received := sink.Take()
	expect(t, "received from the flood", received[testenv.FloodAddress], 10)
	expect(t, "received from the polite source", received[testenv.PoliteAddress], 5)
}

// The machine's two virtio cards are joined to each other and to nothing else.
func TestGuestVirtio(t *testing.T) {
	server, client := testenv.NewHost(t), testenv.NewHost(t)
	server.Adopt("eth0", "eth0")
	client.Adopt("eth1", "eth0")
	testenv.Address(server, client)
	limiter := testenv.NewLimiter(server)

	// Field report 1: some kernels take jumbo frames on virtio, and the rest must say why not.
	server.Change("eth0", func(link netlink.Link) error { return netlink.LinkSetMTU(link, 9000) })
	if attach := limiter.Start("attach", "eth0"); attach.Finish().Code != 0 {
		expectError(t, attach, 1, "its MTU is 9000", "ip link set eth0 mtu")
		server.Change("eth0", func(link netlink.Link) error { return netlink.LinkSetMTU(link, 1500) })
	}

	limiter.Apply(testenv.PortRules(255, "1/h"))
	expectText(t, limiter.Run("attach", "eth0", "--rate", "10/h").Stdout, "native")
	expectOnlyFloodLimited(t, server, client)
}

// Field report 5. Native XDP on a bond runs on its members, whose ifindexes the packets carry.
func TestGuestBond(t *testing.T) {
	server, client := testenv.NewHost(t), testenv.NewHost(t)
	for _, member := range []string{"left", "right"} {
		server.Connect(client, member, 0)
	}
	for _, host := range []*testenv.Host{server, client} {
		bond := netlink.NewLinkBond(netlink.LinkAttrs{Name: "eth0"})
		bond.Mode = netlink.BOND_MODE_BALANCE_RR
		host.Do(func() error { return netlink.LinkAdd(bond) })
		for _, member := range []string{"left", "right"} {
			host.Change(member, func(link netlink.Link) error { return netlink.LinkSetMaster(link, bond) })
		}
	}
	testenv.Address(server, client)
	server.NewTap("tap0")

	limiter := testenv.NewLimiter(server)
	limiter.Run("rule", "set", "bonded", "--interfaces", "eth0", "--rate", "10/h")
	expectText(t, limiter.Run("attach", "tap0", "eth0").Stdout, "eth0: attached in native mode")
	expectOnlyFloodLimited(t, server, client)
	expect(t, "dropped on the bond", limiter.Status().Interfaces[1].Dropped, 40)
}
