package e2e

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"net/netip"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"xdplimit/breaker"
	"xdplimit/testenv"
)

var failures = []struct {
	condition testenv.Condition
	evidence  string
}{
	{testenv.Killed, "last_fault=reset"},
	{testenv.BlackHoled, "last_fault="},
	{testenv.Failing, `last_fault="status 503"`},
	{testenv.Sluggish, `cause="slow calls"`},
}

// cycle makes the backend fail under load, checks it while it is ejected, and heals it.
func (s *site) cycle(backend *testenv.Backend, condition testenv.Condition, evidence string, call, whileOpen func()) {
	s.t.Helper()
	calling(call, func() {
		time.Sleep(100 * time.Millisecond)
		backend.Become(condition)
		s.await(fmt.Sprintf("backend=%v from=closed to=open", backend.Address))
		s.await(evidence)
	})

	seen := backend.Connections.Load() + backend.Requests.Load()
	whileOpen()
	if !strings.Contains(s.daemon.Output().Stderr[s.transitionsRead:], "to=half-open") {
		expect(s.t, "calls that reached the ejected backend", backend.Connections.Load()+backend.Requests.Load()-seen, 0)
	} else {
		s.t.Errorf("%s: the checks took longer than the open time", condition)
	}

	backend.Become(testenv.Healthy)
	calling(call, func() {
		for _, transition := range []string{"open to=half-open", `half-open to=recovering cause="probes passed"`, "recovering to=recovering", "recovering to=closed"} {
			s.await("from=" + transition)
		}
	})
}

func TestFailingBackendIsEjectedAndComesBack(t *testing.T) {
	t.Parallel()
	for i, where := range topologies {
		t.Run(string(where), func(t *testing.T) {
			t.Parallel()
			s := newSite(t, where, i%2 == 1 && where != loopback)
			backend := s.serve("protocol: http, " + quickBreaker)
			for _, failure := range failures {
				s.cycle(backend, failure.condition, failure.evidence, func() { _ = s.get(backend, "/") }, func() { s.expectRefused(backend) })
			}
		})
	}
}

func TestProxiesMoveOnFromAnEjectedBackend(t *testing.T) {
	t.Parallel()
	const front = "127.0.0.1:8000"
	// Neither proxy does any ejecting of its own here.
	nginx := func(h *testenv.Host, backends []netip.AddrPort) {
		h.StartNginx(front, fmt.Sprintf(`upstream orders { server %v max_fails=0; server %v max_fails=0; server %v max_fails=0; keepalive 8; }
			server { listen %s; location / {
				proxy_pass http://orders; proxy_http_version 1.1; proxy_set_header Connection "";
				proxy_connect_timeout 600ms; proxy_read_timeout 600ms; } }`, backends[0], backends[1], backends[2], front))
	}
	haproxy := func(h *testenv.Host, backends []netip.AddrPort) {
		h.StartHAProxy(front, "timeout connect 600ms\n timeout server 600ms\n retries 3\n option redispatch 1\n retry-on conn-failure empty-response", backends...)
	}
	for name, c := range map[string]struct {
		where topology
		proxy func(*testenv.Host, []netip.AddrPort)
	}{"nginx": {dialled, nginx}, "nginx on loopback": {loopback, nginx}, "HAProxy": {dialled, haproxy}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, c.where, false)
			sick := s.newBackend(8080)
			backends := []netip.AddrPort{sick.Address, s.newBackend(8081).Address, s.newBackend(8082).Address}
			s.start("protocol: http, "+quickBreaker, backends...)
			c.proxy(s.Host, backends)
			user := testenv.Client{Host: s.Host, Timeout: 700 * time.Millisecond}

			for _, failure := range failures {
				s.cycle(sick, failure.condition, failure.evidence, func() { _, _ = user.Get("http://" + front) }, func() {
					// Each must be answered by another backend, sooner than the proxy's own timeouts.
					prompt := testenv.Client{Host: s.Host, Timeout: 500 * time.Millisecond}
					for range 12 {
						if _, err := prompt.Get("http://" + front); err != nil {
							t.Errorf("%s: %v", failure.condition, err)
						}
					}
				})
			}
			expect(t, "ejections of the healthy backends", strings.Count(s.daemon.Output().Stderr, "from=closed to=open"), len(failures))
		})
	}
}

// Each call is seen once, and is refused with a packet that the caller's stack accepts.
func TestEveryTopologyCountsAndRefuses(t *testing.T) {
	t.Parallel()
	for _, where := range topologies {
		for _, ipv6 := range []bool{false, true} {
			for _, offload := range []string{"on", "off"} {
				t.Run(fmt.Sprint(where, ", IPv6 ", ipv6, ", offload ", offload), func(t *testing.T) {
					s := newSite(t, where, ipv6)
					// Without offload, checksums are finished early or at the last hop, and then checked.
					if offload == "off" && where != loopback {
						s.caller.Host.Run("ethtool", "-K", "eth0", "rx", "off")
						s.Host.Run("ethtool", "-K", "eth0", "tx", "off")
						if ipv6 != (where == forwarded) {
							s.caller.Host.Run("ethtool", "-K", "eth0", "tx", "off")
						}
					}
					s.countsAndRefuses()
				})
			}
		}
	}
}

func (s *site) countsAndRefuses() {
	t, backend := s.t, s.newBackend(8080)
	datagrams := netip.AddrPortFrom(s.address, 5353)
	s.Apply(fmt.Sprintf("pools: [{name: web, protocol: http, backends: [%q]}, {name: dns, protocol: udp, backends: [%q]}]", backend.Address, datagrams))
	s.Run(append([]string{"attach"}, s.attach...)...)

	kept := s.keepAlive(backend)
	for range 3 {
		testenv.Check(t, errors.Join(s.get(backend, "/"), kept.get("/")))
	}
	expect(t, "successes", s.Breaker(backend.Address).Successes, 6)
	expectErrno(t, "a datagram to a closed port", s.exchange(datagrams), syscall.ECONNREFUSED)
	expect(t, "its failures", s.Breaker(datagrams).Failures, 1)

	echoes := s.echo(datagrams)
	testenv.Check(t, s.exchange(datagrams))
	s.Run("breaker", "open", backend.Address.String())
	s.Run("breaker", "open", datagrams.String())
	s.expectRefused(backend)
	expectErrno(t, "a request on a kept-alive connection is reset", kept.get("/"), syscall.ECONNRESET)
	testenv.Eventually(t, "the backend's end is reset too", func() bool { return backend.Open() == 0 })
	expectErrno(t, "a datagram is refused", s.exchange(datagrams), syscall.ECONNREFUSED)
	expect(t, "datagrams that reached the backend", len(echoes), 1)

	counts := s.Breaker(backend.Address)
	expect(t, "refused calls and failures", [2]uint64{counts.RefusedEjected, counts.Failures}, [2]uint64{2, 0})
	s.Run("detach", "--all")
	testenv.Check(t, s.get(backend, "/"))
	expectMissing(t, s.PinDir)
}

func expectErrno(t *testing.T, what string, err error, want syscall.Errno) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Errorf("%s: got error %v, want %v", what, err, want)
	}
}

// echo answers datagrams, and returns a channel with an entry for each.
func (s *site) echo(address netip.AddrPort) chan struct{} {
	var conn *net.UDPConn
	s.backendHost.Do(func() (err error) {
		conn, err = net.ListenUDP("udp", net.UDPAddrFromAddrPort(address))
		return err
	})
	s.t.Cleanup(func() { conn.Close() })
	seen := make(chan struct{}, 10_000)
	go func() {
		for buffer := make([]byte, 100); ; {
			n, from, err := conn.ReadFromUDPAddrPort(buffer)
			if err != nil {
				return
			}
			seen <- struct{}{}
			_, _ = conn.WriteToUDPAddrPort(buffer[:n], from)
		}
	}()
	return seen
}

func (s *site) exchange(address netip.AddrPort) error {
	conn, err := s.caller.Dial("udp", s.target(address))
	if err != nil {
		return err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(s.caller.Timeout))
	if _, err = conn.Write([]byte("question")); err == nil {
		_, err = conn.Read(make([]byte, 100))
	}
	return err
}

// keptAlive is one HTTP connection.
type keptAlive struct {
	net.Conn
	reader *bufio.Reader
}

func (s *site) keepAlive(backend *testenv.Backend) keptAlive {
	s.t.Helper()
	conn, err := s.caller.Dial("tcp", s.target(backend.Address))
	testenv.Check(s.t, err)
	s.t.Cleanup(func() { conn.Close() })
	return keptAlive{conn, bufio.NewReader(conn)}
}

func (k keptAlive) get(path string) error {
	return k.send("GET " + path + " HTTP/1.1\r\nHost: test\r\n\r\n")
}

// send writes text and reads one response, whatever its status.
func (k keptAlive) send(text string) error {
	_ = k.SetDeadline(time.Now().Add(5 * time.Second))
	if _, err := io.WriteString(k, text); err != nil {
		return err
	}
	response, err := http.ReadResponse(k.reader, nil)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	_, err = io.Copy(io.Discard, response.Body)
	return err
}

func (s *site) trip(backend *testenv.Backend) {
	s.t.Helper()
	s.Run("breaker", "report", backend.Address.String(), "error", "--count", "5")
	s.await("to=open")
}

func TestRampAdmitsItsSharesAndCutsNoCall(t *testing.T) {
	t.Parallel()
	for _, where := range []topology{dialled, masqueraded} {
		t.Run(string(where), func(t *testing.T) {
			t.Parallel()
			s := newSite(t, where, false)
			backend := s.serve("protocol: http, breaker: {open-for: 100ms, half-open-probes: 4, ramp-step: 3s}")
			s.trip(backend)
			s.await("to=half-open")
			var probes []keptAlive
			for range 4 {
				probes = append(probes, s.keepAlive(backend))
			}
			s.expectRefused(backend)
			for _, probe := range probes {
				testenv.Check(t, probe.get("/"))
			}

			for _, share := range []float64{0.1, 0.5, 1} {
				s.await(map[bool]string{false: "to=recovering", true: "to=closed"}[share == 1])
				for range 10 {
					testenv.Check(t, probes[0].get("/"))
				}
				const calls = 200
				admitted := 0
				for range calls {
					if err := s.get(backend, "/"); err == nil {
						admitted++
					} else if !errors.Is(err, syscall.ECONNREFUSED) {
						t.Fatalf("an admitted call was cut: %v", err)
					}
				}
				if math.Abs(float64(admitted)/calls-share) > 0.05 {
					t.Errorf("%d of %d calls were admitted at a share of %v", admitted, calls, share)
				}
			}
		})
	}
}

func TestOpenBreakerLetsConnectionsDrain(t *testing.T) {
	t.Parallel()
	for _, keys := range []string{"protocol: tcp", "protocol: http, drain: true"} {
		s := newSite(t, onThisHost, false)
		backend := s.newBackend(8080)
		older := s.keepAlive(backend)
		s.start(keys, backend.Address)
		newer := s.keepAlive(backend)
		s.trip(backend)
		s.expectRefused(backend)
		testenv.Check(t, errors.Join(older.get("/"), newer.get("/"), newer.get("/")))
	}
}

func TestConnectionOlderThanThePoolIsWatchedToo(t *testing.T) {
	t.Parallel()
	s := newSite(t, dialled, false)
	backend := s.newBackend(8080)
	kept := s.keepAlive(backend)
	s.start("protocol: http, failure-statuses: [5xx, 429]", backend.Address)
	backend.Routes.HandleFunc("/busy", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusTooManyRequests) })
	for range 5 {
		testenv.Check(t, kept.get("/busy"))
	}
	s.await(`evidence="5 errors in a row" last_fault="status 429"`)
	expectErrno(t, "the next request is reset", kept.get("/"), syscall.ECONNRESET)
}

func TestBreakerComesBeforeTheRules(t *testing.T) {
	t.Parallel()
	for onOpen, want := range map[string]string{"drop": "breaker", "reject": "breaker-reject"} {
		s := newSite(t, onThisHost, false)
		backend := s.serve("on-open: " + onOpen)
		s.Run("rule", "set", "new", "--new", "--rate", "1000/s")
		s.trip(backend)
		s.caller.Timeout = 300 * time.Millisecond
		err := s.connect(backend)
		timeout, _ := errors.AsType[net.Error](err)
		expect(t, onOpen+" makes the caller time out", timeout != nil && timeout.Timeout(), onOpen == "drop")

		scrape := s.Scrape()
		expectText(t, scrape, `xdplimit_packets_total{interface="eth0",reason="`+want+`",verdict="drop"} 1`,
			`xdplimit_rule_packets_total{rule="new",verdict="pass"} 0`,
			`xdplimit_backend_refused_calls_total{backend="10.0.1.1:8080",pool="orders",reason="breaker"} 1`,
			`xdplimit_breaker_state{backend="10.0.1.1:8080",pool="orders",state="open"} 1`,
			`xdplimit_breaker_state{backend="10.0.1.1:8080",pool="orders",state="closed"} 0`,
			`xdplimit_breaker_transitions_total{backend="10.0.1.1:8080",pool="orders",state="open"} 1`)
		expectCleanMetrics(t, s.Limiter)
	}
}

func TestUDPBackendIsEjectedByICMPButNotBySilence(t *testing.T) {
	t.Parallel()
	s := newSite(t, dialled, false)
	silent, closed := netip.AddrPortFrom(s.address, 8125), netip.AddrPortFrom(s.address, 5353)
	s.backendHost.Do(func() error {
		conn, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(silent))
		t.Cleanup(func() { conn.Close() })
		return err
	})
	s.start("protocol: udp, breaker: {timeout: 100ms, open-for: 500ms, half-open-probes: 2, ramp: []}", silent, closed)

	calling(func() { _, _ = s.exchange(silent), s.exchange(closed) }, func() {
		s.await("backend=" + closed.String() + " from=closed to=open")
		s.echo(closed)
		s.await("to=closed")
	})
	if b := s.Breaker(silent); b.State != breaker.Closed || b.Successes == 0 || b.Failures != 0 {
		t.Errorf("the silent backend: %+v", b)
	}
}

// Field report 27.
func TestNotEveryBackendIsEjected(t *testing.T) {
	t.Parallel()
	s := newSite(t, dialled, false)
	backends := []*testenv.Backend{s.newBackend(8080), s.newBackend(8081), s.newBackend(8082)}
	s.start("breaker: {max-ejected: 67%}", backends[0].Address, backends[1].Address, backends[2].Address)
	for _, backend := range backends {
		backend.Become(testenv.Killed)
		for range 10 {
			s.expectRefused(backend)
		}
	}
	s.await("to=open")
	s.await("to=open")
	time.Sleep(200 * time.Millisecond)
	last := s.Breaker(backends[2].Address)
	expect(t, "the third backend", fmt.Sprint(last.State, last.Failures), "closed 10")
}

// Field report 28.
func TestBreakerNeverSticks(t *testing.T) {
	t.Parallel()
	s := newSite(t, dialled, false)
	backend := s.serve("breaker: {timeout: 200ms, slow-call: 200ms, open-for: 100ms, ramp-step: 100ms}")
	backend.Become(testenv.BlackHoled)
	s.trip(backend)
	s.await("to=half-open")
	_ = s.connect(backend)
	s.await("from=half-open to=open cause=deadline")
	s.await("from=half-open to=recovering cause=deadline")
	s.await("to=closed")
}

func TestLeaseEndsWithoutTheDaemonAndANewOneCarriesOn(t *testing.T) {
	t.Parallel()
	s := newSite(t, onThisHost, false)
	backend := s.serve("breaker: {open-for: 1h}")
	s.trip(backend)
	until := s.Breaker(backend.Address).Until

	s.daemon.Stop(os.Kill)
	s.expectRefused(backend)
	s.Run("rule", "set", "other", "--rate", "1M/s")
	s.startDaemon()
	time.Sleep(4500 * time.Millisecond)
	s.expectRefused(backend)
	if b := s.Breaker(backend.Address); b.Until.Sub(until).Abs() > time.Second || b.Cause != breaker.CauseConsecutiveErrors {
		t.Errorf("open until %v became %+v", until, b)
	}

	s.daemon.Stop(os.Kill)
	killed := time.Now()
	testenv.Eventually(t, "the backend is reachable", func() bool { return s.connect(backend) == nil })
	expect(t, "within the lease", time.Since(killed) < 5*time.Second, true)
	expect(t, "state", s.Breaker(backend.Address).State, breaker.Closed)
}

func TestFullEventBufferIsCountedAndLosesNothing(t *testing.T) {
	t.Parallel()
	const calls = 9000
	s := newSite(t, dialled, false)
	backend := s.serve(fmt.Sprintf("breaker: {consecutive-errors: %d, failure-rate: 0%%}", calls))
	backend.Become(testenv.Killed)

	testenv.Check(t, s.daemon.Process.Signal(syscall.SIGSTOP))
	s.caller.Host.Do(func() error {
		for range calls {
			if _, err := net.Dial("tcp", s.target(backend.Address)); !errors.Is(err, syscall.ECONNREFUSED) {
				return fmt.Errorf("connecting to a closed port gave %w", err)
			}
		}
		return nil
	})
	expect(t, "events were lost", s.Status().Calls.LostEvents > 0, true)
	testenv.Check(t, s.daemon.Process.Signal(syscall.SIGCONT))
	s.await(fmt.Sprintf("%d errors in a row", calls))
}

func TestDryRunPoolLogsAndRefusesNothing(t *testing.T) {
	t.Parallel()
	s := newSite(t, onThisHost, false)
	backend := s.serve("protocol: http, dry-run: true, max-connections: 1")
	backend.Become(testenv.Failing)
	first, second := s.keepAlive(backend), s.keepAlive(backend)
	for range 5 {
		testenv.Check(t, first.get("/"))
	}
	s.await("to=open")
	s.await("dry_run=true")
	testenv.Check(t, errors.Join(second.get("/"), s.connect(backend)))
	expectText(t, s.Run("breaker", "list").Stdout, "open", "dry run")
	expect(t, "enforcing", s.Status().Enforcing, false)
}

func TestNewDaemonIgnoresWhatWentWrongBeforeIt(t *testing.T) {
	t.Parallel()
	s := newSite(t, dialled, false)
	backend := s.serve(quickBreaker)
	s.daemon.Stop(os.Kill)
	backend.Become(testenv.BlackHoled)
	calling(func() { _ = s.connect(backend) }, func() { time.Sleep(300 * time.Millisecond) })
	backend.Become(testenv.Healthy)

	s.startDaemon()
	testenv.Eventually(t, "the timeouts are counted", func() bool { return s.Breaker(backend.Address).Failures >= 5 })
	time.Sleep(200 * time.Millisecond)
	s.expectNoEjection()
}

func TestRequestIsTimedFromItsEnd(t *testing.T) {
	t.Parallel()
	s := newSite(t, onThisHost, false)
	backend := s.serve("protocol: http, breaker: {slow-call: 300ms, slow-rate: 0%}")
	const post = "POST / HTTP/1.1\r\nHost: test\r\nX-Padding: spans several chunks of the scan\r\n"
	requests := [][2]string{
		{post + "content-LENGTH: 12\r\nX-After: 34\r\n\r\nfirst\r\n\r\n", "end"},
		{post + "Transfer-Encoding: chunked\r\n\r\n", "3\r\nend\r\n0\r\n\r\n"},
		{post + "Content-Length: 0\r\n\r\n", ""},
		{"GET / HTTP/1.1\r\nHost: te", "st\r\n\r\n"},
	}
	for _, request := range requests {
		if request[1] != "" {
			kept := s.keepAlive(backend)
			_, _ = io.WriteString(kept, request[0])
			time.Sleep(500 * time.Millisecond)
			testenv.Check(t, kept.send(request[1]))
		}
	}
	expect(t, "slow calls from a caller that pauses", s.Breaker(backend.Address).Slow, 0)

	// These get no response at all, so each is slow only if its end was recognised.
	backend.Routes.HandleFunc("POST /{$}", hang)
	backend.Routes.HandleFunc("GET /{$}", hang)
	for _, request := range requests {
		_, _ = io.WriteString(s.keepAlive(backend), request[0]+request[1])
	}
	testenv.Eventually(t, "every request is slow", func() bool { return s.Breaker(backend.Address).Slow == uint64(len(requests)) })
}

func hang(_ http.ResponseWriter, r *http.Request) {
	_, _ = io.Copy(io.Discard, r.Body)
	<-r.Context().Done()
}
