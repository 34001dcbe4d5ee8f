package e2e

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"syscall"
	"testing"
	"time"

	"xdplimit/testenv"
)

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
					if offload == "off" {
						s.attach = append(s.attach, "--mode", "generic")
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
