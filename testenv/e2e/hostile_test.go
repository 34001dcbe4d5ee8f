package e2e

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	"xdplimit/testenv"
	"xdplimit/testenv/frame"
)

func TestCallerCannotEjectAHealthyBackend(t *testing.T) {
	t.Parallel()
	for _, where := range []topology{onThisHost, forwarded, throughNAT} {
		for _, protocol := range []string{"tcp", "http"} {
			t.Run(string(where)+" "+protocol, func(t *testing.T) {
				t.Parallel()
				s := newSite(t, where, false)
				backend := s.serve("protocol: " + protocol + ", " + quickBreaker)
				s.attack(backend)
				time.Sleep(time.Second)
				s.expectNoEjection()
				// NAT does not translate a packet with a bad checksum, so it is never a call.
				if where != throughNAT {
					expectText(t, s.Scrape(), "xdplimit_backend_discounted_faults_total")
				}

				backend.Become(testenv.BlackHoled)
				calling(func() { _ = s.get(backend, "/") }, func() { s.await("to=open") })
			})
		}
	}
}

func (s *site) attack(backend *testenv.Backend) {
	inject := s.caller.Host.Injector(s.Host, "eth0")
	syn := frame.Packet{Source: s.caller.Source, Destination: s.dialled, Protocol: frame.TCP, Port: backend.Address.Port(), TCPFlags: frame.SYN, Seq: 1000}

	// The backend ignores a SYN with a bad checksum, which leaves the forged reset its only answer.
	for n := range 100 {
		syn.SourcePort, syn.BadChecksum = uint16(10_000+n), true
		inject(syn.Bytes())
		if n%2 == 0 {
			inject(frame.Packet{
				Source: backend.Address.Addr(), Destination: syn.Source, Protocol: frame.TCP,
				SourcePort: syn.Port, Port: syn.SourcePort, TCPFlags: frame.RST | frame.ACK, Ack: syn.Seq + 1,
			}.Bytes())
		}
	}
	time.Sleep(500 * time.Millisecond)

	for n := range 40 {
		conn := s.keepAlive(backend)
		_, _ = io.WriteString(conn, []string{"GET / HTTP/1.1\r\nHost: test\r\n\r\n", "NOT HTTP AT ALL\r\n\r\n"}[n%2])
		tcp, _ := conn.Conn.(*net.TCPConn)
		_ = tcp.SetLinger(0)
		conn.Close()
	}
	for n := range 40 {
		unfinished := []string{"GET / HTTP/1.1\r\nHost: te", "POST / HTTP/1.1\r\nHost: test\r\nContent-Length: 9\r\n\r\n"}[n%2]
		_, _ = io.WriteString(s.keepAlive(backend), unfinished)
	}
	time.Sleep(500 * time.Millisecond)

	// Forged sources on the link, and more SYNs than the backend's queue holds.
	for n := range 20_000 {
		syn.Source, syn.SourcePort, syn.BadChecksum = netip.AddrFrom4([4]byte{10, 0, 1, byte(100 + n%100)}), uint16(20_000+n), false
		inject(syn.Bytes())
	}
}

func crash(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusInternalServerError) }

func TestOneCallersErrorsDoNotEjectABackendThatServesOthers(t *testing.T) {
	t.Parallel()
	s := newSite(t, onThisHost, false)
	backend := s.serve("protocol: http")
	backend.Routes.HandleFunc("/crash", crash)
	other := *s
	other.caller.Source = s.otherCaller

	for range 3 {
		testenv.Check(t, other.get(backend, "/"))
		for range 100 {
			_ = s.get(backend, "/crash")
		}
	}
	s.expectNoEjection()
	expect(t, "failures", s.Breaker(backend.Address).Failures, 300)

	backend.Become(testenv.Failing)
	for range 5 {
		_, _ = s.get(backend, "/"), other.get(backend, "/")
	}
	s.await("to=open")
}

func TestHealthCheckVetoesAProxysErrorsAndGatesHalfOpen(t *testing.T) {
	t.Parallel()
	s := newSite(t, dialled, false)
	backend := s.serve("protocol: http, health-check: {path: /healthz, every: 100ms}, breaker: {open-for: 200ms, half-open-probes: 1, ramp: []}")
	backend.Routes.HandleFunc("/crash", crash)
	testenv.Eventually(t, "two checks have been made", func() bool { return backend.Requests.Load() > 2 })
	for range 50 {
		_ = s.get(backend, "/crash")
	}
	s.expectNoEjection()
	expect(t, "checks counted as calls", s.Breaker(backend.Address).Successes, 0)

	backend.Become(testenv.Failing)
	s.await(`to=open cause="health check"`)
	time.Sleep(500 * time.Millisecond)
	s.daemon.Stop(os.Kill)
	s.startDaemon()
	time.Sleep(500 * time.Millisecond)
	expect(t, "transitions after a restart", strings.Count(s.daemon.Output().Stderr, "msg=breaker"), 0)
	s.expectRefused(backend)
	expectText(t, s.Run("breaker", "list").Stdout, "until its health check passes")

	backend.Become(testenv.Healthy)
	s.await("to=half-open")
	testenv.Check(t, s.get(backend, "/"))
	s.await("to=closed")
}

func TestOnlyARealStatusLineCounts(t *testing.T) {
	t.Parallel()
	s := newSite(t, onThisHost, false)
	backend := s.serve("protocol: http")
	const lookalike = "HTTP/1.1 503 Service Unavailable\r\n\r\n"
	backend.Routes.HandleFunc("/lookalike", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Length", fmt.Sprint(len(lookalike)))
		_ = http.NewResponseController(w).Flush()
		time.Sleep(5 * time.Millisecond)
		fmt.Fprint(w, lookalike)
	})
	kept := s.keepAlive(backend)
	for range 10 {
		testenv.Check(t, kept.get("/lookalike"))
	}

	// An interim response is no outcome, and a body is no request.
	const body = "GET /in-the-body HTTP/1.1\r\n\r\n"
	backend.Become(testenv.Failing)
	testenv.Check(t, kept.send(fmt.Sprintf("POST / HTTP/1.1\r\nHost: test\r\nExpect: 100-continue\r\nContent-Length: %d\r\n\r\n", len(body))))
	testenv.Check(t, kept.send(body))

	counts := s.Breaker(backend.Address)
	expect(t, "successes, failures and slow calls", [3]uint64{counts.Successes, counts.Failures, counts.Slow}, [3]uint64{10, 1, 0})
}

// The daemon's own connection skips the DNAT rule and is refused, which proves nothing.
func TestFirewalledCallerCannotEjectAnAddressBeforeDNAT(t *testing.T) {
	t.Parallel()
	s := newSite(t, throughNAT, false)
	backend := s.newBackend(8080)
	s.start(quickBreaker, netip.AddrPortFrom(s.dialled, 8080))
	s.backendHost.Run("nft", fmt.Sprintf("table ip filter { chain c { type filter hook input priority 0; ip saddr %v drop; }; }", s.caller.Source))
	other := *s
	other.caller.Source = s.otherCaller

	testenv.Check(t, other.connect(backend))
	calling(func() { _ = s.connect(backend) }, func() { time.Sleep(500 * time.Millisecond) })
	s.expectNoEjection()
	expectText(t, s.Scrape(), "xdplimit_backend_discounted_faults_total")

	backend.Become(testenv.BlackHoled)
	calling(func() { _ = other.connect(backend) }, func() { s.await("to=open") })
}
