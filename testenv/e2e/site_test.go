package e2e

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"xdplimit/testenv"
)

// quickBreaker goes round all of its states in a few seconds.
const quickBreaker = "breaker: {timeout: 200ms, slow-call: 200ms, window: 10, min-calls: 5, open-for: 2s, max-open-for: 2s, " +
	"half-open-probes: 3, ramp-step: 300ms}"

// site is a caller, a host for backends, and an instance that sits on one of them or between.
type site struct {
	testenv.Limiter
	t               *testing.T
	caller          testenv.Client
	otherCaller     netip.Addr
	backendHost     *testenv.Host
	address         netip.Addr
	dialled         netip.Addr // what callers dial to reach address
	attach          []string
	daemon          *testenv.Process
	transitionsRead int
}

type topology string

const (
	onThisHost topology = "on this host"
	dialled    topology = "dialled"
	loopback   topology = "loopback"
	forwarded  topology = "forwarded"
	throughNAT topology = "DNAT"
	// Both interfaces are attached, and they see the same call with different sources.
	masqueraded topology = "SNAT"
)

var topologies = []topology{onThisHost, dialled, loopback, forwarded, throughNAT, masqueraded}

// numbered returns an address on one of a site's two links.
func numbered(ipv6 bool, link, host int) netip.Addr {
	if ipv6 {
		return netip.MustParseAddr(fmt.Sprintf("2001:db8:%d:%x::1", link, host))
	}
	return netip.AddrFrom4([4]byte{10, 0, byte(link), byte(host)})
}

func newSite(t *testing.T, where topology, ipv6 bool) *site {
	t.Helper()
	prefix := func(link, host int) string {
		return fmt.Sprint(numbered(ipv6, link, host), map[bool]string{false: "/24", true: "/48"}[ipv6])
	}
	route := func(h *testenv.Host, link int) {
		h.Do(func() error { return netlink.RouteAdd(&netlink.Route{Gw: numbered(ipv6, link, 1).AsSlice()}) })
	}
	caller := testenv.NewHost(t)
	s := &site{t: t, caller: testenv.Client{Host: caller, Source: numbered(ipv6, 1, 2), Timeout: 700 * time.Millisecond}, otherCaller: numbered(ipv6, 1, 3)}
	if where == loopback {
		s.Limiter, s.backendHost, s.attach, s.caller.Source = testenv.NewLimiter(caller), caller, []string{"lo"}, netip.Addr{}
		s.address = netip.MustParseAddr(map[bool]string{false: "127.0.0.1", true: "::1"}[ipv6])
		s.dialled = s.address
		return s
	}

	next := testenv.NewHost(t)
	caller.Connect(next, "eth0", 0)
	caller.Up("eth0", prefix(1, 2), prefix(1, 3))
	next.Up("eth0", prefix(1, 1))
	s.Limiter, s.backendHost, s.attach = testenv.NewLimiter(next), next, []string{"eth0"}
	s.address, s.dialled = numbered(ipv6, 1, 1), numbered(ipv6, 1, 1)
	if where == dialled {
		s.Limiter = testenv.NewLimiter(caller)
	}
	if where == onThisHost || where == dialled {
		return s
	}

	s.backendHost, s.address, s.attach = testenv.NewHost(t), numbered(ipv6, 2, 2), []string{"eth0", "eth1"}
	next.Connect(s.backendHost, "eth1", 0)
	next.Up("eth1", prefix(2, 1))
	s.backendHost.Up("eth1", prefix(2, 2))
	route(caller, 1)
	route(s.backendHost, 2)
	next.Sysctl("net.ipv4.ip_forward", "1")
	next.Sysctl("net.ipv6.conf.all.forwarding", "1")
	family := map[bool]string{false: "ip", true: "ip6"}[ipv6]
	switch where {
	case throughNAT:
		next.Run("nft", fmt.Sprintf("table %s nat { chain c { type nat hook prerouting priority -100; %[1]s daddr %v meta l4proto {tcp, udp} dnat to %v; }; }",
			family, s.dialled, s.address))
		return s
	case masqueraded:
		next.Run("nft", "table "+family+" nat { chain c { type nat hook postrouting priority 100; oifname eth1 masquerade; }; }")
	}
	s.dialled = s.address
	return s
}

func (s *site) newBackend(port uint16) *testenv.Backend {
	s.t.Helper()
	backend := s.backendHost.NewBackend(netip.AddrPortFrom(s.address, port))
	// This also fills the neighbour tables, which IPv6 takes a moment to be ready for.
	testenv.Eventually(s.t, "the backend answers", func() bool { return s.get(backend, "/") == nil })
	return backend
}

// start attaches with one pool and starts the daemon.
func (s *site) start(keys string, backends ...netip.AddrPort) {
	s.t.Helper()
	s.Apply(testenv.Pool(keys, backends...))
	s.Run(append([]string{"attach"}, s.attach...)...)
	s.startDaemon()
}

func (s *site) startDaemon(args ...string) {
	s.t.Helper()
	daemon := s.Daemon(args...)
	s.daemon, s.transitionsRead = daemon, 0
	s.t.Cleanup(func() {
		if s.t.Failed() {
			s.t.Log(daemon.Output().Stderr)
		}
	})
}

// serve starts a backend on port 8080 and a pool of it alone.
func (s *site) serve(keys string) *testenv.Backend {
	s.t.Helper()
	backend := s.newBackend(8080)
	s.start(keys, backend.Address)
	return backend
}

func (s *site) target(backend netip.AddrPort) string {
	return netip.AddrPortFrom(s.dialled, backend.Port()).String()
}

func (s *site) get(backend *testenv.Backend, path string) error {
	_, err := s.caller.Get("http://" + s.target(backend.Address) + path)
	return err
}

func (s *site) connect(backend *testenv.Backend) error {
	conn, err := s.caller.Dial("tcp", s.target(backend.Address))
	if err == nil {
		conn.Close()
	}
	return err
}

func (s *site) expectRefused(backend *testenv.Backend) {
	s.t.Helper()
	// A connection that was not reset would time out instead.
	if err := s.connect(backend); !errors.Is(err, syscall.ECONNREFUSED) {
		s.t.Errorf("connecting to an ejected backend gave %v", err)
	}
}

// await waits for the daemon to log a line with the text, after the last one awaited.
func (s *site) await(text string) {
	s.t.Helper()
	testenv.Eventually(s.t, "the daemon logs "+text, func() bool {
		at := strings.Index(s.daemon.Output().Stderr[s.transitionsRead:], text)
		if at >= 0 {
			s.transitionsRead += at + len(text)
		}
		return at >= 0
	})
}

func (s *site) expectNoEjection() {
	s.t.Helper()
	if strings.Contains(s.daemon.Output().Stderr[s.transitionsRead:], "to=open") {
		s.t.Error("a healthy backend was ejected")
	}
}

// calling makes 50 calls a second, without waiting for each, for as long as `during` takes.
func calling(call func(), during func()) {
	const most = 3000
	stop := make(chan struct{})
	var calls sync.WaitGroup
	calls.Go(func() {
		for range most {
			select {
			case <-stop:
				return
			case <-time.After(20 * time.Millisecond):
				calls.Go(call)
			}
		}
	})
	defer calls.Wait()
	defer close(stop)
	during()
}
