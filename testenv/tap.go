package testenv

import (
	"cmp"
	"math/bits"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"xdplimit/testenv/frame"
)

// Tap is an interface whose wire the test holds. A frame has been through XDP and the host's
// stack by the time that its write returns.
type Tap struct {
	host  *Host
	name  string
	wire  int
	watch int
}

// NewTap adds a tap with the address frame.MAC to the host, and starts it.
func (h *Host) NewTap(name string, addresses ...string) *Tap {
	h.T.Helper()
	tap := &Tap{host: h, name: name}
	h.Do(func() error {
		request, err := unix.NewIfreq(name)
		if err != nil {
			return err
		}
		request.SetUint16(unix.IFF_TAP | unix.IFF_NO_PI)
		// Only a write that may not block runs XDP before an skb exists.
		if tap.wire, err = unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0); err != nil {
			return err
		}
		return unix.IoctlIfreq(tap.wire, unix.TUNSETIFF, request)
	})
	h.T.Cleanup(func() { unix.Close(tap.wire) })
	h.Change(name, func(link netlink.Link) error { return netlink.LinkSetHardwareAddr(link, frame.MAC) })
	h.Up(name, addresses...)
	return tap
}

// Write puts a frame on the wire.
func (t *Tap) Write(frame []byte) error {
	_, err := unix.Write(t.wire, frame)
	return err
}

// Offer writes the packet that many times, and returns how many got past XDP.
// A packet socket counts them, so the answer owes nothing to the product's own counters.
func (t *Tap) Offer(packet frame.Packet, times int) (passed int) {
	t.host.T.Helper()
	if t.watch == 0 {
		t.host.Change(t.name, func(link netlink.Link) (err error) {
			if t.watch, err = unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0); err != nil {
				return err
			}
			return cmp.Or(
				unix.SetsockoptInt(t.watch, unix.SOL_PACKET, unix.PACKET_IGNORE_OUTGOING, 1),
				unix.Bind(t.watch, &unix.SockaddrLinklayer{Protocol: bits.ReverseBytes16(unix.ETH_P_ALL), Ifindex: link.Attrs().Index}))
		})
		t.host.T.Cleanup(func() { unix.Close(t.watch) })
	}
	for bytes := packet.Bytes(); times > 0; times-- {
		Check(t.host.T, t.Write(bytes))
	}
	// The count starts again at each read, and includes frames that the socket had no room for.
	stats, err := unix.GetsockoptTpacketStats(t.watch, unix.SOL_PACKET, unix.PACKET_STATISTICS)
	Check(t.host.T, err)
	return int(stats.Packets)
}
